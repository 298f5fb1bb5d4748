"""The safety filter around an environment."""

import math
from typing import Any, NamedTuple

import numpy as np

from hitl_gym.envs.actions import ActionScale, action_for, action_of, command_of, input_of
from hitl_gym.envs.scenario import Scenario
from hitl_gym.humans.base import Human
from hitl_gym.plants.margin import Margin, mark_outside
from hitl_gym.safety.filter import BatchFilter
from hitl_gym.safety.learned.filter import LearnedCertificate
from hitl_gym.safety.problem import INVALID, OUT_OF_RANGE, OUTSIDE, PASSED, SKIP, Certificate
from hitl_gym.safety.storage import SavedCertificate
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp
from hitl_gym.support.kernels import in_order, kernel, stage
from hitl_gym.wrappers.base import Layer, LayerWrapper, simulation_env_of, time_limit_of
from hitl_gym.wrappers.learned_filter import LearnedFilter

_LARGEST_SHOWN = 1e30


class _Shown(NamedTuple):
    intervened: Array
    filter_status: Array
    proposed_action: Array
    executed_action: Array


class FilterLayer(Layer):
    exported = ("certificate", "stated_risk", "keeps_account")

    def __init__(
        self,
        env: Any,
        risk: float | None = None,
        model: Human | None = None,
        method: str | None = None,
        certificate: Certificate | SavedCertificate | LearnedCertificate | None = None,
    ) -> None:
        simulation = simulation_env_of(env, "SafetyFilter").simulation
        if risk is None and model is not None:
            raise ValueError("model= only serves risk=; give that too, or leave it out")
        batch, scenario, scale = simulation.batch, simulation.scenario, simulation.action_scale
        m = batch.plant.n_machine
        self.proposed = np.zeros((batch.size, m))
        # A correction is a share of the way to a limit, and in float32 would not make a full stop.
        precision = np.float64 if scale.residual else np.float32
        self.executed = np.zeros((batch.size, m), precision)
        batch_filter: Any
        if not isinstance(certificate, LearnedCertificate):
            batch_filter = BatchFilter(
                batch,
                scenario.safe_set,
                scenario.human_first,
                method,
                risk,
                scenario.human if model is None else model,
                time_limit_of(env),
                watch=simulation.may_differ,
                certificate=certificate,
            )
        elif risk is None and method is None:
            batch_filter = LearnedFilter(env, certificate)
        else:
            raise ValueError("a learned certificate has its own risk and method; leave those out")
        self._batch_filter = batch_filter
        self.certificate, self.stated_risk = batch_filter.certificate, batch_filter.risk or 0.0
        self.built = {"certificate": self.certificate, "method": None}
        self.keeps_account = batch_filter.account is not None
        machine, status = batch_filter.buffers.machine, batch_filter.buffers.status
        shown = _Shown(
            batch.memory(1, dtype=np.bool_),
            batch.memory(1, dtype=np.int64),
            batch.memory(m, dtype=precision),
            batch.memory(m, dtype=precision),
        )
        self.numbers = {"intervened": shown.intervened, "filter_status": shown.filter_status}
        if risk is not None:
            self.numbers["fallback"] = batch_filter.fallback
        if batch_filter.sense is not None:
            self.numbers["mismatch"] = batch_filter.mismatch
        self.vectors = {
            "proposed_action": shown.proposed_action,
            "executed_action": shown.executed_action,
        }
        request = machine, status, batch.human_choice if scale.residual else None, scale
        read, write = (_read_choices, _write_choices) if batch.plant.choices else (_read, _write)
        self.before = in_order(
            stage(read, self.proposed, batch.idle, shown.proposed_action, *request),
            batch_filter.decide,
            stage(write, *request, shown, self.executed),
        )
        self._find_starts = stage(_find_starts, batch.steps, status)
        margin, work = Margin.of(scenario.safe_set), np.zeros((len(batch.state) + 1, batch.size))
        self._show_starts = stage(_show_starts, margin, batch.state, work, status, shown)
        self.after = self._after

    @staticmethod
    def smallest_shard(scenario: Scenario) -> int | None:
        return 256 if scenario.plant.linear is None else None

    def _after(self) -> None:
        batch_filter = self._batch_filter
        if batch_filter.sense is not None:
            batch_filter.sense()
        if batch_filter.observe is not None:
            batch_filter.observe()
        if self._find_starts():
            batch_filter.buffers.machine[:] = 0.0
            batch_filter.decide()
            self._show_starts()


