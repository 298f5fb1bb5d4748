"""Make sure that the wrappers between a layer and the simulation hide nothing from the layer.

A filter promises nothing if its action is changed afterwards, and a monitor that misses steps
follows a history that never happened.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, kernel, stage

_CHANGING = (gymnasium.ActionWrapper, gymnasium.vector.VectorActionWrapper)
# These change nothing that an agent sees or does, and the time limit is kept apart.
_INERT = (
    gymnasium.wrappers.TimeLimit,
    gymnasium.wrappers.OrderEnforcing,
    gymnasium.wrappers.PassiveEnvChecker,
    gymnasium.wrappers.RecordEpisodeStatistics,
    gymnasium.wrappers.vector.RecordEpisodeStatistics,
)


def wrappers_of(env: Any) -> Iterator[Any]:
    """The wrappers of a single or vector environment, outermost first."""
    while env is not env.unwrapped:
        yield env
        env = env.env


def rebuildable(env: Any, who: str, remedy: str) -> list[Any]:
    """hitl-gym's wrappers of `env`, innermost first. Any other that could matter is refused."""
    found = []
    for wrapper in wrappers_of(env):
        if "rewrap" in vars(wrapper):
            found.append(wrapper)
        elif not isinstance(wrapper, _INERT):
            raise ValueError(f"{who} cannot rebuild {type(wrapper).__name__}{remedy}")
    return found[::-1]


def watch_inner(env: Any, name: str, executed: Array | None) -> Stage | None:
    """A stage for after each step, which raises unless that was one step, with `executed` if given.

    None if `env` has no wrapper that could do otherwise. One that is sure to is refused here.
    """
    simulation, suspects = env.unwrapped.simulation, []
    taken = simulation.actions
    for wrapper in wrappers_of(env):
        layer, kind = getattr(wrapper, "layer", None), type(wrapper)
        if not hasattr(wrapper, "rewrap"):
            if fault := _fault_of(wrapper, executed is not None):
                raise ValueError(f"{kind.__name__} {fault}; put it outside {name}")
            if kind.__module__ != "gymnasium.wrappers.common":
                suspects.append(kind.__name__)
        elif layer is not None and layer.before is not None:
            taken = layer.proposed  # another filter, which answers for the rest of the way
            break
    if not suspects:
        return None
    steps, given = simulation.batch.steps, np.zeros((0, 0), np.float32)
    test = stage(
        _was_overruled, given if executed is None else executed, taken, steps.copy(), steps
    )
    fault = f"{' or '.join(suspects)} changed or repeated an action that {name} had passed on"
    return partial(_refuse_if, test, f"{fault}; put that wrapper outside {name}")


def _fault_of(wrapper: Any, filtered: bool) -> str | None:
    if filtered and isinstance(wrapper, _CHANGING):
        return "would change actions after they were filtered"
    if isinstance(wrapper, gymnasium.wrappers.vector.DictInfoToList):
        return "leaves no dictionary to add to"
    if wrapper.metadata.get("autoreset_mode") is AutoresetMode.SAME_STEP:
        return "would hide the last step of each episode, with SAME_STEP autoreset"
    return None


def _refuse_if(test: Stage, message: str) -> None:
    if test():
        raise ValueError(message)


@kernel
def _was_overruled(executed: Array, taken: Array, seen: Array, steps: Array) -> bool:
    """`seen` keeps the last call's `steps`. Copies that have just been reset took no action."""
    found = False
    for i in range(len(steps)):
        if steps[i] > 0:
            found |= steps[i] > seen[i] + 1
            for r in range(executed.shape[1]):
                found |= taken[i, r] != executed[i, r]
        seen[i] = steps[i]
    return found
