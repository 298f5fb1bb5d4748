"""An invariant polytope of any dimension, from a search for the feedback that holds the most."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from hitl_gym.geometry.halfspaces import Faces
from hitl_gym.safety.closed_loop import INFEASIBLE, ClosedLoop
from hitl_gym.safety.constants import Constants
from hitl_gym.safety.linear_system import LinearSystem
from hitl_gym.support.checks import Array
from hitl_gym.support.progress import progress_bar

_TRIALS = 600
_RESTARTS = 8  # of a search that has found no set yet, but is getting nearer
_WORTH_AIMING = 0.05  # of the radius


def feedback_invariant_set(
    system: LinearSystem, may_aim: bool
) -> tuple[LinearSystem, Faces] | None:
    """An invariant set of `system`, or of `system.aimed()` if allowed and larger; and whose it is.

    None if no set is found.
    """
    found = [(_search(system), 0.0)]
    if may_aim and system.unseen.size:
        found.append((_search(system.aimed()), _WORTH_AIMING))
    ranked = [(best[0] - handicap, *best[1:]) for best, handicap in found if best is not None]
    for _, loop, law in sorted(ranked, key=lambda entry: -entry[0]):
        if (faces := loop.invariant_set(*law)) is not None:
            return loop.system, faces
    return None


def _search(system: LinearSystem) -> tuple[float, ClosedLoop, tuple[Array, Array]] | None:
    """The best score that is found, starting from LQR gains, and its gain and shares."""
    rest, constants = _deepest_equilibrium(system), Constants.of(system)
    if rest is None or constants is None:
        return None
    loop = ClosedLoop(system, constants, *rest)
    n, m, seen = constants.moving.shape[1], system.machine.shape[1], system.seen.shape[1]

    def law(point: Array) -> tuple[Array, Array]:
        return point[: m * n].reshape(m, n), point[m * n :]

    def loss(point: Array) -> float:
        return -loop.score(*law(point))

    starts = [
        np.append(gain, np.full(seen, share))
        for gain in _lqr_gains(system, constants.moving)
        for share in ((0.0, 1.0) if seen else (0.0,))
    ]
    best = min(starts, key=loss)
    # With more unknowns, the trials would hardly get past the first simplex.
    for _ in range(_RESTARTS if n and len(best) <= _TRIALS // 4 else 0):
        gain = np.abs(law(best)[0])
        moves = np.append(0.3 * gain + 0.05 * gain.mean() + 1e-3, np.full(seen, -0.1))
        before, best = loss(best), _improved(best, moves, loss)
        if not -INFEASIBLE <= loss(best) < before - 1e-3:
            break
    score = -loss(best)
    return (score, loop, law(best)) if score > INFEASIBLE else None


def _improved(start: Array, moves: Array, loss: Callable[[Array], float]) -> Array:
    """A point of lower loss, by Nelder and Mead's method, which first tries each of `moves`."""
    from scipy.optimize import minimize

    simplex = start + np.vstack([np.zeros(len(start)), np.diag(moves)])
    options = {"maxfev": _TRIALS, "xatol": np.inf, "fatol": 1e-3, "adaptive": True}
    with progress_bar(None, "searching for the filter's set") as bar:
        return minimize(
            loss,
            start,
            method="Nelder-Mead",
            callback=lambda _: bar.update(),
            options=options | {"initial_simplex": simplex},
        ).x


def _lqr_gains(system: LinearSystem, axes: Array) -> Iterator[Array]:
    """No gain, then gains from timid to bold that weigh all `axes` alike, or mostly the faces."""
    from scipy.linalg import solve_discrete_are

    A, B, H = axes.T @ system.A @ axes, axes.T @ system.machine, system.safe[0] @ axes
    yield np.zeros(B.T.shape)
    faces = H.T @ H / 2 + 1e-3 * np.eye(len(A))
    weights = [np.eye(len(A))] + [faces] * (not np.allclose(faces, np.eye(len(A)), atol=0.01))
    for Q, effort in itertools.product(weights, np.logspace(-3, 4, 11)):
        R = effort * np.eye(B.shape[1])
        with contextlib.suppress(np.linalg.LinAlgError, ValueError):
            P = solve_discrete_are(A, B, Q, R)
            yield np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)


def _deepest_equilibrium(system: LinearSystem) -> tuple[Array, Array] | None:
    """The (z*, v*) that is furthest from the faces of the safe set and the machine's limits."""
    from scipy.linalg import block_diag
    from scipy.optimize import linprog

    (n, m), (H, h) = system.machine.shape, system.safe
    rows = block_diag(H, np.vstack([np.eye(m), -np.eye(m)]))
    offsets = np.concatenate([h, system.high, -system.low])
    still = np.hstack([np.eye(n) - system.A, -system.machine])
    # Each face has its own depth as well as the least one, or a narrow pair would leave ties.
    count = len(rows)
    depths = np.hstack([np.ones((count, 1)), np.eye(count)])
    result = linprog(
        np.concatenate([np.zeros(n + m), [-100.0 * count], -np.ones(count)]),
        np.hstack([rows, depths]),
        offsets,
        np.pad(still, ((0, 0), (0, count + 1))),
        system.offset,
        bounds=[*[(None, None)] * (n + m), (0, 1), *[(0, 0.1)] * count],
    )
    return (result.x[:n], result.x[n : n + m]) if result.success else None
