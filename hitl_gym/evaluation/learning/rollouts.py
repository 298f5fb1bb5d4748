"""Episodes behind a filter, each up to its first violation: to learn from, or to count."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hitl_gym.evaluation.episodes import Step, play
from hitl_gym.evaluation.metrics import input_asked
from hitl_gym.safety.learned.critic import Commands
from hitl_gym.safety.learned.filter import Count, LearnedCertificate
from hitl_gym.safety.learned.training import Steps
from hitl_gym.safety.problem import CORRECTED, FilterBuffers
from hitl_gym.support.checks import Array
from hitl_gym.wrappers.learned_filter import state_columns

_RANDOM, _RANDOM_AT_FIRST = 0.04, 0.2  # the chance of a random command, at each step
_LAPSE, _LAPSE_STEPS = 0.01, 10  # the chance that the filter lapses, and for how long on average
_STRAGGLERS = 0.1  # the share of a batch that learning does not wait for


class Explorer(LearnedCertificate):
    """Stands in for the certificate while it is learned, and keeps each copy's last request.

    Every other copy now and then takes a random command, so that the model meets each one, or goes
    unfiltered for a while, so that the critic meets the states that the filter keeps it from.
    """

    def __init__(self, blank: LearnedCertificate, commands: Commands, envs: Any, rng: Any) -> None:
        vars(self).update(vars(blank))
        size, self._commands, self._rng = envs.num_envs, commands, rng
        self.seen = envs.simulation.observations[:, state_columns(envs)]
        self.wanted, self.executed = np.zeros((2, size, len(commands.low)))
        self.explored, self._lapsed = np.zeros((2, size), np.bool_)

    def answer(self, buffers: FilterBuffers, observations: Array, copies: Array) -> None:
        wanted, levels, rng = buffers.machine.T[copies], self._commands.levels, self._rng
        if self.critic is not None:
            super().answer(buffers, observations, copies)
        chosen, draws = buffers.machine.T[copies], rng.random((2, len(copies)))
        draws[:, copies % 2 == 0] = 1.0
        lapsed = draws[0] < np.where(self._lapsed[copies], 1 - 1 / _LAPSE_STEPS, _LAPSE)
        executed = np.where(lapsed[:, None], wanted, chosen)
        random = draws[1] < (_RANDOM_AT_FIRST if self.critic is None else _RANDOM)
        picks = rng.integers(levels.shape[1], size=(random.sum(), len(levels)))
        executed[random] = levels[np.arange(len(levels)), picks]
        self.seen[copies], self._lapsed[copies] = observations, lapsed
        self.wanted[copies], self.executed[copies] = wanted, executed
        self.explored[copies] = (executed != chosen).any(axis=1)
        buffers.machine.T[copies], buffers.status[copies] = executed, CORRECTED


def explore(envs: Any, agent: Any, seed: int, episodes: int) -> Steps:
    """The steps of one batch behind an `Explorer`."""
    explorer, simulation, rows, owners = envs.certificate, envs.unwrapped.simulation, [], []
    columns = state_columns(envs.unwrapped)
    for step in _until_violation(envs, agent, seed, episodes):
        live = np.flatnonzero(step.running)
        violated, terminated = step.info["cost"][live] > 0, simulation.batch.terminated[live]
        last = violated | terminated | simulation.truncated[live]
        last |= np.count_nonzero(~last) < _STRAGGLERS * episodes
        seen = explorer.seen[live], simulation.observations[live][:, columns]
        commands = explorer.wanted[live], explorer.executed[live], explorer.explored[live]
        earned = step.reward[live], step.info.get("success", np.zeros_like(step.running))[live]
        rows.append(Steps(*seen, *commands, violated, terminated, *earned, last))
        owners.append(live)
        if last.all():
            break
    order = np.argsort(np.concatenate(owners), kind="stable")
    steps = Steps(*(np.concatenate(column)[order] for column in zip(*rows, strict=True)))
    if not np.isfinite([steps.before, steps.after]).all():
        raise ValueError("an observation holds NaN, from which no filter can be learned; mend that")
    if not np.isfinite(steps.reward).all():
        raise ValueError("a reward is not finite, so no filter can be learned; mend that")
    return steps


def count(envs: Any, agent: Any, seed: int, episodes: int) -> Count:
    """One batch behind the filter as users will run it, with every episode played to its end."""
    scale, choices = envs.unwrapped.action_scale, envs.unwrapped.plant.choices
    violations = steps = changes = 0
    for step in _until_violation(envs, agent, seed, episodes):
        info, live = step.info, step.running
        asked = input_asked(scale, choices, step.action, info["human_input"])
        changed = ~np.isclose(asked, info["machine_input"]).all(axis=1)
        violations += int(np.count_nonzero(live & (info["cost"] > 0)))
        steps += int(np.count_nonzero(live))
        changes += int(np.count_nonzero(live & changed & info["intervened"]))
    return Count(episodes, violations, steps, changes)


def _until_violation(envs: Any, agent: Any, seed: int, episodes: int) -> Iterator[Step]:
    """`play` in the first so many copies, of which each rests from its first violation on."""
    resting = envs.unwrapped.simulation.resting
    resting[:] = False
    for step in play(envs, agent, seed):
        step.running[episodes:] = False
        yield step
        step.running[step.info["cost"] > 0] = False
        resting[:] = ~step.running
