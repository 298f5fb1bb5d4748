"""How far the people in the logs steered round a map or a level set.

A predictor does not see obstacles, so its paths run into those that people avoid. The logs'
excerpts show by how much: each has a stated chance of meeting the obstacle, and a path that did or
did not. One factor on their hazards brings the sum of those chances down to a little above the
count. For an obstacle that people ignored, or never came near, it is 1.
"""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from hitl_gym.geometry.safe_set import SafeSet, split
from hitl_gym.plants.margin import Margin
from hitl_gym.plants.slopes import Slopes
from hitl_gym.reach.predictor.baseline import Queries
from hitl_gym.reach.predictor.closed_loop import LogWindows
from hitl_gym.reach.predictor.forecaster import Forecaster, slots_at_once
from hitl_gym.reach.predictor.frame import turn_mixtures
from hitl_gym.reach.predictor.obstacles import Fan, Obstacles, add_obstacles, steered
from hitl_gym.reach.predictor.risk import TailCalibration, risk_scratch
from hitl_gym.support.checks import Array

_MOST = 16  # obstacles for each predictor
_LEARNT: WeakKeyDictionary["Avoidance", dict[Any, Obstacles]] = WeakKeyDictionary()


class Avoidance:
    """Makes `Obstacles` for a predictor, and remembers them."""

    def __init__(
        self, forecaster: Forecaster, tails: TailCalibration, excerpts: LogWindows
    ) -> None:
        self._forecaster, self._tails, self._excerpts = forecaster, tails, excerpts

    def obstacles(
        self, safe_set: SafeSet, states: Array, steps: int, waits: bool = True
    ) -> list[Obstacles]:
        """For each member that is not convex, of a set of the plant's `states`, over `steps`.

        Unless it `waits`, nothing is compiled or learnt, and a new obstacle counts as ignored.
        """
        members = split(safe_set)[1]
        return [self._obstacle(member, states, steps, waits) for member in members]

    def _obstacle(self, member: SafeSet, states: Array, steps: int, waits: bool) -> Obstacles:
        margin = Margin.of(member, waits)
        learnt, key = _LEARNT.setdefault(self, {}), (margin.address.rows, len(states), steps)
        if key not in learnt:
            outputs = np.nonzero(self._forecaster.held_model.outputs[:, None] == states)[1]
            if not waits:
                return Obstacles.of(margin, outputs, None)
            found = Obstacles.of(margin, outputs, Slopes.of(member))
            if len(learnt) == _MOST:
                del learnt[next(iter(learnt))]
            learnt[key] = found._replace(kept=self._kept(found, states, steps))
        return learnt[key]

    def _kept(self, obstacles: Obstacles, states: Array, steps: int) -> float:
        from scipy.optimize import brentq

        paths = self._excerpts.replayed(self._forecaster.plant, steps)[:, states]
        free = obstacles.margin.along(paths[:1]) >= 0
        met = _meet(obstacles.margin, paths)[free]
        stated = self._stated(obstacles, states, steps)[free]
        hazards = -np.log1p(-stated[stated > 0].clip(max=1 - 1e-16))
        # One collision shows in a run of excerpts. Allow for one more, and half a standard error.
        collisions = np.count_nonzero(np.diff(met, prepend=False) & met)
        run = met.sum() / collisions if collisions else steps / 2
        counted = met.sum() + run * (1 + math.sqrt(collisions) / 2)

        def excess(log_kept: float) -> float:
            return float(sum(steered(each, math.exp(log_kept)) for each in hazards) - counted)

        least = math.log(1e-3)
        if excess(0.0) <= 0:
            return 1.0
        return math.exp(least if excess(least) >= 0 else brentq(excess, least, 0.0, xtol=0.01))

    def _stated(self, obstacles: Obstacles, states: Array, steps: int) -> Array:
        """Each excerpt's risk, with no machine."""
        forecaster, d = self._forecaster.shortened(steps), len(obstacles.read)
        queries, found = self._excerpts.queries(forecaster), []
        scratch, slots = (
            (risk_scratch(steps)[0], Fan.of(len(states), d, steps)),
            slots_at_once(d, steps),
        )
        for first in range(0, len(queries.known), slots):
            some = Queries._make(field[..., first : first + slots].copy() for field in queries)
            (mixtures, baseline), risk = forecaster.predict(some), np.zeros((1, len(some.known)))
            if len(forecaster.frame.plane):
                turn_mixtures(forecaster.frame, some.state, baseline.outputs, 0, mixtures)
            given = (mixtures, baseline[:2], some.state[states])
            add_obstacles(self._tails, obstacles, *given, 0, scratch, risk)
            found.append(risk[0])
        return np.concatenate(found)


def _meet(margin: Margin, paths: Array) -> Array:
    """Whether each of the paths (steps, n, paths) meets the obstacle, by `add_obstacles`' rule."""
    margins = np.array([margin.along(x[None]) for x in paths]).clip(1e-300, 1e100)
    shares = (margins[:-1] / (margins[:-1] + margins[1:]))[:, None]
    return margin.along(np.vstack([paths, paths[:-1] + shares * np.diff(paths, axis=0)])) < 0
