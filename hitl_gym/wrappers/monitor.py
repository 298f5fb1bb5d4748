"""`ReachabilityMonitor`: the chance that the system soon leaves its safe set."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from gymnasium import spaces

from hitl_gym.envs.scenario import Scenario
from hitl_gym.envs.simulators.scenario import VISIBLE
from hitl_gym.humans.base import Human, TrackingModel, can_carry_on
from hitl_gym.humans.misfit import bind_misfit
from hitl_gym.reach.monte_carlo.rollouts import RiskQuery, Rollouts, check_size
from hitl_gym.reach.monte_carlo.superposition import RolloutTable, can_tabulate
from hitl_gym.reach.monte_carlo.two_stage import SampledRisk
from hitl_gym.reach.tube import sampled_tube, unwrapped
from hitl_gym.support.actor import portable
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.kernels import Stage, in_order, kernel, stage
from hitl_gym.support.limits import MAX_HORIZON, MAX_PATHS
from hitl_gym.support.status import Status
from hitl_gym.wrappers.base import (
    Layer,
    LayerWrapper,
    simulation_env_of,
    single_observation_space,
    time_limit_of,
)
from hitl_gym.wrappers.inner import rebuildable
from hitl_gym.wrappers.policy import Policy
from hitl_gym.wrappers.policy_rollouts import PolicyRollouts
from hitl_gym.wrappers.posterior import Posterior

_MISFIT, _OK = int(Status.MISFIT), int(Status.OK)
_SAMPLES = 128  # by default, and the fewest that a tube is drawn around
_FUTURES_AT_ONCE = 4096


class _Monitor(Layer):
    exported = ("horizon", "paths", "tube", "wanted")

    def __init__(
        self,
        env: Any,
        horizon: int | None = None,
        predictor: Any = None,
        *,
        model: Human | None = None,
        in_observation: bool = False,
        samples: int = _SAMPLES,
        policy: Any = None,
        rare: bool = False,
    ) -> None:
        base = simulation_env_of(env, "ReachabilityMonitor")
        if predictor is not None and not hasattr(predictor, "watch"):
            raise ValueError(
                f"predictor must come from fit_predictor or load_predictor; got {predictor!r:.60}"
            )
        if predictor is None and not base.scenario.plant.equations:
            method = "a monitor without predictor=hg.fit_predictor(hg.record(env))"
            base.scenario.plant.require("equations", method, "")  # type: ignore[call-overload]
        if predictor is not None and model is not None:
            raise ValueError("give the monitor a predictor or a model, not both")
        if policy is not None and predictor is not None:
            raise ValueError(
                "a predictor is calibrated for inputs that are known beforehand, and a policy's "
                "are not; with policy=, give model=fit_human(logs) in its place"
            )
        if policy is not None and in_observation:
            raise ValueError(
                "a policy that observes its own risk would need futures within its futures; leave "
                "in_observation out, or put a monitor without a policy inside this one"
            )
        if in_observation and VISIBLE in base.scenario.observation:
            raise ValueError(
                "the risk depends on the hidden states, so observing it would give them away; "
                "leave in_observation out and read info['risk'], or hide nothing"
            )
        if horizon is None:
            horizon = 10 if predictor is None else min(10, predictor.horizon)
        self.horizon = as_count(horizon, "horizon", 1, MAX_HORIZON)
        self._samples = as_count(samples, "samples", 1, MAX_PATHS)
        check_size(self._samples, self.horizon, base.scenario.plant.n_states)
        self._scenario, self._batch = base.scenario, base.simulation.batch.as_measured()
        self._bound_humans, self._predictor = list(base.simulation.bound_humans), predictor
        if in_observation:
            self.observation_space = _with_risk(single_observation_space(env))
        self._angles = np.flatnonzero(self._batch.plant.periodic).tolist()
        self.wanted = np.ones(self._batch.size, np.bool_)
        tracking = self._bind_tracking(model)
        doubt = None
        if predictor is None and not self._batch.plant.exact:
            doubt = Posterior(base.scenario, self._batch)
            tracking.append(doubt.update)
        ahead = (base.safe_set, self.horizon, base.scenario.human_first, doubt)
        self._query = RiskQuery(self._batch, self._bound_humans, *ahead)
        self._policy = None if policy is None else self._bind_policy(env, policy)
        if predictor is None:
            risk, status = self._batch.memory(1), self._batch.memory(1, dtype=np.int64)
            misfit, stages = self._batch.memory(1, dtype=np.bool_), [self._bind_risk(risk, rare)]
            # The simulated human fits its own model by construction.
            if model is not None and (forecast := model.forecast(self._batch)) is not None:
                test = bind_misfit(self._batch, forecast)
                misfit = test.alarm
                stages += [test.update, forecast.update, stage(_status_of, misfit, status)]
        else:
            self._watch = predictor.watch(self._batch, base.safe_set, self.horizon)
            risk, status, misfit = self._watch[:3]
            stages = [self._watch.update]
        self.after = in_order(*tracking, *stages)
        self.numbers = {"risk": risk, "risk_status": status, "misfit": misfit}
        if self._batch.plant.equations:
            base.overlays.append(self.paths)

    @staticmethod
    def smallest_shard(scenario: Scenario) -> int | None:
        if scenario.plant.linear is None or not scenario.plant.exact:
            return 128
        return None if scenario.human.open_loop else 256  # the former's futures are tabulated

    def _bind_tracking(self, model: Human | None) -> list[Stage]:
        if model is None:
            model = self._scenario.human.for_rollouts()
            bound = self._bound_humans
            if bound[-1].human is self._scenario.human and can_carry_on(model, bound):
                return []
        tracking = self._bound_humans[-1] = TrackingModel(
            model, self._batch, self._scenario.human_first
        )
        return [tracking.follow]

    def _bind_policy(self, env: Any, policy: Any) -> Policy:
        remedy = " in its futures; put that wrapper outside the monitor, and apply it in the policy"
        inside = rebuildable(env, "a monitor with policy=", remedy)
        # Only those that change actions or observations bear on the futures.
        self._inside = [
            w for w in inside if w.layer.before or w.layer.observation_space is not None
        ]
        self._env = env
        space = single_observation_space(env)
        shaping = [w.rewrap.func.__name__ for w in inside if w.layer.observation_space is not None]
        policy = portable(policy, env)
        return Policy(policy, self._batch, np.zeros(space.shape, space.dtype), shaping[::-1])

    def _under_policy(self, policy: Policy, width: int, paths: int) -> PolicyRollouts:
        return PolicyRollouts(self._env, self._inside, self._query, policy, (width, paths))

    def _count_under(self, policy: Policy, rollouts: PolicyRollouts, risk: Array) -> None:
        observations = self._env.unwrapped.simulation.observations.copy()
        for wrapper in self._inside:
            observations = wrapper.layer.observe(observations)
        policy.follow(observations)
        batch, limit = self._batch, time_limit_of(self._env) or np.inf
        over = batch.idle | batch.terminated | (batch.steps >= limit)
        risk[0, over], copies = 0.0, np.flatnonzero(self.wanted & ~over)
        for first in range(0, len(copies), rollouts.width):
            some = copies[first : first + rollouts.width]
            risk[0, some] = rollouts.risks(some)

    def _bind_risk(self, risk: Array, rare: bool) -> Stage:
        if self._policy is not None:
            width = int(np.clip(_FUTURES_AT_ONCE // self._samples, 1, self._batch.size))
            rollouts = self._under_policy(self._policy, width, self._samples)
            return partial(self._count_under, self._policy, rollouts, risk)
        if not rare and can_tabulate(self._query, self._samples):
            return RolloutTable(self._query, self._samples, risk)
        return SampledRisk(self._query, self._samples, self.wanted, risk)

    @cached_property
    def _rollouts(self) -> Rollouts | PolicyRollouts:
        paths = max(self._samples, _SAMPLES)
        if self._policy is not None:
            return self._under_policy(self._policy, 1, paths)
        return Rollouts(self._query, paths)

    def paths(self, index: int = 0) -> Array:
        """Sampled futures of one copy under the human model, (samples, horizon + 1, n)."""
        return self._sample(index)[: self._samples]

    def _sample(self, index: int) -> Array:
        return unwrapped(self._rollouts.sample(self._as_index(index)), self._angles)

    def tube(self, index: int = 0) -> Any:
        """The `Tube` of one copy from its present state: the predictor's, or the model's at 95%."""
        if self._predictor is not None:
            return self._watch.tube(self._as_index(index))
        paths = self._sample(index)[:, 1:]
        return sampled_tube(paths, self._batch.plant.states, 0.95, angles=self._angles)

    def _as_index(self, index: int) -> int:
        return as_count(index, "index", 0, self._batch.size - 1)

    def observe(self, observations: Array) -> Array:
        if self.observation_space is None:
            return observations
        return np.hstack([observations, self.numbers["risk"].T], dtype=observations.dtype)


class ReachabilityMonitor(LayerWrapper):
    """Adds `info["risk"]` to a single or vector environment, after every reset and step.

    The risk is the chance that the path leaves the safe set at some point in the next `horizon`
    steps (10 by default) if the machine holds its last executed input, with no filter. With one
    actuator, it is the correction that is held. Under a delay, the pending commands act first.

    - By default the risk comes from `samples` futures of the environment's own human. They start
      from that human's true memory, which includes a hidden goal or a spell of distraction.
      They are guided toward the edge of the safe set and weighted, so the risk is about as accurate
      as that many plain futures would make it or better, and a small one is told from 0. The noise
      that is guided is that of a fitted human, `Noisy`, `FeedbackHuman`, `GoalHuman`, `Distracted`
      and `seat.noise`, and rare slips of `Erratic` and `Sticky`. A script's `rng` is not, and nor
      are a fitted human's rare jerks or the futures under a `policy`.
    - `rare=True` also guides a human who goes by time alone on a linear plant. By default their
      plain futures are sampled once and reused, which is several times faster.
    - `model` is another human to sample, who takes the executed inputs as their past.
    - `predictor` gives a risk that is calibrated on logs, up to its own horizon. Every state that
      the safe set bounds must be among its outputs. It is given what the machine did, and the
      task's context if that has all of its columns. The environment's plant may differ a little
      from the predictor's, but is refused if that alone would carry most paths out of a tube.
    - `policy` is anything with `predict`, or a function of one observation, which is slower. The
      risk is then the chance of leaving before the episode ends if that policy acts through the
      filter and the other wrappers inside the monitor. Each future starts with what those remember,
      and with the `state` that `predict` returned. An agent that keeps its memory in itself would
      be disturbed, so have it return that memory. `policy` works with `model`, but not with
      `predictor` or `in_observation`. Other libraries' wrappers go outside the monitor.
    - `in_observation` appends the risk to the observation, unless that would give away states that
      are `hidden`.

    Where the plant states a `state_error`, a `gain_error` or `measured`, each future draws its own
    state and gains from what the episode's readings show, by a Kalman filter. It never sees the
    true ones.

    `info["risk_status"]` is a `Status`. `info["misfit"]` says that the person no longer looks like
    the model or the predictor, and comes from a sequential test. With a fitted model, its chance of
    a false alarm is at most 1% an episode. With a predictor, it tests the errors of a linear guess
    at the next input from step 5 on, and stays raised until the episode ends. About 2% of held-out
    trials raise it. Longer episodes raise it more often, and so do logs of few people: fitted on
    five simulated people, it rose in a quarter of new people's trials. It sees a change in how a
    person moves the controls, and is slow to see a steady offset in a smooth input.

    In `WithHuman` the monitor needs a predictor, which learns the chance of a violation from the
    logs' `cost`. If there is a `safe_set`, the risk is the greater of that chance and the tube's
    chance of leaving the set. The tube is then for episodes that last the horizon, and there are no
    `paths`.

    `tube(i)` is the predictor's tube for copy i, or ellipsoids that hold 95% of its futures at each
    step. `paths(i)` gives plain futures, (samples, horizon + 1, states), with angles that do not
    jump. Clear entries of `wanted` to skip the sampling for copies whose risk you do not read.
    """

    layer_type = _Monitor


def _with_risk(space: Any) -> spaces.Box:
    if not isinstance(space, spaces.Box) or len(space.shape) != 1:
        raise ValueError(f"in_observation needs observations that are vectors; got {space}")
    low, high = np.pad(space.low, (0, 1)), np.pad(space.high, (0, 1), constant_values=1)
    return spaces.Box(low, high, dtype=low.dtype.type)


@kernel
def _status_of(misfit: Array, status: Array) -> None:
    for i in range(misfit.shape[1]):
        status[0, i] = _MISFIT if misfit[0, i] else _OK
