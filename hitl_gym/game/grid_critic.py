"""Our critic for up to three states: policy iteration on a grid, from coarse to fine."""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.critic import Critic, Report, SolveStatus
from hitl_gym.game.grid import axes_for, interpolate, points_of
from hitl_gym.game.holding import landing_for, look_ahead, overshoots
from hitl_gym.game.lookahead import Landing, best_inputs
from hitl_gym.game.origin import REACH, at_origin, extents_of
from hitl_gym.game.policy_iteration import CEILING, TOLERANCE, PolicyIteration
from hitl_gym.game.problem import Problem
from hitl_gym.game.riccati import solve_riccati
from hitl_gym.game.surface import Envelope, surface_of, values_and_gradients
from hitl_gym.support.checks import Array, as_array, as_count
from hitl_gym.support.limits import MAX_GRID_POINTS

_NODES = {1: 1025, 2: 257, 3: 41}
_COARSEST = 11


class GridCritic(Critic):
    """V = q(x)·w(x), with w on a grid; see `hitl_gym.game.surface`.

    From a state that cannot be kept safe or brought to rest, V is about 1,000 times q.
    """

    def __init__(self, problem: Problem, envelope: Envelope, axes: Array, factor: Array) -> None:
        super().__init__(problem)
        self.envelope, self.axes, self.factor = envelope, axes, factor
        self._surface = surface_of(envelope, axes, factor)

    @cached_property
    def _landing(self) -> Landing:
        return landing_for(self.problem.game, self.envelope, self.axes, self.factor)

    @classmethod
    def fit(
        cls,
        problem: Problem,
        seed: int,
        nodes: int | None = None,
        scale: ArrayLike | None = None,
        iterations: int = 100,
    ) -> tuple[Self, Report]:
        """`nodes` is the odd number on each axis. `scale` is a typical size of each state that has
        no bound. `iterations` is the most on each grid."""
        game, n = problem.game, problem.game.plant.n_states
        nodes = as_count(_NODES.get(n, _COARSEST) if nodes is None else nodes, "nodes", 5) | 1
        as_count(nodes**n, f"the number of grid points, {nodes} to the {n},", 1, MAX_GRID_POINTS)
        as_count(iterations, "iterations")
        P, K, discount, floor = at_origin(problem)
        envelope = Envelope(P, floor)
        if scale is None:
            inner, outer = extents_of(problem, P, K)
        else:
            inner = as_array(scale, "scale")
            if inner.shape not in ((), (n,)) or (inner <= 0).any():
                raise ValueError(f"scale must be one positive number or {n}; got {scale!r}")
            outer = REACH * inner
        counts = [nodes]
        while counts[0] > 2 * _COARSEST - 2:
            counts.insert(0, counts[0] // 2 | 1)
        solver, total = None, 0
        for count in counts:
            axes = axes_for(game, count, inner, outer)
            x = points_of(axes)
            if solver is None:
                guess = np.column_stack([np.zeros(len(x)), -x @ K.T])
            else:
                known = np.column_stack([np.log(solver.factor), solver.policy])
                guess = interpolate(solver.axes, known, x)
            solver = PolicyIteration(problem, envelope, discount, axes, guess)
            solver.solve(iterations, sharpen=count == nodes)
            total += solver.iterations
        assert solver is not None
        by_origin = solver.factor.reshape((nodes,) * n)[
            (slice(nodes // 2 - 1, nodes // 2 + 2),) * n
        ]
        status = SolveStatus.CONVERGED if solver.change < TOLERANCE else SolveStatus.NOT_CONVERGED
        if by_origin.max() >= CEILING or solve_riccati(problem) is None:
            status = SolveStatus.DIVERGED
        return cls(problem, envelope, axes, solver.factor), Report(status, total, solver.change)

    def value(self, x: Array) -> Array:
        return values_and_gradients(self._surface, x)[0]

    def gradient(self, x: Array) -> Array:
        return values_and_gradients(self._surface, x)[1]

    def inputs(self, x: Array) -> Array:
        problem = self.problem
        if problem.game.discrete:
            drift, gain, _ = problem.terms(x)
            return best_inputs(self._landing, self.effort, drift, gain, np.zeros(gain.shape[::2]))
        return super().inputs(x)

    def held_inputs(self, x: Array) -> Array:
        problem = self.problem
        if problem.game.discrete:
            return self.inputs(x)
        both = problem.all_inputs(x, self.inputs(x))
        if (rough := overshoots(problem, self._landing, x, both)).any():
            both[rough] = look_ahead(problem, self._landing, x[rough], both[rough], problem.free)
        return both[:, problem.free]

    def answer(self, x: Array, human: Array) -> Array:
        plant = self.problem.game.plant
        both = np.hstack([human, np.zeros((len(x), plant.n_machine))])
        machine = np.arange(both.shape[1]) >= plant.n_human
        return look_ahead(self.problem, self._landing, x, both, machine)[:, machine]

    def arrays(self) -> dict[str, Array]:
        P, floor = self.envelope
        return {"P": P, "floor": np.array(floor), "axes": self.axes, "factor": self.factor}

    @classmethod
    def from_arrays(cls, problem: Problem, arrays: Mapping[str, Array]) -> Self:
        n = problem.game.plant.n_states
        envelope = Envelope(as_array(arrays["P"], "P", (n, n)), float(arrays["floor"]))
        axes = as_array(arrays["axes"], "axes", (n, None))
        factor = as_array(arrays["factor"], "factor", (axes.shape[1] ** n,))
        return cls(problem, envelope, axes, factor)
