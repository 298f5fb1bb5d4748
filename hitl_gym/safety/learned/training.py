"""Fitting the critic to the steps of episodes that were run behind earlier ones."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from hitl_gym.safety.learned.critic import Commands, Critic, critic_sizes
from hitl_gym.support.checks import Array
from hitl_gym.support.network import Adam, activations

_DISCOUNT, _LAMBDA = 0.99, 0.5
_PRICE = 0.003  # of a change. A higher one drowns the violations in V, and its errors grow with it
_PULLS = np.array([1.0, 0.3], np.float32)  # of V and the task's loss, on the layers that they share
_BATCH, _RATE, _DECAY, _AVERAGED = 256, 3e-3, 0.02, 0.005
_SWEEPS, _STRETCH = 8, 48  # a sweep renews the targets, along stretches of so many steps
_RISKY, _MISTAKE = 0.3, 0.05  # a V near danger, and a Q above the fallback's that is clearly worse
_KEPT = 20_000_000  # numbers of the latest observations
_ORDINARY = 0.2  # errors of the model past this share of a step count linearly, as in a collision


class Steps(NamedTuple):
    """One row a step, in the order of each episode. An episode ends at its first violation."""

    before: Array  # (k, n), observed
    after: Array
    wanted: Array  # (k, inputs)
    executed: Array
    explored: Array  # whether the executed command was not the filter's choice, or is no longer
    violated: Array
    terminated: Array
    reward: Array
    succeeded: Array
    last: Array  # of its episode, also at the time limit


class Learner:
    """Policy iteration: each `fit` moves V toward the cost of the filters that were last run."""

    def __init__(
        self, commands: Commands, observed: int, effort: int, rng: np.random.Generator
    ) -> None:
        """Each `fit` trains on about 20 × `effort` steps."""
        self._commands, self._rng, self._stretches = commands, rng, max(effort // 20, 64)
        self._model, self._value = (Adam(s, _DECAY, rng) for s in critic_sizes(commands, observed))
        for network, logit in ((self._model, -1), (self._value, 0)):
            network.weights[-1] *= 0.1
            network.weights[-1][0, logit] = -3.0
            network.step(0.0)  # which starts the mean
        self._steps: Steps | None = None

    def fit(self, new: list[Steps]) -> Critic:
        kept = new if self._steps is None else [self._steps, *new]
        latest = slice(-(_KEPT // new[0].before.shape[1]), None)
        self._steps = steps = Steps(*(np.concatenate(c)[latest] for c in zip(*kept, strict=True)))
        scales, sizes = _scales(steps), np.abs(steps.reward)
        unit = max(sizes.mean() / (1 - _DISCOUNT), sizes.max()) or 1.0  # about the largest return
        for _ in range(_SWEEPS):
            critic, count = self._critic(scales), len(steps.last)
            # Later steps are drawn more often, since a filter more like the next one made them.
            starts = (count * (1 - self._rng.random(self._stretches) ** 2)).astype(int)
            rows = (starts - np.arange(_STRETCH)[::-1, None]) % count
            sample = Steps(*(column[rows] for column in steps))
            self._fit_value(critic, sample._replace(reward=sample.reward / unit))
            self._fit_model(critic, steps, self._rng.integers(count, size=rows.size // 2))
        critic = self._critic(scales)
        self._disown_mistakes(critic, steps)
        return critic

    def _disown_mistakes(self, critic: Critic, steps: Steps) -> None:
        """Count as exploration some steps near danger that the filter would no longer take.

        Otherwise a place where earlier filters failed looks lost, and people are kept far from it.
        """
        rows = self._rng.permutation(np.flatnonzero(~steps.explored))[: 100 * self._stretches]
        values = critic.cost_to_go(critic.standard(steps.after[rows]), steps.wanted[rows])[:, 0]
        for part in self._batches(rows[values > _RISKY][: 20 * self._stretches]):
            before, wanted = steps.before[part], steps.wanted[part]
            taken = critic.costs(critic.standard(before), wanted, steps.executed[part, None])
            least = critic.choose(before, wanted, np.zeros(len(part)))[1]
            steps.explored[part] = taken[:, 0, 0] > least + _MISTAKE

    def _critic(self, scales: Array) -> Critic:
        model, value = (tuple(map(np.copy, each.mean)) for each in (self._model, self._value))
        return Critic(self._commands, scales, model, value)

    def _fit_value(self, critic: Critic, sample: Steps) -> None:
        x = critic.standard(sample.after)
        prices = _PRICE * self._commands.change(sample.wanted, sample.executed)
        targets, known = lambda_returns(sample, critic.cost_to_go(x, sample.wanted), prices)
        inputs = np.concatenate([x, self._commands.features(sample.wanted)], axis=2)[known]
        targets = targets[known]
        for rows in self._batches(self._rng.permutation(len(inputs))):
            values = activations(self._value.weights, inputs[rows])
            pull = values[-1]
            pull[:, 0] = expit(pull[:, 0])
            self._descend(self._value, values, (pull - targets[rows]) * _PULLS)

    def _fit_model(self, critic: Critic, steps: Steps, chosen: Array) -> None:
        before, executed = steps.before[chosen], self._commands.features(steps.executed[chosen])
        inputs, violated = np.hstack([critic.standard(before), executed]), steps.violated[chosen]
        moves = ((steps.after[chosen] - before) / critic.scales[2]).astype(np.float32)
        for rows in self._batches(self._rng.permutation(len(inputs))):
            values = activations(self._model.weights, inputs[rows])
            pull = values[-1]
            pull[:, :-1] = (pull[:, :-1] - moves[rows]).clip(-_ORDINARY, _ORDINARY)
            pull[violated[rows], :-1] = 0.0  # V is asked only where there was no violation
            pull[:, -1] = expit(pull[:, -1]) - violated[rows]
            self._descend(self._model, values, pull)

    @staticmethod
    def _batches(rows: Array) -> list[Array]:
        return np.array_split(rows, max(len(rows) // _BATCH, 1))

    @staticmethod
    def _descend(network: Adam, values: list[Array], pull: Array) -> None:
        network.backpropagate(values, pull / _BATCH)
        network.step(_RATE / (1 + network.steps / 10_000), _AVERAGED)


def lambda_returns(steps: Steps, values: Array, prices: Array) -> tuple[Array, Array]:
    """Targets (length, k, 2) for V after each step of stretches, and which of them are known.

    G = 1 if the next step violates, and otherwise p + (1 − p)·γ·((1 − λ)·V' + λ·G'), with p that
    step's price. A step that explored says nothing of the filter, so the return stops before it.
    The task's loss has no price. It is less by the step's own reward, and by 1 for a success.
    """
    known = ~steps.violated & steps.terminated
    known[:-1] |= ~steps.last[:-1] & ~steps.explored[1:]
    earned = steps.reward + (steps.terminated & steps.succeeded)
    own, prices = -earned[..., None] * [0, 1], prices[..., None] * [1, 0]
    values = np.where(steps.terminated[..., None], own, values).astype(np.float32)
    targets = values.copy()
    for t in reversed(range(len(values) - 1)):
        onward = _DISCOUNT * (values[t + 1] + _LAMBDA * (targets[t + 1] - values[t + 1]))
        onward = prices[t + 1] + (1 - prices[t + 1]) * onward
        cost = own[t] + np.where(steps.violated[t + 1, :, None], 1.0, onward)
        np.copyto(targets[t], cost, where=(known[t] & ~steps.last[t])[:, None])
    return targets, known


def _scales(steps: Steps) -> Array:
    stride = 1 + len(steps.last) // 20_000
    before, after = steps.before[::stride].astype(float), steps.after[::stride]
    deviation, moves = after.std(axis=0, dtype=float), np.abs(after - before)
    usual = np.quantile(moves, 0.9, axis=0)  # which leaves out jumps, as of an angle that wraps
    step = np.where(usual > 0, usual, np.sqrt(np.mean(moves**2, axis=0)))
    deviation = np.where(deviation > 1e-9 * np.abs(after).max(axis=0), deviation, 1.0)
    return np.array([before.mean(axis=0), deviation, np.maximum(step, 1e-6 * deviation)])
