"""A human whose input is a Gaussian mixture regression on its cues."""

import math
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box
from hitl_gym.humans.base import Forecast, Human, InputChannel
from hitl_gym.humans.disturbances import LoggedDisturbance
from hitl_gym.humans.fitted.kernels import MixtureStages
from hitl_gym.humans.fitted.prediction import InputBelief
from hitl_gym.humans.fitted.regressors import Context, Cues, through_lag
from hitl_gym.humans.fitted.senses import Senses, bind_senses
from hitl_gym.humans.fitted.view import View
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
_FARTHEST = 1e3  # spreads of a cue, past which a simulated human sees no difference
_SIDES = np.array([[-1], [1]])
_WIDENING = 4.0  # of the variances, away from the data


class MixtureHuman(Immutable, Human):
    """A fitted human, from `fit_human` or `load_human`.

    - `mixture` is the joint model of the `cues` and the input, before clipping.
    - `ranges` (2, 1 + n + m) holds the least and greatest logged time, state and input.
    - `open_loop` is whether the input ignores the state and past inputs.
    - `sharpness` below 1 weakens the cues' say in which component acts.
    - `names` are those of the logs' states, inputs and machine inputs.
    - `disturbance` and `context` replay up to 50,000 rows of those that were logged.
    - `view` turns the state and the context into features, such as a goal seen from the vehicle.
    - `doubts` holds a sentence for each way in which the fit may mislead.

    An environment checks the order of its states and inputs, their numbers and the time step. It
    cannot check the units.

    Past the logged times, the simulated human's clock runs back and forth over them. Far from the
    logged states, a human with feedback follows the one linear law that fits all the logs. Its
    input keeps to the limits that it was fitted with. With feedback, its mean input also keeps to
    the logged range, except at a limit that the logs reach. A human who goes by the machine or a
    context may go as far again on either side. So the input is bounded, but an unstable plant can
    still diverge.
    """

    n_inputs: int
    n_states: int
    dt: float
    starts: Array
    disturbance: LoggedDisturbance | None
    context: LoggedDisturbance | None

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
        context: LoggedDisturbance | None = None,
        view: View | None = None,
        doubts: Sequence[str] = (),
    ) -> None:
        self.disturbance, self.context, self.doubts = disturbance, context, tuple(map(str, doubts))
        self.mixture, self.cues, self.limits = mixture, cues, limits
        self.names = tuple([str(name) for name in kind] for kind in (*names, ())[:3])
        self.method, self.dt = as_choice(method, "method", METHODS), as_positive(dt, "dt")
        self.sharpness = as_positive(sharpness, "sharpness")
        self.starts = frozen(as_array(starts, "starts", (None, None)))
        self.n_states, self.n_inputs = n, m = self.starts.shape[1], limits.dimension
        self.ranges = frozen(as_array(ranges, "ranges", (2, 1 + n + m)))
        self.open_loop = cues.open_loop
        self.longest_memory = cues.history + 5 * max((lag for _, lag in cues.machine), default=0)
        self.view = view = view or View.plain(n, len(cues.context))
        if (view.n_states, len(view.context)) != (n, len(cues.context)):
            raise ValueError(f"the view does not fit {n} states and {cues}")
        felt = mixture.dimension - 1 - cues.blocks(len(view.states), m, 0).wanted[-1]
        self._n_machine = max(int(felt) // max(len(cues.machine), 1), 1)
        self._blocks = cues.blocks(len(view.states), m, self._n_machine)
        if mixture.dimension != self._blocks.wanted[-1] + 1:
            raise ValueError(f"a mixture of {mixture.dimension} dimensions does not fit {cues}")
        if (self.ranges[0] > self.ranges[1]).any() or (
            cues.time and np.ptp(self.ranges[:, 0]) == 0
        ):
            raise ValueError("ranges must hold the least values, then the greatest")
        mixture.cholesky()
        self._times = (self.ranges[:, 0] + [-1.5 * dt, 1.5 * dt]).tolist()
        self._near_states = _widened(self.ranges[:, 1 : 1 + n], _MARGIN).T.tolist()
        for k in set(range(n)) - {a for kind, a, _ in view.states if kind == "value"}:
            self._near_states[k] = [-math.inf, math.inf]  # an angle, or a pose that goes unseen
        # Means stay in the logged range, except past a limit, which is how the model sits on it.
        # A stronger machine or a wider target than in the logs calls for more.
        logged = self.ranges[:, -m:]
        reach = _widened(logged, 1.0) if cues.machine or context else logged
        self._reach = np.where(sides_of(logged, limits) == _SIDES, _SIDES * np.inf, reach)
        self._stages: dict[tuple[bool, ...], MixtureStages] = {}
        self._regressions: dict[tuple[bool, ...], Regression] = {}

    def predict(
        self,
        x: ArrayLike,
        t: float | None = None,
        past_inputs: ArrayLike | None = None,
        context: Context = None,
        *,
        past_machine: ArrayLike | None = None,
        past_states: ArrayLike | None = None,
        past_context: ArrayLike | None = None,
    ) -> InputBelief:
        """The input in state `x` at time `t`, after `past_inputs` (k, m), oldest first.

        `context` gives the context columns by name, or in order. The other pasts are likewise
        oldest first, and end with the last step. Any cue but the state that is not given is
        integrated out. So is a time outside the logs, and so is everything if the rest is far from
        them. The status then says so, and the default method doubles the spread. To a human who
        does not go by the time, no time is outside the logs.
        """
        cues, censored = self.cues, self.method == "censored"
        states, inputs, _ = self.names
        state = as_array(by_name(x, states, "x") if states else x, "x", (self.n_states,))
        recent = as_past(past_inputs, inputs, "past_inputs", self.n_inputs)[: -cues.lags - 1 : -1]
        recent = np.minimum(np.maximum(recent, self.limits.low), self.limits.high)
        time = 0.0 if t is None else _as_time(t)
        if self.view.is_plain and cues.are_present and context is None:
            sensed = state.tolist() * cues.state
            known = [True] * len(sensed) + [False] * len(cues.context)
        else:
            every = self._sensed(state, context, past_machine, past_states, past_context)
            sensed, known = every[~np.isnan(every)].tolist(), (~np.isnan(every)).tolist()
        timed = cues.time and t is not None
        timely = not timed or _between(self._times, time)
        regression = self._regression(*[timed and timely] * cues.time, *known)
        values = [time] * (timed and timely) + sensed + recent.ravel().tolist()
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

    def _sensed(self, state: Array, context: Context, *pasts: ArrayLike | None) -> Array:
        """The cues between time and past inputs, with NaN for those that were not given."""
        cues, view, (machine, states, contexts) = self.cues, self.view, pasts
        states = as_past(states, self.names[0], "past_states", self.n_states)
        contexts = as_past(contexts, cues.context, "past_context", len(cues.context))
        features = view.features(
            np.array([state, *(_ago(states, back) for back in cues.delays)]),
            np.array([cues.given_context(context), *(_ago(contexts, k) for k in cues.delays)]),
        )
        sensed = [features[:, 0 if cues.state else len(view.states) :].ravel()]
        if cues.machine:
            machine = as_past(machine, self.names[2], "past_machine", self._n_machine)
            ends = np.array([0, len(machine)])
            sensed += [_ago(through_lag(machine, ends, lag), back) for back, lag in cues.machine]
        return np.concatenate(sensed)

    def input_belief(self, x: Array, t: float, past_inputs: Array | None) -> InputBelief:
        return self.predict(x, t, past_inputs)

    def bind(self, seat: InputChannel) -> Stage:
        own = np.array([self.limits.low, self.limits.high])
        stages, senses = self._stages_in(seat.batch)
        return stages.act(seat, senses, seat.limits.clip(own))

    def forecast(self, batch: Batch) -> Forecast:
        stages, senses = self._stages_in(batch)
        return stages.forecast(batch, senses)

    def save(self, path: PathLike) -> None:
        """Write the JSON file that `load_human` reads."""
        content = {
            "method": self.method,
            "dt": self.dt,
            "states": self.names[0],
            "inputs": self.names[1],
            "machine_inputs": self.names[2],
            "cues": asdict(self.cues),
            "limits": self.limits.to_json(),
            "ranges": self.ranges,
            "mixture": self.mixture.to_json(),
            "sharpness": self.sharpness,
            "starts": self.starts,
            "disturbance": self.disturbance and self.disturbance.to_json(),
            "context": self.context and self.context.to_json(),
            "view": None if self.view.is_plain else asdict(self.view),
            "doubts": self.doubts,
        }
        save_document(path, _KIND, _VERSION, content)

    def _stages_in(self, batch: Batch) -> tuple[MixtureStages, Senses]:
        cues, senses = self.cues, bind_senses(batch, self.cues, self.view, self._n_machine)
        if (known := senses.known) not in self._stages:
            times, columns = int(cues.time), cues.time + np.flatnonzero(known)
            spreads = np.sqrt(self.mixture.covariance.diagonal()[columns])
            sensed = self.mixture.mean[columns] + _SIDES * _FARTHEST * spreads
            inputs = self.limits.clip(_widened(self.ranges[:, -self.n_inputs :], _FARTHEST))
            ranges = np.hstack([self.ranges[:, :times], sensed, *[inputs] * cues.lags])
            given = (True,) * times + known
            model = self._joint(given), self._regression(*given)
            self._stages[known] = MixtureStages(*model, ranges, self._reach, times, sum(known))
        return self._stages[known], senses

    def _joint(self, known: tuple[bool, ...]) -> Mixture:
        """Of the cues that are `known`, the past inputs and the input."""
        blocks = self._blocks
        return self.mixture.marginal([*np.flatnonzero(known), *blocks.past, *blocks.wanted])

    def _regression(self, *known: bool) -> Regression:
        if known not in self._regressions:
            joint = self._joint(known)
            given = joint.dimension - self.n_inputs
            self._regressions[known] = regression_of(joint, given, self.sharpness)
        return self._regressions[known]

    def __repr__(self) -> str:
        size = f"{len(self.mixture)} component{'s' * (len(self.mixture) != 1)}"
        return f"MixtureHuman({self.method}, {size}, given {self.cues})"


def _ago(past: Array, steps: int) -> Array:
    return past[-steps] if steps <= len(past) else np.full(past.shape[1], np.nan)


def _as_time(t: float) -> float:
    return float(t if isinstance(t, float) and math.isfinite(t) else as_array(t, "t", ()))


def _between(ends: list[float], value: float) -> bool:
    return ends[0] <= value <= ends[1]


def _widened(ranges: Array, share: float) -> Array:
    return ranges + _SIDES * share * (ranges[1] - ranges[0])


def load_human(path: PathLike) -> MixtureHuman:
    """The human that `save` wrote to `path`."""
    with open_document(path, _KIND, _VERSION) as content:
        if content["version"] < 2:
            content.update(disturbance=None, context=None, view=None, doubts=(), machine_inputs=())
        recorded = (content[name] for name in ("disturbance", "context"))
        disturbance, context = (one and LoggedDisturbance.from_json(one) for one in recorded)
        return MixtureHuman(
            Mixture.from_json(content["mixture"]),
            Cues(**content["cues"]),
            content["method"],
            content["dt"],
            Box.from_json(content["limits"]),
            content["ranges"],
            content["starts"],
            content["sharpness"],
            (content["states"], content["inputs"], content["machine_inputs"]),
            disturbance,
            context,
            content["view"] and View(**content["view"]),
            content["doubts"],
        )
