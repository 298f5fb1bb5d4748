"""The filter of a plant with up to 3 states: keep the next state where a grid's value is ≥ 0."""

import itertools
import math

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import stacked
from hitl_gym.safety.depth import depth_in, terms_of
from hitl_gym.safety.grid_step import filter_by_grid
from hitl_gym.safety.lanes import Lanes
from hitl_gym.safety.problem import Certificate, Problem, Request
from hitl_gym.safety.search import Search, Trials
from hitl_gym.safety.slide import is_sliding
from hitl_gym.safety.status import WHAT_HELPS, NoGuaranteeError
from hitl_gym.safety.value_grid import ValueGrid, sweep
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, stage
from hitl_gym.support.limits import MAX_GRID_POINTS
from hitl_gym.support.progress import progress_bar

_SIDES = {1: 1_001, 2: 161, 3: 51}
_LEVELS = {1: (-1, 1, 0, -0.5, 0.5, -0.25, 0.25, -0.75, 0.75), 2: (-1, 1, 0, -0.5, 0.5)}
_MARGINS = (0.005, 0.01, 0.02, 0.04, 0.08)  # in half-widths of the problem's region
_INPUT_HELD_BACK = 3.0  # as a share of the machine's range, for each unit of margin
_PADDING = 0.06
_MOST_SWEEPS = 3_000
_MOST_WORK = 6e9  # outcomes swept, over all margins
_CHECKS = (16, 64, 256, 1_024)  # the sweeps after which a slow slide is looked for
_MOST_HELD = 64  # steps
_FOLLOWED = 64_000  # at its kth step, a trial follows the deepest 1/k of so many states


