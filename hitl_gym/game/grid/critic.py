"""Our critic for up to three states: policy iteration on a grid, from coarse to fine."""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.critic import Critic, Report, SolveStatus
from hitl_gym.game.grid.axes import REACH, as_axes, axes_for, extents_of, points_of
from hitl_gym.game.grid.held_inputs import Holder
from hitl_gym.game.grid.interpolation import refine
from hitl_gym.game.grid.policy_iteration import CEILING, TOLERANCE, PolicyIteration
from hitl_gym.game.grid.value import Quadratic, at_origin, evaluate, surface_of
from hitl_gym.game.problem import Problem
from hitl_gym.game.riccati import solve_riccati
from hitl_gym.support.checks import Array, as_array, as_count
from hitl_gym.support.limits import MAX_CRITIC_ROUNDS, MAX_GAME_NUMBERS, MAX_GRID_POINTS

_NODES = {1: 1025, 2: 257, 3: 41}
_COARSEST = 11


class GridCritic(Critic):
    """V = q(x)·w(x), with w on a grid; see `hitl_gym.game.grid.value`.

    From a state that cannot be kept safe or brought to rest, V is about 1,000 times q.
    """

    def __init__(self, problem: Problem, quadratic: Quadratic, axes: Array, factor: Array) -> None:
        super().__init__(problem)
        self.quadratic, self.axes, self.factor = quadratic, axes, factor
        self._surface = surface_of(quadratic, axes, factor)

    @cached_property
    def _holder(self) -> Holder:
        return Holder(self.problem, self.quadratic, self.axes, self.factor)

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
        numbers = nodes**n * (2**n + n * (1 + problem.size))
        as_count(numbers, f"the number of entries for {nodes} nodes an axis", 1, MAX_GAME_NUMBERS)
        as_count(iterations, "iterations", 1, MAX_CRITIC_ROUNDS)
        quadratic, K, discount = at_origin(problem)
        if scale is None:
            inner, outer = extents_of(problem, quadratic.P, K)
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
            if solver is None:
                guess = np.vstack([np.zeros(count**n), -K @ points_of(axes).T])
            else:
                known = np.vstack([np.log(solver.factor), solver.policy.T])
                guess = refine(solver.axes, known, axes)
            solver = PolicyIteration(problem, quadratic, discount, axes, guess)
            # The last two grids are of second order, and the last starts from the other's answer.
            if count != nodes or len(counts) == 1:
                solver.settle(iterations)
            if count in counts[-2:]:
                solver.sharpen()
                solver.settle(iterations)
            total += solver.iterations
        assert solver is not None
        middle = slice(nodes // 2 - 1, nodes // 2 + 2)
        by_origin = solver.factor.reshape((nodes,) * n)[(middle,) * n]
        status = SolveStatus.CONVERGED if solver.change < TOLERANCE else SolveStatus.NOT_CONVERGED
        if by_origin.max() >= CEILING or solve_riccati(problem) is None:
            status = SolveStatus.DIVERGED
        return cls(problem, quadratic, axes, solver.factor), Report(status, total, solver.change)

    def value(self, x: Array) -> Array:
        return evaluate(self._surface, x)

    def gradient(self, x: Array) -> Array:
        return evaluate(self._surface, x, gradient=True)

    def inputs(self, x: Array) -> Array:
        if self.problem.game.discrete:
            return self._holder.discrete_inputs(x)
        return super().inputs(x)

    def held_inputs(self, x: Array) -> Array:
        both = super().held_inputs(x)
        return both if self.problem.game.discrete else self._holder.steadied(x, both)

    def answer(self, x: Array, human: Array) -> Array:
        return self._holder.answer(x, human)

    def arrays(self) -> dict[str, Array]:
        P, floor = self.quadratic
        return {"P": P, "floor": np.array(floor), "axes": self.axes, "factor": self.factor}

    @classmethod
    def from_arrays(cls, problem: Problem, arrays: Mapping[str, Array]) -> Self:
        n = problem.game.plant.n_states
        quadratic = Quadratic(as_array(arrays["P"], "P", (n, n)), float(arrays["floor"]))
        axes = as_axes(arrays["axes"], n)
        factor = as_array(arrays["factor"], "factor", (axes.shape[1] ** n,))
        if not (axes.size and factor.min() > 0):
            raise ValueError("factor must be positive at every node")
        return cls(problem, quadratic, axes, factor)
