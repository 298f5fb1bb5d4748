"""Our critic for up to three states: policy iteration on a grid, from coarse to fine."""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.critic import Critic, Report, SolveStatus
from hitl_gym.game.grid.axes import REACH, as_axes, axes_for, extents_of, travel
from hitl_gym.game.grid.check import check_grid
from hitl_gym.game.grid.held_inputs import Holder
from hitl_gym.game.grid.policy_iteration import coarse_to_fine
from hitl_gym.game.grid.value import Quadratic, at_origin, evaluate, surface_of
from hitl_gym.game.problem import ControlProblem
from hitl_gym.game.riccati import solve_riccati
from hitl_gym.support.checks import Array, as_array, as_count, by_name
from hitl_gym.support.limits import MAX_CRITIC_ROUNDS, MAX_GAME_NUMBERS, MAX_GRID_POINTS

_NODES = {1: 1025, 2: 257, 3: 41}
_COARSEST = 11
_CEILING = 1e3  # of w, at first
_TRAVEL = 1.25  # seconds of full input that a grid spans, over the root of its nodes: 20 s at 257
_ATTEMPTS = 5
_TOLERANCE = 0.1


class GridCritic(Critic):
    """V = q(x)·w(x), with w on a grid; see `hitl_gym.game.grid.value`.

    From a state that cannot be kept safe or brought to rest, V is at least 1,000 times q.
    """

    def __init__(
        self, problem: ControlProblem, quadratic: Quadratic, axes: Array, factor: Array
    ) -> None:
        super().__init__(problem)
        self.quadratic, self.axes, self.factor = quadratic, axes, factor
        self._surface = surface_of(quadratic, axes, factor)

    @cached_property
    def _holder(self) -> Holder:
        return Holder(self.problem, self.quadratic, self.axes, self.factor)

    @classmethod
    def fit(
        cls,
        problem: ControlProblem,
        seed: int,
        nodes: int | None = None,
        scale: ArrayLike | None = None,
        iterations: int = 100,
    ) -> tuple[Self, Report]:
        """`nodes` is the odd number on each axis. `scale` is a typical size of each state that has
        no bound. `iterations` is the most on each grid.

        The value is compared with what its policy pays. The ceiling of w rises until it is well
        above what any path costs, and unless `nodes` is given they double if the two still differ.
        """
        game, n = problem.game, problem.game.plant.n_states
        count = as_count(_NODES.get(n, _COARSEST) if nodes is None else nodes, "nodes", 5) | 1
        as_count(count**n, f"the number of grid points, {count} to the {n},", 1, MAX_GRID_POINTS)
        numbers = count**n * (2**n + n * (1 + problem.size))
        as_count(numbers, f"the number of entries for {count} nodes an axis", 1, MAX_GAME_NUMBERS)
        refinable = nodes is None and n in _NODES and 2**n * numbers <= MAX_GAME_NUMBERS
        as_count(iterations, "iterations", 1, MAX_CRITIC_ROUNDS)
        quadratic, K, _ = at_origin(problem)
        if scale is None:
            inner, outer = extents_of(problem, quadratic.P, K)
            outer = np.maximum(outer, travel(problem, _TRAVEL * count**0.5))
        else:
            inner = as_array(by_name(scale, game.plant.states, "scale"), "scale")
            if inner.shape not in ((), (n,)) or (inner <= 0).any():
                raise ValueError(f"scale must be one positive number or {n}; got {scale!r}")
            outer = REACH * inner
        ceiling, total, stabilisable = _CEILING, 0, solve_riccati(problem) is not None
        for _ in range(_ATTEMPTS):
            grids = [axes_for(game, size, inner, outer) for size in _halvings(count)]
            table = coarse_to_fine(problem, grids, ceiling, iterations)
            critic, total = (
                cls(problem, quadratic, table.axes, table.factor),
                total + table.iterations,
            )
            middle = slice(count // 2 - 1, count // 2 + 2)
            by_origin = table.factor.reshape((count,) * n)[(middle,) * n]
            if by_origin.max() >= ceiling or not stabilisable:
                return critic, Report(SolveStatus.DIVERGED, total, 1.0)
            found = check_grid(critic, table, outer, seed)
            if found.dearest > ceiling / (30 if found.miss > _TOLERANCE else 3):
                ceiling = 300 * found.dearest
            elif found.miss > _TOLERANCE and refinable:
                count, refinable = 2 * count - 1, False
            else:
                break
        status = SolveStatus.CONVERGED if found.miss <= _TOLERANCE else SolveStatus.NOT_CONVERGED
        return critic, Report(status, total, found.miss, found.region, found.standing)

    @cached_property
    def discount(self) -> float:
        return at_origin(self.problem)[2]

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
    def from_arrays(cls, problem: ControlProblem, arrays: Mapping[str, Array]) -> Self:
        n = problem.game.plant.n_states
        quadratic = Quadratic(as_array(arrays["P"], "P", (n, n)), float(arrays["floor"]))
        axes = as_axes(arrays["axes"], n)
        factor = as_array(arrays["factor"], "factor", (axes.shape[1] ** n,))
        if not (axes.size and factor.min() > 0):
            raise ValueError("factor must be positive at every node")
        return cls(problem, quadratic, axes, factor)


def _halvings(nodes: int) -> list[int]:
    """The nodes on an axis of each grid that leads up to this one."""
    return [nodes] if nodes <= 2 * _COARSEST - 2 else [*_halvings(nodes // 2 | 1), nodes]
