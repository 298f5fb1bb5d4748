"""The end of a task that can be completed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.circle import bound_centres, on_circle, wrap_states
from hitl_gym.plants.margin import Margin, lower_to_margin
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, in_order, inlined, kernel, stage


class _Where(SafeSet):
    """The states of which `test` is true."""

    def __init__(self, test: Callable[[Array], Any]) -> None:
        self.test = test

    def margin(self, x: Array) -> float:
        return 1.0 if self.test(x) else -1.0

    def __repr__(self) -> str:
        return f"where {getattr(self.test, '__name__', 'a function')} is true"


def as_success(success: Any, plant: Plant) -> Any:
    """A set of the plant's states, from a set or a function of the state, or what has `bind`."""
    if success is None or hasattr(success, "bind"):
        return success
    if callable(success) and not isinstance(success, SafeSet):
        x = plant.state_limits.clip(np.linspace(0.1, 0.2, plant.n_states))
        advice = "it must take one state and return True or False"
        try:
            answer = success(x.copy())
        except Exception as error:
            raise ValueError(f"success failed on {x.tolist()} ({error!r}); {advice}") from error
        if not isinstance(answer, bool | np.bool_):
            raise ValueError(f"success gave {answer!r:.60}; {advice}. Give a margin as a LevelSet")
        success = _Where(success)
    return on_circle(success, plant, "success")


def bind_success(batch: Batch, success: Any) -> Stage:
    """The stage that marks a safe step that succeeds, in the array "success", and terminates."""
    earlier = "success" in batch.named  # then either kind of success counts
    outcome = (
        batch.named["success"] if earlier else batch.memory(1, "success"),
        batch.cost,
        batch.terminated,
    )
    if hasattr(success, "bind"):
        return in_order(success.bind(batch), stage(_end, outcome))
    centres = bound_centres(success, batch.plant)
    states = (batch.state, batch.scratch(2, len(batch.state)), np.zeros(batch.size))
    wrapped = None if np.isnan(centres).all() else centres
    return stage(_arrive, Margin.of(success), wrapped, states, earlier, outcome)


@inlined
def _end(outcome: tuple[Array, Array, Array]) -> None:
    success, cost, terminated = outcome
    for i in range(len(cost)):
        done = (success[0, i] != 0.0) & (cost[i] == 0.0)
        success[0, i] = 1.0 if done else 0.0
        terminated[i] |= done


@kernel
def _arrive(
    margin: Margin,
    centres: Array | None,
    states: tuple[Array, Array, Array],
    earlier: bool,
    outcome: tuple[Array, Array, Array],
) -> None:
    (state, work, least), success = states, outcome[0]
    if centres is not None:
        wrap_states(centres, state, work[0])
        state = work[0]
    for i in range(len(least)):
        least[i] = 0.0
    lower_to_margin(margin, state.reshape((1, *state.shape)), work[1], least, len(least))
    for i in range(len(least)):
        success[0, i] = 1.0 if (least[i] >= 0.0) | (earlier & (success[0, i] != 0.0)) else 0.0
    _end(outcome)
