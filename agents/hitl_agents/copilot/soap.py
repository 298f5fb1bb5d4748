"""SOAP (arXiv:2409.11321): Adam in the eigenvectors of each layer's gradient covariances."""

from typing import Any

import torch

_MOMENTUM, _KEPT = 0.9, 0.99  # of the gradient's mean, and of its squares and covariances
_REFRESH, _WARMING = 40, 20  # steps between two updates of the eigenvectors, and at the start
_WIDEST = 512  # a longer axis is left unturned, since its eigenvectors would cost too much


class Soap:
    """For one layer, whose gradient G has the bias's as a last column."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        self._weight, self._bias, self._steps = weight, bias, 0
        shape = (len(weight), weight.shape[1] + 1)
        self._momentum, self._power = torch.zeros(2, *shape)
        self._bases = {axis: torch.eye(n) for axis, n in enumerate(shape) if n <= _WIDEST}
        self._covariances = {axis: 0 * basis for axis, basis in self._bases.items()}  # GGᵀ, GᵀG

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Follow the layer's gradient, and clear it."""
        parts: Any = [self._weight.grad, self._bias.grad]
        gradient = torch.column_stack(parts)
        self._weight.grad = self._bias.grad = None
        for axis, covariance in self._covariances.items():
            side = gradient.transpose(0, axis)
            covariance.addmm_(side, side.T, beta=_KEPT)
        if self._steps % _REFRESH == 0 or self._steps < _WARMING:
            self._refresh()
        self._steps += 1
        turned = _turned(gradient, self._bases)
        self._momentum.lerp_(turned, 1 - _MOMENTUM)
        self._power.lerp_(turned.square(), max(1 - _KEPT, 1 / self._steps))
        back = {axis: basis.T for axis, basis in self._bases.items()}
        change = _turned(self._momentum / (self._power.sqrt() + 1e-8), back)
        rate *= min(self._steps / _WARMING, 1.0)
        self._weight.sub_(change[:, :-1], alpha=rate)
        self._bias.sub_(change[:, -1], alpha=rate)

    def _refresh(self) -> None:
        """Move to the latest eigenvectors, and take the moments along."""
        new = {k: torch.linalg.eigh(c.double())[1].float() for k, c in self._covariances.items()}
        turns = {axis: (new[axis].T @ basis).T for axis, basis in self._bases.items()}
        self._momentum, self._bases = _turned(self._momentum, turns), new
        self._power = _turned(self._power, {axis: turn.square() for axis, turn in turns.items()})


def _turned(matrix: torch.Tensor, bases: dict[int, torch.Tensor]) -> torch.Tensor:
    matrix = bases[0].T @ matrix if 0 in bases else matrix
    return matrix @ bases[1] if 1 in bases else matrix
