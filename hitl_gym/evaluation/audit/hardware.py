"""How much error of gain, error of the sensors and delay a filter survives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hitl_gym.envs.hardware import Hardware
from hitl_gym.envs.scenario import Scenario
from hitl_gym.evaluation.audit.humans import Extremes
from hitl_gym.support.limits import MAX_DELAY

_MULTIPLES = (0, 0.5, 1, 1.25, 1.5, 2, 3, 5)  # of a stated error
# Where none is stated: errors of gain, and of the sensors as shares of each state's safe range.
_GAIN_ERRORS = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_SHARES = (0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05)
_MORE_STEPS = (0, 1, 2, 3, 5, 10)


@dataclass(frozen=True)
class Tolerance:
    """Of the amounts that were tried in turn: the last that was survived, and the one that was not.

    `reported` is the first at which the filter answered `MISMATCH` in some episode, and so ignored
    the commands from then on. Any may be None. A `state_error` has a number for each state.
    """

    stated: Any
    survived: Any
    failed: Any
    reported: Any = None


class Verdict(NamedTuple):
    broken: bool
    reported: bool


def tolerances(scenario: Scenario, trial: Callable[[Hardware], Verdict]) -> dict[str, Tolerance]:
    """Each kind of error grows by itself, while the others jump between their stated bounds."""
    plant, delay = scenario.plant, scenario.plant.delay
    measured = [plant.states.index(name) for name in plant.measured]
    stated = Hardware(Extremes(0.0, plant.state_error[measured]), Extremes(1.0, plant.gain_error))
    verdicts: dict[Hardware, Verdict] = {}

    def tried(given: Any, amounts: Sequence[Any], vary: Callable[[Any], Hardware]) -> Tolerance:
        survived = reported = None
        for amount in amounts:
            if (hardware := stated if amount == given else vary(amount)) not in verdicts:
                verdicts[hardware] = trial(hardware)
            if reported is None and verdicts[hardware].reported:
                reported = amount
            if verdicts[hardware].broken:
                return Tolerance(given, survived, amount, reported)
            survived = amount
        return Tolerance(given, survived, None, reported)

    gains = [k * plant.gain_error for k in _MULTIPLES] if plant.gain_error else _GAIN_ERRORS
    errors = np.outer(_MULTIPLES, plant.state_error)
    if not errors.any():
        ranges = 2 * scenario.safe_set.bounding_box().half_widths
        ranges = np.where(np.isfinite(ranges), ranges, 2 * plant.state_range.half_widths)
        errors = np.outer(_SHARES, np.where(np.isfinite(ranges) & ~plant.unmeasured, ranges, 0.0))
    longer = [delay + more for more in _MORE_STEPS if delay + more <= MAX_DELAY]
    shorter = list(dict.fromkeys(max(delay - fewer, 0) for fewer in _MORE_STEPS))
    found = {
        "gain_error": tried(
            plant.gain_error,
            [error for error in gains if error <= 1],
            lambda error: replace(stated, gain=Extremes(1.0, error)),
        ),
        "state_error": tried(
            tuple(plant.state_error.tolist()),
            list(map(tuple, errors.tolist())),
            lambda error: replace(stated, sensor=Extremes(0.0, np.array(error)[measured])),
        ),
    }
    for name, delays in {"delay": longer, **({"shorter delay": shorter} if delay else {})}.items():
        found[name] = tried(delay, delays, lambda steps: replace(stated, delay=steps))
    return found


def as_cells(found: Mapping[str, Tolerance]) -> list[list[str]]:
    """The rows of a Markdown table."""

    def shown(amount: Any, otherwise: str = "") -> str:
        return (
            otherwise if amount is None else ", ".join(f"{each:.3g}" for each in np.ravel(amount))
        )

    return [["hardware", "stated", "survived", "broken at", "reported at"], ["---"] * 5] + [
        [
            name,
            shown(row.stated),
            shown(row.survived, "nothing"),
            shown(row.failed, "none tried"),
            shown(row.reported, "none tried"),
        ]
        for name, row in found.items()
    ]
