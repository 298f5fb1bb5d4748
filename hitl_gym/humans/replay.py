"""A human who repeats logged inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.humans.base import Human, InputChannel
from hitl_gym.humans.disturbances import TRIAL_SLOT, LoggedDisturbance
from hitl_gym.humans.recordings import Recordings, begun_in
from hitl_gym.logs.trials import Logs
from hitl_gym.support.checks import Array, as_array, as_choice, frozen
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage, kernel, stage
from hitl_gym.support.noise import uniform

_ENDINGS = ("zero", "held", "repeat")
_ZERO, _HELD, _REPEAT = range(len(_ENDINGS))


class ReplayHuman(Immutable, Human):
    """Plays one recording an episode, from its first step, whatever the state does.

    `logs` is a `Logs`, one recording (steps, inputs), or a list of recordings. Of logs, an episode
    that starts exactly where a trial did plays that trial, so with an idle machine it retraces it.
    Any other episode draws a recording at random. `trial` keeps one trial alone. `afterwards`, once
    the recording has run out, the input is "zero" or "held", or the recording is to "repeat".
    """

    def __init__(
        self,
        logs: Logs | ArrayLike | Sequence[ArrayLike],
        trial: Any = None,
        afterwards: str = "zero",
    ) -> None:
        self.afterwards = as_choice(afterwards, "afterwards", _ENDINGS)
        if isinstance(logs, Logs):
            logs = logs if trial is None else _only(logs, trial)
            inputs, bounds = as_array(logs.inputs, "the logs' inputs"), logs.bounds
            self.disturbance = LoggedDisturbance.of(logs)
            self.n_states, self.dt = logs.plant.n_states, logs.plant.dt
            self.names = (logs.plant.states, logs.plant.inputs)
            self.starts = frozen(logs.states[bounds[:-1]])
        elif trial is not None:
            raise ValueError("trial picks from a Logs; read the file with read_logs first")
        else:
            inputs, bounds = _end_to_end(logs)
        if len(inputs) == 0:
            raise ValueError("there is no input to replay; give at least one step")
        self._inputs, self.n_inputs = inputs, inputs.shape[1]
        origins = np.zeros((len(bounds) - 1, 0)) if self.starts is None else self.starts
        self._recordings = Recordings.of(bounds, origins)

    def bind(self, seat: InputChannel) -> Stage:
        batch = seat.batch
        recordings = (self._inputs, self._recordings, _ENDINGS.index(self.afterwards))
        beside_others = self.disturbance or (batch.context and self.starts is not None)
        slot = TRIAL_SLOT if beside_others else batch.noise_slots(1, leap=0.0)
        clock = (batch.steps, batch.keys, slot)
        playing = batch.memory(1, dtype=np.int64)
        return stage(_replay, recordings, clock, batch.state, playing, seat.out)


def _only(logs: Logs, trial: Any) -> Logs:
    chosen = logs.trials.astype(str) == str(trial)
    if not chosen.any():
        raise ValueError(f"the logs have no trial {trial!r}; the first is {logs.trials[0]}")
    return logs.select(chosen)


def _end_to_end(recordings: Any) -> tuple[Array, Array]:
    """The rows of all recordings, and where each begins and the last one ends."""
    if isinstance(recordings, str) or not np.iterable(recordings) or hasattr(recordings, "columns"):
        raise ValueError("ReplayHuman takes arrays or a Logs; read a file or table with read_logs")
    items = list(recordings)
    several = len(items) > 0 and np.ndim(items[0]) == 2
    arrays = [as_array(one, "a recording") for one in (items if several else [items])]
    arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
    if any(a.ndim != 2 or not len(a) or a.shape[1] != arrays[0].shape[1] for a in arrays):
        raise ValueError("each recording must be (steps, inputs), with the same inputs and a step")
    return np.concatenate(arrays), np.cumsum([0, *map(len, arrays)])


@kernel
def _replay(
    recordings: tuple[Array, Recordings, int],
    clock: tuple[Array, Array, int],
    state: Array,
    playing: Array,
    out: Array,
) -> None:
    inputs, logged, ending = recordings
    spans = logged.spans
    steps, keys, slot = clock
    for i in range(len(steps)):
        if steps[i] == 0:
            first, count = begun_in(logged, state, i)
            first, count = (first, count) if count else (0, len(spans))
            playing[0, i] = first + int(uniform(keys[i], slot) * count)
        begin, length = spans[playing[0, i], 0], spans[playing[0, i], 1]
        row = begin + (steps[i] % length if ending == _REPEAT else min(steps[i], length - 1))
        for r in range(len(out)):
            out[r, i] = 0.0 if ending == _ZERO and steps[i] >= length else inputs[row, r]
