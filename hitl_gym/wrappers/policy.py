"""An agent that follows a batch's episodes, so that futures can start with what it remembers."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hitl_gym.plants.batch import Batch
from hitl_gym.support.actor import Actor, check_agent
from hitl_gym.support.checks import Array


class _EachRow:
    """A function of one observation, as an agent."""

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self._function = function

    def predict(self, observations: Array) -> Array:
        return np.array([np.ravel(self._function(row)) for row in observations])


class Policy:
    """Call `follow` after each reset and step. `observation` is any one that it might be shown."""

    def __init__(self, policy: Any, batch: Batch, observation: Array) -> None:
        plain = callable(policy) and not isinstance(policy, type) and not hasattr(policy, "predict")
        self._agent, self._batch = _EachRow(policy) if plain else policy, batch
        check_agent(self._agent, "policy, unless it is a function of the observation,")
        # The axis of a state that runs over the copies is the one that grows with them.
        self._layout, more = (self._state_after(np.tile(observation, (k, 1))) for k in (2, 3))
        self._axes, self._before, self._after = [], [], []
        for array, larger in zip(_arrays(self._layout), _arrays(more), strict=True):
            grown = np.flatnonzero(np.subtract(larger.shape, array.shape))
            if len(grown) != 1:
                raise ValueError(_UNFORKABLE)
            self._axes.append(grown[0])
            rows = np.moveaxis(array, grown[0], -1).shape[:-1]
            self._before.append(batch.memory(rows, dtype=array.dtype))
            self._after.append(batch.memory(rows, dtype=array.dtype))

    def _state_after(self, observations: Array) -> Any:
        actor = Actor(self._agent, (len(observations), self._batch.plant.n_machine))
        actor(observations)
        return actor.state

    def follow(self, observations: Array) -> None:
        if not self._axes:
            return
        for before, after in zip(self._before, self._after, strict=True):
            before[...] = after
        actor = self.actor(np.arange(self._batch.size))
        actor(observations)
        for after, array, axis in zip(self._after, _arrays(actor.state), self._axes, strict=True):
            after[...] = np.moveaxis(array, axis, -1)

    def actor(self, copies: Array) -> Actor:
        """With a row for each of `copies`, about to be shown that copy's present observation."""
        actor = Actor(self._agent, (len(copies), self._batch.plant.n_machine))
        if self._axes and not (starts := self._batch.steps[copies] == 0).all():
            arrays = (
                np.moveaxis(kept[..., copies], -1, axis)
                for kept, axis in zip(self._before, self._axes, strict=True)
            )
            actor.state, actor.episode_start = _filled(self._layout, arrays), starts
        return actor


_UNFORKABLE = (
    "the state that the policy's predict returns cannot be copied into futures; make it an array, "
    "or a tuple of arrays, with one axis that runs over the observations"
)


def _arrays(state: Any) -> Iterator[Array]:
    if isinstance(state, np.ndarray):
        yield state
    elif isinstance(state, tuple | list):
        for part in state:
            yield from _arrays(part)
    elif state is not None:
        raise ValueError(_UNFORKABLE)


def _filled(layout: Any, arrays: Iterator[Array]) -> Any:
    """`layout`, with `arrays` in place of its own."""
    if isinstance(layout, tuple | list):
        return getattr(layout, "_make", type(layout))([_filled(part, arrays) for part in layout])
    return None if layout is None else next(arrays)