class SafetyFilter(LayerWrapper):
    """Makes the least change to each action that keeps a single or vector environment safe.

    By default the promise holds against any human and disturbance within their limits, from any
    start that the filter accepts. Where no guarantee is possible, `NoGuaranteeError` says why.

    - `method` is "polytope", "grid" or "backup". By default it is chosen to suit the plant.
    - `certificate` comes from another filter or from `load_filter`, and is used in place of
      building one. One from `learn_filter` needs no equations, and its risk is a counted bound for
      the people that it was learned with.
    - `risk` lets the filter trust `model`, which is by default the environment's own human. For a
      person who follows the model, the chance of any violation in an episode is at most `risk`. For
      anyone, at most risk·n + 1 of a copy's first n episodes have a violation. The filter keeps an
      account of that, which no reset clears. Under residual sharing it takes no risk, whatever
      `risk` allows. `hitl_gym.safety.chance` describes the method.

    `info` gains these entries:

    - `intervened`: whether the action was replaced. A safe float32 action passes bit for bit, as
      does a float64 correction.
    - `filter_status`: a `FilterStatus`.
    - `proposed_action` and `executed_action`: the action before and after the filter. NaN and
      infinity are shown as 0.
    - `fallback`, with `risk`: the filter is allowing for the worst case, because the person does
      not fit the model or the account is spent.
    - `mismatch`, where the true plant can differ from its model: the number of the first state that
      the model failed to explain in this episode, or −1.

    The size of a change is Euclidean, with each input divided by its larger limit. The filter sees
    the human's coming input only where the human acts first, and never uses a past one in its
    place. Put wrappers that change or repeat actions outside the filter. It refuses an
    `ActionWrapper` inside it, and raises after any step on which another wrapper overruled it.
    """

    layer_type = FilterLayer


@kernel
def _read(
    proposed: Array,
    idle: Array,
    shown: Array,
    machine: Array,
    status: Array,
    human: Array | None,
    scale: ActionScale,
) -> None:
    """With the `human`'s command, the actions are corrections of it and `machine` the result."""
    for i in range(len(status)):
        fault = PASSED
        for r in range(len(machine)):
            action = proposed[i, r]
            if not math.isfinite(action):
                action, fault = 0.0, INVALID
            elif abs(action) > 1.0:
                fault = max(fault, OUT_OF_RANGE)
            shown[r, i] = clamp(action, -_LARGEST_SHOWN, _LARGEST_SHOWN)
            action, low, high = np.float64(shown[r, i]), scale.low[r], scale.high[r]
            if human is None:
                machine[r, i] = input_of(action, low, high, scale.squared)
            else:
                asked = clamp(human[r, i], low, high)
                machine[r, i] = command_of(action, asked, low, high, scale.squared)
        status[i] = SKIP if idle[i] else fault


@kernel
def _write(
    machine: Array,
    status: Array,
    human: Array | None,
    scale: ActionScale,
    shown: _Shown,
    executed: Array,
) -> None:
    for i in range(len(status)):
        shown.intervened[0, i], shown.filter_status[0, i] = status[i] > PASSED, status[i]
        for r in range(len(machine)):
            action, low, high = np.float64(shown.proposed_action[r, i]), scale.low[r], scale.high[r]
            if status[i] != PASSED:
                if human is None:
                    action = action_of(machine[r, i], low, high, scale.squared)
                else:
                    asked = clamp(human[r, i], low, high)
                    action = action_for(machine[r, i], asked, low, high, scale.squared)
            executed[i, r] = shown.executed_action[r, i] = action


@kernel
def _read_choices(
    proposed: Array,
    idle: Array,
    shown: Array,
    machine: Array,
    status: Array,
    human: Array,
    scale: ActionScale,
) -> None:
    """`_read` for discrete actions. They have no order, so none is nearest to an unknown one."""
    low, high = scale.low[0], scale.high[0]
    for i in range(len(status)):
        action = proposed[i, 0]
        known = 0.0 <= action <= high - low + 1.0 and action == np.rint(action)
        shown[0, i] = action if math.isfinite(action) else 0.0
        machine[0, i] = low + action - 1.0 if known and action else clamp(human[0, i], low, high)
        status[i] = SKIP if idle[i] else PASSED if known else INVALID


@kernel
def _write_choices(
    machine: Array, status: Array, human: Array, scale: ActionScale, shown: _Shown, executed: Array
) -> None:
    for i in range(len(status)):
        shown.intervened[0, i], shown.filter_status[0, i] = status[i] > PASSED, status[i]
        chosen = machine[0, i] - scale.low[0] + 1.0
        action = shown.proposed_action[0, i] if status[i] == PASSED else chosen
        executed[i, 0] = shown.executed_action[0, i] = action


@kernel
def _find_starts(steps: Array, status: Array) -> bool:
    """Ask for the safest input wherever an episode has just begun. Returns whether any has."""
    found = False
    for i in range(len(steps)):
        status[i] = INVALID if steps[i] == 0 else SKIP
        found |= steps[i] == 0
    return found


@kernel
def _show_starts(margin: Margin, state: Array, work: Array, status: Array, shown: _Shown) -> None:
    unsafe = work[0]
    mark_outside(margin, state.reshape((1, *state.shape)), work[1:], unsafe)
    for i in range(len(status)):
        if status[i] == SKIP:
            continue
        outside = status[i] == OUTSIDE or unsafe[i] > 0.0
        shown.intervened[0, i], shown.filter_status[0, i] = False, OUTSIDE if outside else PASSED
        for r in range(len(shown.proposed_action)):
            shown.proposed_action[r, i] = shown.executed_action[r, i] = 0.0
