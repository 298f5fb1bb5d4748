"""The safety critic, and the command that it chooses.

With x what the machine observes, u the command that is wanted and a the one that is executed,

    Q(x, u, a) = c(x, a) + (1 − c(x, a))·V(x + f(x, a), u).

One network gives the chance c of a violation in the step and the change f of the observation. The
other gives the cost to go V, in which a violation counts 1 and each later change of a command has
a small price. Commands differ little over one step, which a network for Q itself would blur.

V and Q have a second entry, the task's loss: minus the scaled return, or 1 after a violation. It
can count against a change but never for one, since only safety is a reason to overrule a person.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from hitl_gym.support.checks import Array
from hitl_gym.support.network import activations

_SHARES = np.linspace(-1.0, 1.0, 7)  # of the way from rest to each limit, that are tried
_WIDTH = 64
_TASK = 0.2  # the weight of the task's loss, where a violation has 1
_FARTHEST = 20.0  # standard deviations, to which an observation is clipped


@dataclass(frozen=True)
class Commands:
    """What a filter may execute: a box, or if `discrete` each whole number within its ends."""

    low: Array
    high: Array
    discrete: bool

    @cached_property
    def levels(self) -> Array:
        """The values that are tried, (inputs, k)."""
        if self.discrete:
            return np.arange(self.low[0], self.high[0] + 1)[None]
        ends = zip(self.low, self.high, strict=True)
        knots = [(low, 0.0 if low < 0 < high else (low + high) / 2, high) for low, high in ends]
        return np.array([np.interp(_SHARES, (-1, 0, 1), each) for each in knots])

    @cached_property
    def _widths(self) -> Array:
        return np.where(self.high > self.low, self.high - self.low, 1.0)

    def features(self, commands: Array) -> Array:
        """Commands (..., inputs) in [-1, 1], or one-hot."""
        if self.discrete:
            return (commands == self.levels[0]).astype(np.float32)
        return (2 * (commands - self.low) / self._widths - 1).astype(np.float32)

    def change(self, wanted: Array, commands: Array) -> Array:
        """0 for no change. Any other counts ½, and up to ½ more for its share of the ranges."""
        size = (np.abs(commands - wanted) / self._widths).mean(axis=-1)
        return (size > 0) * (1.0 if self.discrete else 0.5 + 0.5 * size)


def critic_sizes(commands: Commands, observed: int) -> tuple[list[int], list[int]]:
    """The widths of the model and of the value, from input to output."""
    inputs = observed + len(commands.features(commands.low))
    return [inputs, _WIDTH, _WIDTH, observed + 1], [inputs, _WIDTH, _WIDTH, 2]


@dataclass(frozen=True)
class Critic:
    commands: Commands
    scales: Array  # (3, n): the mean and the deviation of observations, and the size of a step
    model: tuple[Array, ...]  # the layers of (x, a) -> (f, logit of c)
    value: tuple[Array, ...]  # the layers of (x, u) -> (logit of V, loss)

    def standard(self, observations: Array) -> Array:
        mean, deviation, _ = self.scales
        return ((observations - mean) / deviation).clip(-_FARTHEST, _FARTHEST).astype(np.float32)

    def cost_to_go(self, x: Array, last_wanted: Array) -> Array:
        """V (..., 2), at standard observations (..., n)."""
        inputs = np.concatenate([x, self.commands.features(last_wanted)], axis=-1)
        values = activations(self.value, inputs)[-1]
        values[..., 0] = expit(values[..., 0])
        return values

    def costs(self, x: Array, wanted: Array, tried: Array) -> Array:
        """Q (copies, k, 2) of the commands `tried` (copies, k, inputs).

        Each copy has a matrix product of its own, so its bits do not depend on the others.
        """
        x, wanted = (each[:, None].repeat(tried.shape[1], axis=1) for each in (x, wanted))
        step = activations(self.model, np.concatenate([x, self.commands.features(tried)], 2))[-1]
        x += step[..., :-1] * (self.scales[2] / self.scales[1]).astype(np.float32)
        violation = expit(step[..., -1:])
        return violation + (1 - violation) * self.cost_to_go(x, wanted)

    def choose(self, observations: Array, wanted: Array, threshold: Array) -> tuple[Array, Array]:
        """Each copy's command with the least Q + added loss + threshold × change, and the least Q.

        The inputs are searched one after another. At a `threshold` of 0 this is the fallback.
        """
        x, chosen, copies = self.standard(observations), wanted, np.arange(len(wanted))
        least = np.ones(len(wanted))
        for j, levels in enumerate(self.commands.levels):
            tried = chosen[:, None].repeat(1 + len(levels), axis=1)
            tried[:, 1:, j] = levels
            costs, losses = self.costs(x, wanted, tried).transpose(2, 0, 1)
            if j == 0:
                own = losses[:, :1]
            priced = costs + _TASK * np.maximum(losses - own, 0) * (threshold[:, None] > 0)
            priced += threshold[:, None] * self.commands.change(wanted[:, None], tried)
            chosen, least = tried[copies, priced.argmin(axis=1)], np.fmin(least, costs.min(axis=1))
        return chosen, least