class GridCertificate(Certificate):
    """The values are solved with something held back: a `margin` of the safe set, and some input.

    The least is held back that passes a trial from states between the nodes, on the edge V = 0.
    In it the best input meets the worst human, and may lose at most half of the margin.
    """

    method = "grid"

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        plant, region, stops = problem.plant, problem.region, problem.plant.state_limits
        walls = problem.walls.halfspaces()
        self._faces = problem.scaled(stacked(problem.safe_set.halfspaces(), walls))
        self._safe = terms_of(self._faces)
        corners, levels = problem.corners(), _LEVELS.get(plant.n_machine, (-1, 1, 0))
        room = MAX_GRID_POINTS / (len(levels) ** plant.n_machine * len(corners))
        side = min(_SIDES[plant.n_states], int(room ** (1 / plant.n_states)))
        if side < 11:
            raise NoGuaranteeError("this plant has too many inputs for a grid; give it a backup=")
        self._inputs = _inputs_to_try(plant.action_limits, levels)
        padding = _PADDING * region.half_widths
        box = Box(stops.clip(region.low - padding), stops.clip(region.high + padding))
        self.grid = ValueGrid.over(box, side)
        self.margin, self._reserve = self._solve(corners)

    def _solve(self, corners: Array) -> tuple[float, float]:
        """The margin, and how far below 0 a clearance may be while the guarantee holds."""
        nodes, values = self.grid.nodes(), self.grid.values.reshape(-1)
        values[:] = ceiling = depth_in(self._safe, nodes.T[None])
        middle = self.problem.plant.action_limits.center
        (hold, pull), work = self._pace(nodes, corners), 0
        for margin in _MARGINS:
            inputs = middle + (1 - _INPUT_HELD_BACK * margin) * (self._inputs - middle)
            ends, depths = self._outcomes(nodes, inputs, corners, hold)
            choices = np.zeros(depths.shape[:2], np.int64)
            np.minimum(values, ceiling - margin, out=values)
            sweeps = iter(range(max(_MOST_SWEEPS // hold, 300)))  # few are needed, so no total
            for count in progress_bar(sweeps, "solving the filter's grid"):
                fall = sweep(self.grid, ends, depths, choices, margin, pull, count % 2 == 1)
                if fall < 0.05 * pull * margin:
                    break
                work += depths.size
                if work > _MOST_WORK or (
                    count in _CHECKS and is_sliding(self.problem, self.grid, ends, depths)
                ):
                    raise NoGuaranteeError(
                        "the states that a grid can keep safe go on shrinking, as when an input "
                        f"can push the plant out very slowly. {WHAT_HELPS}; so would a backup="
                    )
            if not (values > 0).any():
                break
            if (dip := self._deepest_dip(corners, margin, int(5 * hold / pull))) < math.inf:
                return margin, max(margin, 2 * dip)
        raise NoGuaranteeError(
            f"a grid of {len(values):,} states shows none from which the machine can keep this "
            f"plant safe. {WHAT_HELPS}; so would finite bounds on every state, or a backup="
        )

    def _pace(self, nodes: Array, corners: Array) -> tuple[int, float]:
        """For how many steps a sweep holds the inputs, and the pull over that time.

        Each interpolation blurs the values, so the slowest state should cross about a cell between
        two. The pull acts over the time that it takes to cross the region.
        """
        some = nodes[::7]
        ends, _ = self._outcomes(some, self._inputs, corners)
        moves = np.abs(ends.reshape(len(ends), len(some), -1) - some.T[..., None])
        speeds = np.median(np.nan_to_num(moves.max(axis=2)), axis=1)
        speeds = np.maximum(speeds / self.problem.region.half_widths, 1e-12)
        hold = int(np.clip(min(0.03 / speeds.min(), 0.06 / speeds.max()), 1, _MOST_HELD))
        return hold, float(np.clip(hold * speeds.min(), 0.002, 0.1))

    def _outcomes(
        self, states: Array, inputs: Array, corners: Array, hold: int = 1
    ) -> tuple[Array, Array]:
        """The states `hold` steps after `states` (k, n), and the paths' depths, for `sweep`."""
        plant = self.problem.plant
        seen = 2**plant.n_human if self.problem.human_first else 1
        shares = corners.reshape(-1, seen, 1, corners.shape[-2] // seen, corners.shape[-1])
        human, other = (
            limits.low + 2 * limits.half_widths * part
            for limits, part in zip(
                (plant.human_limits, plant.disturbance_limits),
                np.split(shares, [plant.n_human], axis=-1),
                strict=True,
            )
        )
        shape = (seen, len(self._inputs), shares.shape[3])
        ends, depths = [], []
        for block in np.array_split(states, 1 + len(states) * math.prod(shape) // 20_000):
            x, depth = block[:, None, None, None], np.ones(1)
            for _ in range(hold):
                path = plant.path(x, human, inputs[:, None], other)
                x = np.where(np.isnan(path[-1]), x, path[-1])
                path = path.reshape(len(path), -1, plant.n_states).transpose(0, 2, 1)
                depth = np.minimum(depth, depth_in(self._safe, path))
            ends.append(path[-1].copy())
            depths.append(depth)
        return np.hstack(ends), np.concatenate(depths).reshape(-1, *shape)

    def _deepest_dip(self, corners: Array, margin: float, steps: int) -> float:
        """How far below 0 the clearance falls before it recovers. Infinite if the trial fails."""
        rng = np.random.default_rng(0)
        x, dip = self._edge_states(rng), 0.0
        for step in range(1, steps + 1):
            if len(x) == 0:
                break
            outcome = self._worst_step(x, corners, margin)
            # Corners need not be the worst on a nonlinear plant, so some steps try other values.
            # Those must not stand in for the corners, or a slow slide would seem to recover.
            if step % 4 == 0:
                other = self._worst_step(x, corners * rng.random(), margin)
                outcome = np.where(other[:, :1] < outcome[:, :1], other, outcome)
            reached, depths, ends = outcome[:, 0], outcome[:, 1], outcome[:, 2:]
            dip = max(dip, -reached.min())
            if depths.min() < margin / 2:
                return math.inf
            deepest = np.argsort(reached)[: max(_FOLLOWED // step, 100)]
            x = ends[deepest[reached[deepest] < 0]]
        return dip if (self.grid.at(x.T) >= -margin).all() else math.inf

    def _worst_step(self, x: Array, corners: Array, margin: float) -> Array:
        """The clearance, the depth and the next state, as columns, when each side does its best."""
        ends, depths = self._outcomes(x, self._inputs, corners)
        clearance = np.minimum(depths - margin, self.grid.at(ends).reshape(depths.shape))
        rows, lanes = np.arange(len(x)), np.arange(depths.size).reshape(depths.shape)
        seen = clearance.min(axis=3).max(axis=2).argmin(axis=1)
        machine = clearance[rows, seen].min(axis=2).argmax(axis=1)
        chosen = lanes[rows, seen, machine, clearance[rows, seen, machine].argmin(axis=1)]
        least = depths[rows, seen, machine].min(axis=1)
        return np.column_stack([clearance.ravel()[chosen], least, ends.T[chosen]])

    def _edge_states(self, rng: np.random.Generator) -> Array:
        nodes, inside = self.grid.nodes(), self.grid.values.ravel() >= 0
        if inside.all():
            return nodes[:0]
        good, bad = (rng.choice(nodes[side], 4_000) for side in (inside, ~inside))
        for _ in range(16):
            middle = (good + bad) / 2
            is_good = self.grid.at(middle.T)[:, None] >= 0
            good, bad = np.where(is_good, middle, good), np.where(is_good, bad, middle)
        return good

    def bind(self, request: Request) -> Stage:
        problem, trials = self.problem, Trials.of(request)
        corners = problem.corners(not problem.human_first)
        lanes = Lanes.of(problem.plant, corners, len(request.status))
        safe = terms_of(self._faces, self.margin)
        search = Search.of(request, problem.plant.action_limits, self._inputs, self._reserve)
        return stage(
            filter_by_grid, problem.plant.model, self.grid, safe, lanes, request, trials, search
        )


def _inputs_to_try(limits: Box, levels: tuple[float, ...]) -> Array:
    """A lattice of the machine's inputs (k, m), corners first since one is usually safe."""
    shares = np.array(list(itertools.product(levels, repeat=limits.dimension)))
    shares = shares[np.argsort((np.abs(shares) < 1).any(axis=1), kind="stable")]
    return limits.center + shares * limits.half_widths
