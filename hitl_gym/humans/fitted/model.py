"""A human whose input is a Gaussian mixture regression on time, state, context and past inputs."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box
from hitl_gym.humans.base import Forecast, Human, InputChannel
from hitl_gym.humans.disturbances import LoggedDisturbance
from hitl_gym.humans.fitted.kernels import MixtureStages
from hitl_gym.humans.fitted.prediction import InputBelief
from hitl_gym.humans.fitted.regressors import Context, Cues
from hitl_gym.humans.habits import sides_of
from hitl_gym.mixtures.mixture import Mixture
from hitl_gym.mixtures.regression import Regression, condition_one, regression_of
from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import (
    Array,
    as_array,
    as_choice,
    as_past,
    as_positive,
    by_name,
    frozen,
)
from hitl_gym.support.files import PathLike, open_document, save_document
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage
from hitl_gym.support.status import Status

METHODS = ("censored", "paper", "unconstrained")
_KIND, _VERSION = "human", 2
_MARGIN = 0.25  # of a column's logged range: how far past it still counts as near the data
_FAR = 50.0  # a squared Mahalanobis distance, to which each coordinate adds 4
_FARTHEST = 1e3  # logged ranges, past which a simulated human sees no difference
_SIDES = np.array([[-1], [1]])
_WIDENING = 4.0  # of the variances, away from the data


class MixtureHuman(Immutable, Human):
    """A fitted human, from `fit_human` or `load_human`.

    `mixture` is the joint model of the `cues` and the input, before clipping. `ranges` holds the
    least and greatest logged time, state and input, (2, 1 + n + m). `open_loop` is whether the
    input ignores the state and past inputs. A `sharpness` below 1 lets the cues say less about
    which component acts. `names` are those of the states and of the inputs in the logs.
    `disturbance` moves the plant's disturbances as they moved there, if any were logged.
    """

    n_inputs: int
    n_states: int
    dt: float
    starts: Array
    disturbance: LoggedDisturbance | None

    def __init__(
        self,
        mixture: Mixture,
        cues: Cues,
        method: str,
        dt: float,
        limits: Box,
        ranges: ArrayLike,
        starts: ArrayLike,
        sharpness: float = 1.0,
        names: Sequence[Sequence[str]] = ((), ()),
        disturbance: LoggedDisturbance | None = None,
    ) -> None:
        self.disturbance = disturbance
        self.mixture, self.cues, self.limits = mixture, cues, limits
        self.names = tuple([str(name) for name in kind] for kind in names)
        self.method, self.dt = as_choice(method, "method", METHODS), as_positive(dt, "dt")
        self.sharpness = as_positive(sharpness, "sharpness")
        self.starts = frozen(as_array(starts, "starts", (None, None)))
        self.n_states, self.n_inputs = n, m = self.starts.shape[1], limits.dimension
        self.ranges = frozen(as_array(ranges, "ranges", (2, 1 + n + m)))
        self.open_loop, self.longest_memory = cues.open_loop, cues.lags
        self._blocks = cues.blocks(n, m)
        if mixture.dimension != self._blocks[-1][-1] + 1:
            raise ValueError(f"a mixture of {mixture.dimension} dimensions does not fit {cues}")
        if (self.ranges[0] > self.ranges[1]).any() or (
            cues.time and np.ptp(self.ranges[:, 0]) == 0
        ):
            raise ValueError("ranges must hold the least values, then the greatest")
        mixture.cholesky()
        self._times = (self.ranges[:, 0] + [-1.5 * dt, 1.5 * dt]).tolist()
        self._near_states = _widened(self.ranges[:, 1 : 1 + n], _MARGIN).T.tolist()
        # Means stay in the logged range, except past a limit, which is how the model sits on it.
        logged = self.ranges[:, -m:]
        self._reach = np.where(sides_of(logged, limits) == _SIDES, _SIDES * np.inf, logged)
        self._regressions: dict[tuple[bool, ...], Regression] = {}

    def predict(
        self,
        x: ArrayLike,
        t: float | None = None,
        past_inputs: ArrayLike | None = None,
        context: Context = None,
    ) -> InputBelief:
        """The input in state `x` at time `t`, after `past_inputs` (k, m), oldest first.

        `context` gives the context columns by name, or in order. Any cue but the state that is
        not given is integrated out. So is a time outside the logs, and so is everything if the
        rest is far from them. The status then says so, and the default method doubles the spread.
        To a human who does not go by the time, no time is outside the logs.
        """
        cues, censored = self.cues, self.method == "censored"
        states, inputs = self.names
        state = as_array(by_name(x, states, "x") if states else x, "x", (self.n_states,))
        recent = as_past(past_inputs, inputs, "past_inputs", self.n_inputs)[: -cues.lags - 1 : -1]
        recent = np.minimum(np.maximum(recent, self.limits.low), self.limits.high)
        time = 0.0 if t is None else _as_time(t)
        named, setting = cues.given_context(context)
        timed = cues.time and t is not None
        timely = not timed or _between(self._times, time)
        regression = self._regression(timed and timely, cues.state, *named)
        values = [time] * (timed and timely) + state.tolist() * cues.state
        values += setting + recent.ravel().tolist()
        weights, means, covariances, distance = condition_one(*regression, np.array(values))
        near = distance / self.sharpness < _FAR + 4 * len(values)
        if censored:  # the paper's model knows nothing of the state
            near &= all(map(_between, self._near_states, state.tolist()))
        if not near:
            weights, means, covariances, _ = condition_one(*regression, np.zeros(0))
        if not self.open_loop:
            means = np.minimum(np.maximum(means, self._reach[0]), self._reach[1])
        status = Status.OK if timely and near else Status.EXTRAPOLATING
        if censored and status != Status.OK:
            covariances *= _WIDENING
        mixture = Mixture.unchecked(weights, means, covariances)
        return InputBelief(mixture, self.limits, censored, status)

    def input_belief(self, x: Array, t: float, past_inputs: Array | None) -> InputBelief:
        return self.predict(x, t, past_inputs)

    def bind(self, seat: InputChannel) -> Stage:
        own = np.array([self.limits.low, self.limits.high])
        return self._stages.act(seat, seat.limits.clip(own))

    def forecast(self, batch: Batch) -> Forecast:
        return self._stages.forecast(batch)

    def save(self, path: PathLike) -> None:
        """Write the JSON file that `load_human` reads."""
        content = {
            "method": self.method,
            "dt": self.dt,
            "states": self.names[0],
            "inputs": self.names[1],
            "cues": asdict(self.cues),
            "limits": self.limits.to_json(),
            "ranges": self.ranges,
            "mixture": self.mixture.to_json(),
            "sharpness": self.sharpness,
            "starts": self.starts,
            "disturbance": self.disturbance and self.disturbance.to_json(),
        }
        save_document(path, _KIND, _VERSION, content)

    @cached_property
    def _stages(self) -> MixtureStages:
        cues = self.cues
        times, states = int(cues.time), cues.state * self.n_states
        loose = _widened(self.ranges, _FARTHEST)
        inputs = self.limits.clip(loose[:, -self.n_inputs :])
        ranges = [self.ranges[:, :times], loose[:, 1 : 1 + states], *[inputs] * cues.lags]
        regression = self._regression(cues.time, cues.state, *[False] * len(cues.context))
        return MixtureStages(regression, np.hstack(ranges), self._reach, times, states)

    def _regression(self, *kept: bool) -> Regression:
        """On time, state and each context column where `kept`, and then on the past inputs."""
        if kept not in self._regressions:
            time, state, context, past, wanted = self._blocks
            parts = [time, state, *context[:, None]]
            given = np.concatenate(
                [*(p for p, keep in zip(parts, kept, strict=True) if keep), past]
            )
            joint = self.mixture.marginal([*given, *wanted])
            self._regressions[kept] = regression_of(joint, len(given), self.sharpness)
        return self._regressions[kept]

    def __repr__(self) -> str:
        size = f"{len(self.mixture)} component{'s' * (len(self.mixture) != 1)}"
        return f"MixtureHuman({self.method}, {size}, given {self.cues})"


def _as_time(t: float) -> float:
    return float(t if isinstance(t, float) and math.isfinite(t) else as_array(t, "t", ()))


def _between(ends: list[float], value: float) -> bool:
    return ends[0] <= value <= ends[1]


def _widened(ranges: Array, share: float) -> Array:
    return ranges + _SIDES * share * (ranges[1] - ranges[0])


def load_human(path: PathLike) -> MixtureHuman:
    """The human that `save` wrote to `path`."""
    with open_document(path, _KIND, _VERSION) as content:
        cues = content["cues"]
        recorded = content["disturbance"] if content["version"] >= 2 else None
        return MixtureHuman(
            Mixture.from_json(content["mixture"]),
            Cues(cues["time"], cues["state"], cues["context"], cues["lags"]),
            content["method"],
            content["dt"],
            Box.from_json(content["limits"]),
            content["ranges"],
            content["starts"],
            content["sharpness"],
            (content["states"], content["inputs"]),
            None if recorded is None else LoggedDisturbance.from_json(recorded),
        )
