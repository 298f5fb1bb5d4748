"""The monitor's stated risk, counted against what happens under the monitor's own assumption.

The monitor states the chance of a violation within its horizon if the machine holds its input. An
agent does not hold it, so ordinary episodes cannot test that number. A probe is an episode of its
own: the agent drives until a random step, the risk is read, and then the input really is held.
One reading an episode makes the probes independent, so exact binomial intervals apply. A
reading from outside the safe set foresees nothing, and is left out. Without equations, the stated
risk is that of going on as in the predictor's logs, so there the agent drives on.
"""

import collections
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from hitl_gym.envs.scenario import Component
from hitl_gym.evaluation.env_factory import EnvFactory, Wrap
from hitl_gym.evaluation.episodes import play
from hitl_gym.humans.base import Human
from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, in_order
from hitl_gym.wrappers.base import Layer, VectorLayerWrapper

TUBE_QUANTILES = (0.025, 0.25, 0.75, 0.975)


class _Hold(Layer):
    """Repeats the machine's last input in the copies that are `held`, whatever a filter says.

    With one actuator that is a correction, and its action changes with the person's command. A
    filter allows this of a layer, but would refuse it of any other wrapper.
    """

    def __init__(self, envs: Any) -> None:
        self._batch, self._scale = envs.unwrapped.simulation.batch, envs.unwrapped.action_scale
        self._corrections = np.zeros(envs.action_space.shape)
        self._following = np.ones((envs.num_envs, 1), np.bool_)
        self.held = np.zeros(envs.num_envs, np.bool_)
        self.proposed, self.executed = np.zeros((2, *(envs.action_space.shape or ())))
        self.before = self._pass_on

    def _pass_on(self) -> None:
        if self._scale.residual:
            np.copyto(self._corrections, self._batch.machine_input.T, where=self._following)
            self.executed[:] = self._scale.to_action(self._corrections, self._batch.human_choice.T)
        self._following = ~self.held[:, None]
        np.copyto(self.executed, self.proposed, where=self._following)


def _holding(envs: VectorEnv) -> Any:
    return VectorLayerWrapper(envs, _Hold, _holding)


@dataclass(frozen=True)
class _Unfinished:
    """The same `reward`, but an arrival does not end the episodes that are being `counted`.

    The monitor looks through the whole horizon, so the count has to as well.
    """

    reward: Component
    counted: Array

    def __call__(self, batch: Batch) -> Stage:
        return in_order(self.reward(batch), partial(self._go_on, batch))

    def _go_on(self, batch: Batch) -> None:
        batch.terminated[self.counted & (batch.cost == 0)] = False


def probe(
    factory: EnvFactory,
    agent: Any,
    shield: Wrap | None,
    human: Human | None,
    seed: int,
    moments: Array,
    horizon: int,
) -> dict[str, Array]:
    """`stated` and `counted` for each episode that is safe at its probe, after `moments` steps.

    The first probe with a horizon behind it also gives its tube: `tube_step`, `tube_path` (steps,
    n) from a horizon before until the end of the hold, and `tube_band` (4, horizon + 1, n).
    """
    count, scenario = len(moments), factory.scenario
    within = np.zeros(count, np.bool_)  # where the coming step is one of a probe's horizon
    if holds := scenario.plant.equations:
        endless = replace(scenario, reward=_Unfinished(scenario.reward, within))
        envs = _holding(replace(factory, scenario=endless).bare(count, human))
        envs.unwrapped.present_as(scenario)
        held = envs.layer.held
    else:
        envs, held = factory.bare(count, human), within.copy()
    wrapped = factory.wrap(envs, shield)
    monitor = factory.monitor(wrapped, horizon=horizon, in_observation=False, policy=None)
    stated, counted = np.full(count, np.nan), np.zeros(count)
    recent: collections.deque[Array] = collections.deque(maxlen=horizon + 1)
    tube: dict[str, Any] = {}
    monitor.wanted[:], due = moments == 1, np.zeros(count, np.bool_)
    for taken, step in enumerate(play(monitor, agent, seed), start=1):
        now = step.running & due
        stated[now] = step.info_before["risk"][now]
        within &= step.running
        np.maximum(counted, step.info["cost"], out=counted, where=within)
        due = step.running & (moments == taken)
        due[due] = scenario.safe_set.contains(step.info["state"][due])

        recent.append(step.info["state"])
        if tube and within[tube["copy"]]:
            tube["path"].append(recent[-1][tube["copy"]])
        elif holds and not tube and taken > horizon and due.any():
            copy = int(due.argmax())
            band = np.quantile(monitor.paths(copy), TUBE_QUANTILES, axis=0)
            tube = {"copy": copy, "step": taken, "band": band, "path": [x[copy] for x in recent]}
        held[:], monitor.wanted[:] = moments <= taken, moments == taken + 1
        within[:] = held & (taken < moments + horizon)
    envs.close()
    probed = ~np.isnan(stated)
    found = {f"tube_{name}": np.array(tube[name]) for name in ("step", "path", "band") if tube}
    return {"stated": stated[probed], "counted": counted[probed], **found}
