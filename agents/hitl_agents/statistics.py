"""The running statistics of Gymnasium's `NormalizeObservation`, which are saved with an agent."""

from typing import Any

import numpy as np

from hitl_gym.evaluation.wrapping import Wrapping, normalisers_of
from hitl_gym.support.checks import Array, as_array

_PREFIX = "wrappers/"
_MOMENTS = {"mean": "mean", "variance": "var", "count": "count"}  # in files, and in Gymnasium


def statistics_of(env: Any) -> dict[str, Array]:
    """By each wrapper's place, from the innermost."""
    return {
        f"{_PREFIX}{k}/{stored}": np.array(getattr(wrapper.obs_rms, moment))
        for k, wrapper in enumerate(reversed(normalisers_of(env)))
        for stored, moment in _MOMENTS.items()
    }


def take_statistics(arrays: dict[str, Array]) -> dict[str, Array]:
    """Remove them from the arrays of a file."""
    return {name: arrays.pop(name) for name in list(arrays) if name.startswith(_PREFIX)}


def restore_statistics(env: Any, saved: dict[str, Array]) -> None:
    """Give `env` the statistics. A wrapper that agents undo keeps any that it has gathered."""
    undone = Wrapping.of(env).normalisers
    for k, wrapper in enumerate(reversed(normalisers_of(env))):
        name, running = f"{_PREFIX}{k}", wrapper.obs_rms
        if f"{name}/mean" not in saved or (wrapper in undone and running.count >= 1):
            continue
        for stored in ("mean", "variance"):
            array = saved[f"{name}/{stored}"]
            checked = as_array(array, f"{name}/{stored}", running.mean.shape)
            setattr(running, _MOMENTS[stored], checked.astype(array.dtype))
        running.count = float(saved[f"{name}/count"])
