"""Keep a promise that a backup filter has made.

Starts and actions pass a strict test. Under the backup the human can then take the plant to a state
that only passes a lenient one. The guarantee rests on the lenient test, so such a state is not
`OUTSIDE`. It stays with the backup until it passes the strict test again.
"""

from hitl_gym.safety.problem import CORRECTED, INVALID, OUTSIDE, FilterBuffers
from hitl_gym.safety.search import Candidates
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import inlined


@inlined
def remember(buffers: FilterBuffers, asked: Array) -> None:
    for i in range(len(asked)):
        asked[i] = buffers.status[i]


@inlined
def appeal(buffers: FilterBuffers, asked: Array, candidates: Candidates) -> int:
    """Make a trial of each answer that is `OUTSIDE`, and count them. A start gets none."""
    count = 0
    for i in range(len(asked)):
        if buffers.status[i] == OUTSIDE and asked[i] < INVALID:
            candidates.columns[count], count = i, count + 1
            for r in range(len(candidates.machine)):
                candidates.machine[r, i] = buffers.machine[r, i]
    candidates.columns[len(asked)] = count
    return count


@inlined
def uphold(buffers: FilterBuffers, asked: Array, candidates: Candidates) -> None:
    for k in range(candidates.columns[len(asked)]):
        i = candidates.columns[k]
        if candidates.clearance[i] >= 0.0:
            buffers.status[i] = max(asked[i], CORRECTED)
