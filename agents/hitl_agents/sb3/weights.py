"""Weights and Adam's moments as plain arrays, under names that owe nothing to torch or SB3."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from hitl_gym.support.checks import Array, as_array

_MOMENTS = {"adam_steps": "step", "adam_mean": "exp_avg", "adam_square": "exp_avg_sq"}


def layers_named(networks: Mapping[str, Iterable[Any]]) -> dict[str, torch.Tensor]:
    """`network/k/weight` (outputs, inputs) and `network/k/bias` of each linear layer in turn."""
    return {
        f"{name}/{k}/{part}": getattr(layer, part)
        for name, modules in networks.items()
        for k, layer in enumerate(m for m in modules if isinstance(m, torch.nn.Linear))
        for part in ("weight", "bias")
    }


def weight_arrays(tensors: Mapping[str, torch.Tensor], optimisers: list[Any]) -> dict[str, Array]:
    """Each tensor, and the moments of those that have been trained."""
    states = {tensor: state for one in optimisers for tensor, state in one.state.items()}
    saved = dict(tensors)
    for name, tensor in tensors.items():
        if state := states.get(tensor):
            saved |= {f"{name}/{ours}": state[theirs] for ours, theirs in _MOMENTS.items()}
    return {name: tensor.detach().numpy().copy() for name, tensor in saved.items()}


def restore_weights(
    tensors: Mapping[str, torch.Tensor], optimisers: list[Any], arrays: Mapping[str, Array]
) -> None:
    def read(name: str, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.tensor(as_array(arrays[name], name, shape), dtype=torch.float32)

    owners = {t: one for one in optimisers for group in one.param_groups for t in group["params"]}
    for optimiser in optimisers:
        optimiser.state.clear()
    for name, tensor in tensors.items():
        tensor.detach().copy_(read(name, shape := tuple(tensor.shape)))
        if f"{name}/adam_steps" in arrays:
            owners[tensor].state[tensor] = {
                theirs: read(f"{name}/{ours}", () if ours == "adam_steps" else shape)
                for ours, theirs in _MOMENTS.items()
            }
