"""A human, an agent and disturbances who work together, and the search that improves them.

Each input is a saturated sum of feedback on the state, a sine wave and a switching sequence, so
that it can hold a limit, stay between the limits, push in time with a spring or change its mind.
The human and the disturbances also see the machine's last input, or its present one if it is first.
"""

from collections.abc import Callable

import numpy as np

KNOTS = 8  # of the switching sequence, which lie closer together early on
_WAVE = 3  # its height, pace and phase


class Players:
    """`genes` (episodes, inputs, size) has the laws of all inputs, as standard normal numbers."""

    def __init__(self, genes: np.ndarray, n: int, steps: int) -> None:
        self._feedback = genes[..., :n]
        sharpness, self._answer, height, pace, phase = np.moveaxis(genes[..., n:-KNOTS], -1, 0)
        self._sharpness = np.exp(2.5 + 1.5 * sharpness)
        t = np.arange(steps)[:, None, None]
        knots = (KNOTS * np.sqrt(t.ravel() / steps)).astype(int)
        self._plan = 0.7 * np.moveaxis(genes[..., -KNOTS:][..., knots], -1, 0)
        self._plan += 0.5 * height * np.sin(0.25 * np.exp(pace) * t + 2 * phase)

    @staticmethod
    def size(n: int) -> int:
        return n + 2 + _WAVE + KNOTS

    def shares(self, step: int, x: np.ndarray, machine: np.ndarray) -> np.ndarray:
        """Each input from 0 to 1 of its range. `x` and the first `machine` input are within ±1."""
        urge = 1.5 * np.einsum("eis,es->ei", self._feedback, x) + self._plan[step]
        urge += 0.3 * self._answer * machine[:, None]
        return np.clip(0.5 + self._sharpness * urge, 0.0, 1.0)


def cross_entropy(
    score: Callable[[np.ndarray], np.ndarray],
    shape: tuple[int, int, int],
    rounds: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The best genes (groups, size) of separate searches, for `shape` (groups, members, size).

    `score` maps genes of that shape to (groups, members), and is maximised.
    """
    groups, members, size = shape
    mean, spread = np.zeros((groups, 1, size)), np.ones((groups, 1, size))
    best = rng.normal(size=(groups, size))
    for _ in range(rounds):
        genes = mean + spread * rng.normal(size=shape)
        genes[:, 0] = best
        order = np.argsort(-score(genes), axis=1)[:, : max(members // 4, 2), None]
        elite = np.take_along_axis(genes, order, axis=1)
        best, mean = elite[:, 0], elite.mean(axis=1, keepdims=True)
        spread = 0.4 * spread + 0.6 * elite.std(axis=1, keepdims=True)
    return best
