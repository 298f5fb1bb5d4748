"""Fitting the network to episodes, by truncated backpropagation through time."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch.nn import functional

from hitl_agents.copilot.network import LAYERS, Weights
from hitl_agents.copilot.soap import Soap
from hitl_gym.support.checks import Array

_SEQUENCES, _LENGTH = 48, 24  # of a batch
_SWITCH = 0.02  # the chance after each batch that a sequence jumps into another episode
_SMALL_ERROR = 0.05  # of a half-range, beyond which the loss is linear
_GROSS = 0.5  # the weight of the squared error, since a rare wrong plan matters more than a wobble
_GUESSING = 0.3  # the weight of the guess's own error, or a doubt near 0 would stop it learning


class Imitation:
    """Trains `weights` in place on the latest `capacity` steps.

    An episode's rows hold the features, the m commands that were asked and the m intended. Each
    sequence of a batch follows an episode, and carries its memory from batch to batch. Some keep
    that memory as they jump to another episode, which teaches the network to drop a belief that
    the commands no longer bear out, as when a person changes their mind.
    """

    def __init__(self, weights: Weights, capacity: int, rng: np.random.Generator) -> None:
        self._tensors = {k: torch.from_numpy(v).requires_grad_() for k, v in weights.items()}
        self._optimisers = [
            Soap(self._tensors[f"{name}/weight"], self._tensors[f"{name}/bias"]) for name in LAYERS
        ]
        self._width, self._features = weights["commands/weight"].shape
        self._capacity, self._rng = capacity, rng
        self._episodes: deque[Array] = deque()
        self._ahead = [np.zeros(0)] * _SEQUENCES  # what each sequence has yet to see
        self._memory = torch.zeros(2, 1, _SEQUENCES, self._width)

    def train(self, episodes: list[Array], passes: float, rate: float) -> float:
        """Add episodes, and learn from `passes` times their steps. Gives the mean loss."""
        self._episodes.extend(episodes)
        held = sum(map(len, self._episodes))
        while held > self._capacity and len(self._episodes) > len(episodes):
            held -= len(self._episodes.popleft())
        batches = passes * sum(map(len, episodes)) / (_SEQUENCES * _LENGTH)
        with _one_thread(), torch.enable_grad():
            return float(np.mean([self._descend(rate) for _ in range(int(batches) + 1)]))

    def _descend(self, rate: float) -> float:
        rows, counted = self._next_batch()
        asked, intended = rows[..., self._features :].chunk(2, -1)
        estimates = self.estimates(rows[..., : self._features], asked)
        # A command is clipped, so to overshoot one that is at its limit is no error.
        counted = counted * ((intended.abs() != 1) | (estimates * intended < 1))
        wanted = intended.expand_as(estimates)
        errors = functional.smooth_l1_loss(estimates, wanted, reduction="none", beta=_SMALL_ERROR)
        errors = errors + _GROSS * errors.square()
        of_estimate, of_guess = (errors * counted).flatten(1).mean(1)
        loss = of_estimate + _GUESSING * of_guess
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._tensors.values(), 0.5)
        for optimiser in self._optimisers:
            optimiser.step(rate)
        return loss.item()

    def _next_batch(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Rows (length, sequences, columns), and 1 for those that lie within an episode."""
        rows = np.zeros((_LENGTH, _SEQUENCES, self._episodes[0].shape[1]), np.float32)
        counted = np.zeros((_LENGTH, _SEQUENCES, 1), np.float32)
        for k, (draw, which, where) in enumerate(self._rng.random((_SEQUENCES, 3)).tolist()):
            ahead = self._ahead[k]
            if draw < _SWITCH or not len(ahead):
                ahead = self._episodes[int(which * len(self._episodes))]
                if draw < _SWITCH:
                    ahead = ahead[int(where * len(ahead)) :]
                else:
                    self._memory[:, :, k] = 0.0
            taken, self._ahead[k] = ahead[:_LENGTH], ahead[_LENGTH:]
            rows[: len(taken), k], counted[: len(taken), k] = taken, 1.0
        return torch.from_numpy(rows), torch.from_numpy(counted)

    def estimates(self, features: torch.Tensor, asked: torch.Tensor) -> torch.Tensor:
        """`network.step` along each sequence, and then the guesses: (2, length, sequences, m)."""
        tensors = self._tensors

        def layer(name: str, rows: torch.Tensor) -> torch.Tensor:
            return functional.linear(rows, tensors[f"{name}/weight"], tensors[f"{name}/bias"])

        encoded, bias = layer("encoder", features).relu(), tensors["memory/bias"]
        gates = [part.contiguous() for part in tensors["memory/weight"].chunk(2, 1)]
        outputs, *memory = torch.lstm(
            layer("plans", encoded) * layer("commands", features),
            tuple(self._memory),
            [*gates, bias, torch.zeros_like(bias)],
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=True,
            bidirectional=False,
            batch_first=False,
        )
        self._memory = torch.stack(memory).detach()
        hidden = layer("second", layer("first", torch.cat([encoded, outputs], -1)).relu()).relu()
        guess, doubt = layer("last", hidden).chunk(2, -1)
        return torch.stack([asked + doubt.sigmoid() * (guess - asked), guess])


@contextmanager
def _one_thread() -> Iterator[None]:
    """Which is fastest for a small network, and gives the same weights on any number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
