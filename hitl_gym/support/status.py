"""How far a predicted set or risk can be trusted."""

from enum import IntEnum


class Status(IntEnum):
    """How far a predicted set or risk can be trusted.

    - `OK`: the moment is like those in the logs.
    - `EXTRAPOLATING`: the time, state, past inputs or context are far from the logs, or the machine
      or the sensor is unlike theirs. The set is widened, and its confidence is not a counted one.
    - `MISFIT`: under a monitor, the person has stopped looking like the model.
    - `UNCALIBRATED`: the set comes from rollouts under a machine's policy, or a reading was lost.
    - `UNCHECKED`: the set holds only if the sensor is as good as the logs', and there is no past
      state yet by which to check that.
    """

    OK = 0
    EXTRAPOLATING = 1  # the time, state or context is far from the logs, so the set is widened
    MISFIT = 2  # the person no longer looks like the model
    UNCALIBRATED = 3  # the set comes from rollouts under a machine's policy, which no log has seen
    UNCHECKED = 4  # a noisy sensor would break the set, and no past state rules it out
