"""What a linear feedback keeps safe within the machine's limits, and the search for the best."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from hitl_gym.geometry.halfspaces import Faces, implies, redundant, stacked
from hitl_gym.safety.polytope.system import MARGIN, ConservedModes, LinearSystem, StepFaces
from hitl_gym.support.checks import Array
from hitl_gym.support.limits import MAX_CERTIFIED_FACES
from hitl_gym.support.progress import progress_bar

INFEASIBLE = -100.0
"""Below the score of any set."""
_MOST_OCTAVES = 13  # of the steps that the loop takes to settle, past the first `_SAMPLES`
_SAMPLES = 12  # steps in each octave
_LEAST_ROOM = 0.02  # of a constraint's own, which the others' inputs must leave
_SETTLED_ROOM = 0.99  # the share of a constraint's room that the constants may take up for good
_MOST_PRUNED = 12 * 6_000**2  # states × faces², with which the time grows past 12 states


class ClosedLoop:
    """v = v* − K(z − z*) − Ga about an equilibrium, for any gain K.

    G cancels a share of what it can of each seen input a. Methods take the part of K that acts on
    what moves, and `constants` gives the rest.
    """

    def __init__(
        self, system: LinearSystem, constants: ConservedModes, state: Array, machine: Array
    ) -> None:
        self.system, self._constants, self._state = system, constants, state
        self._cancel = _cancelling(system.machine, system.seen)
        (H, h), (n, m), during = system.safe, system.machine.shape, system.during
        limits = np.vstack([np.eye(m), -np.eye(m)])
        # The safe set, the machine's limits and `during`, by their gains of z, a and v.
        self._faces = faces = StepFaces(
            np.vstack([H, np.zeros((2 * m, n)), during.state]),
            np.pad(during.seen, ((len(h) + 2 * m, 0), (0, 0))),
            np.vstack([np.zeros((len(h), m)), limits, during.machine]),
            np.concatenate([h, system.high - 1e-5, -system.low - 1e-5, during.room]),
        )
        self._room = faces.room - faces.state @ state - faces.machine @ machine
        spare = 4 * MARGIN * np.hstack([system.machine, system.seen, system.unseen])
        self._unseen = np.hstack([system.unseen, spare])
        rays = np.random.default_rng(0).normal(size=(len(state), 32 + 8 * len(state)))
        self._rays = rays / np.linalg.norm(rays, axis=0)

    def _parts(self, gain: Array, shares: Array) -> tuple[Array, Array, Array, Array]:
        """(Φ, W, R, r): e = z − z* moves to Φe + Ww with |w| ≤ 1, and has to keep Re ≤ r."""
        system, cancel, gain = self.system, self._cancel * shares, self._constants.gain(gain)
        faces = self._faces
        return (
            system.A - system.machine @ gain,
            np.concatenate([system.seen - system.machine @ cancel, self._unseen], axis=1),
            faces.state - faces.machine @ gain,
            self._room - np.abs(faces.seen - faces.machine @ cancel).sum(axis=1),
        )

    def score(self, gain: Array, shares: Array) -> float:
        """The mean log radius of the set. If it is empty, less the further it is from existing.

        It samples the future evenly in each octave of steps, so a short time step costs little.
        """
        closed, noise, rows, room = self._parts(gain, shares)
        radius = np.abs(np.linalg.eigvals(closed - self._constants.settled(closed))).max()
        settling = math.log(1e-3) / math.log(min(max(radius, 0.1), 1 - 1e-12)) + len(closed)
        if (octaves := max(math.ceil(math.log2(settling / _SAMPLES)), 1)) > _MOST_OCTAVES:
            return 1e6 * INFEASIBLE * radius
        first = _times_powers(np.eye(len(closed)), closed, 2 * _SAMPLES)
        powers = [first[:_SAMPLES], first[_SAMPLES:]]
        for _ in range(octaves - 1):
            powers.append(powers[-1] @ powers[-1])
        H = rows @ np.concatenate(powers)
        strides = np.repeat([1, *2 ** np.arange(octaves)], _SAMPLES)
        pushes = np.abs(H @ noise).sum(axis=2) * strides[:, None]
        h = room - pushes.cumsum(axis=0) + pushes
        if (least := (h[-1] - _LEAST_ROOM * self._room).min()) <= 0:
            return INFEASIBLE - 1.0 - math.log1p(-least)
        nearness = (H[::2] / h[::2, :, None]).reshape(-1, len(closed)) @ self._rays
        size = -np.log(np.maximum(nearness.max(axis=0), 0.1)).mean()
        # Each step of settling adds faces, which every step of the filter has to read.
        return float(size - 0.01 * math.log(settling))

    def invariant_set(self, gain: Array, shares: Array) -> Faces | None:
        """Each constraint at each future step, until the next is implied (Gilbert and Tan).

        What the constants take of a constraint never fades, so that ends only if they are held a
        little short of it. None if the set is empty, or has too many faces.
        """
        closed, noise, rows, room = self._parts(gain, shares)
        settled = self._constants.settled(rows)
        needed = np.abs(rows - settled).max(axis=1) > 1e-12
        lasting = needed & (np.abs(settled).max(axis=1) > 1e-9)
        lengths, faces = np.ones(len(rows), np.int64), (rows, room)
        H, h, steps = rows[None], room[None], 1
        for _ in progress_bar(iter(needed.any, False), "proving the filter's set"):
            lengths[needed] = steps
            if lengths.sum() > MAX_CERTIFIED_FACES or steps * len(rows) > 8 * MAX_CERTIFIED_FACES:
                return None
            if steps >= len(H):
                H = _times_powers(rows, closed, 2 * steps)
                pushes = np.abs(H @ noise).sum(axis=2)
                h = room - pushes.cumsum(axis=0) + pushes
            if (h[-1] <= 0).any():
                return None
            taken = np.arange(len(H))[:, None] < lengths
            faces = stacked(
                (H[taken], h[taken]), (settled[lasting], _SETTLED_ROOM * h[-1, lasting])
            )
            for row in np.flatnonzero(needed):
                # Asking for a little more keeps the solver's tolerance out of the proof.
                needed[row] = not implies(faces, H[steps, row], 0.9999 * h[steps, row])
            steps += 1 + steps // 3
        H, h = faces
        if max(len(closed), 12) * len(h) ** 2 <= _MOST_PRUNED:
            kept = ~redundant(faces) | (np.arange(len(h)) < len(self.system.safe[1]))
            H, h = H[kept], h[kept]
        return H, h + H @ self._state


def _cancelling(machine: Array, seen: Array) -> Array:
    """A G with the least ‖machine·G − seen‖, which answers each input by its own channel first."""
    lengths = np.maximum(np.linalg.norm(machine, axis=0), 1e-12)[:, None]
    along = machine.T @ seen / lengths
    own = along / lengths * (np.arange(len(along))[:, None] == np.abs(along).argmax(axis=0))
    return own + np.linalg.pinv(machine) @ (seen - machine @ own)


def _times_powers(rows: Array, matrix: Array, count: int) -> Array:
    """rows·matrixᵏ for each k below `count`."""
    products = rows[None]
    while len(products) < count:
        products, matrix = np.concatenate([products, products @ matrix]), matrix @ matrix
    return products[:count]


_TRIALS = 600
_RESTARTS = 8  # of a search that is still gaining
_FEW_UNKNOWNS = 24  # for which a search takes well under a second
_WORTH_AIMING, _WORTH_SEARCHING = 0.05, 0.015  # of the radius


def feedback_invariant_set(
    system: LinearSystem, may_delay: bool
) -> tuple[LinearSystem, Faces] | None:
    """An invariant set, and whose it is: `system`'s, or that with its disturbance delayed.

    None if no set is found.
    """
    found = [(_search(system), 0.0)]
    if may_delay and system.unseen.size:
        found.append((_search(system.with_delayed_disturbance()), _WORTH_AIMING))
    ranked = [(best[0] - handicap, *best[1:]) for best, handicap in found if best is not None]
    for _, loop, law in sorted(ranked, key=lambda entry: -entry[0]):
        if (faces := loop.invariant_set(*law)) is not None:
            return loop.system, faces
    return None


def _search(system: LinearSystem) -> tuple[float, ClosedLoop, tuple[Array, Array]] | None:
    """The best score that is found, starting from LQR gains, and its gain and shares."""
    rest, constants = _deepest_equilibrium(system), ConservedModes.of(system)
    if rest is None or constants is None:
        return None
    loop = ClosedLoop(system, constants, *rest)
    n, m, seen = constants.moving.shape[1], system.machine.shape[1], system.seen.shape[1]

    def law(point: Array) -> tuple[Array, Array]:
        return point[: m * n].reshape(m, n), point[m * n :]

    def loss(point: Array) -> float:
        return -loop.score(*law(point))

    # The search is local, so where it finds no set it starts again from other weights.
    spread = 10 ** np.random.default_rng(0).uniform(-3, 1, (2 * (0 < n <= 8), 4, n))
    usual = _usual_weights(system, constants.moving)
    for weights in (usual, *([*map(np.diag, group)] for group in spread)):
        starts = [
            np.append(gain, np.full(seen, share))
            for gain in _lqr_gains(system, constants.moving, weights)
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
        if -loss(best) > INFEASIBLE:
            best = _past_ridges(best, loss) if n and len(best) <= _FEW_UNKNOWNS else best
            return -loss(best), loop, law(best)
    return None


def _past_ridges(best: Array, loss: Callable[[Array], float]) -> Array:
    """Search again with wide moves while that pays, since the score has ridges that stop a search.

    They are sharpest where delay and errors leave the machine little to spare.
    """
    for _ in range(_RESTARTS):
        found = _improved(best, 0.3 * np.abs(best) + 0.05, loss)
        if loss(found) > loss(best) - _WORTH_SEARCHING:
            break
        best = found
    return best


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


def _usual_weights(system: LinearSystem, axes: Array) -> list[Array]:
    """One that weighs all `axes` alike, and one that weighs mostly the faces."""
    H, alike = system.safe[0] @ axes, np.eye(axes.shape[1])
    faces = H.T @ H / 2 + 1e-3 * alike
    return [alike] + [faces] * (not np.allclose(faces, alike, atol=0.01))


def _lqr_gains(system: LinearSystem, axes: Array, weights: list[Array]) -> Iterator[Array]:
    """No gain, then gains from timid to bold for each weight on `axes`."""
    from scipy.linalg import solve_discrete_are

    A, B = axes.T @ system.A @ axes, axes.T @ system.machine
    yield np.zeros(B.T.shape)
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
