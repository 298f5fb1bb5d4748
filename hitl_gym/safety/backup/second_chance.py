"""Keep a promise that a backup filter has made.

Starts and actions pass a strict test. Under the backup the human can then take the plant to a state
that only passes a lenient one. The guarantee rests on the lenient test, so such a state is not
`OUTSIDE`. It stays with the backup until it passes the strict test again.
"""

from hitl_gym.safety.problem import CORRECTED, INVALID, OUTSIDE, Request
from hitl_gym.safety.search import Trials
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined


@inlined
def remember(request: Request, asked: Array) -> None:
    for i in range(len(asked)):
        asked[i] = request.status[i]


@inlined
def appeal(request: Request, asked: Array, trials: Trials) -> int:
    """Make a trial of each answer that is `OUTSIDE`, and count them. A start gets none."""
    count = 0
    for i in range(len(asked)):
        if request.status[i] == OUTSIDE and asked[i] < INVALID:
            trials.columns[count], count = i, count + 1
            for r in range(len(trials.machine)):
                trials.machine[r, i] = request.machine[r, i]
    trials.columns[len(asked)] = count
    return count


@inlined
def uphold(request: Request, asked: Array, trials: Trials) -> None:
    for k in range(trials.columns[len(asked)]):
        i = trials.columns[k]
        if trials.clearance[i] >= 0.0:
            request.status[i] = max(asked[i], CORRECTED)
