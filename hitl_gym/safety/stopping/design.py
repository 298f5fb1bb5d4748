"""Find a backup: try constant inputs, inverted dynamics and optimal gains, and keep the best.

Gains come from the plant's linearisation at rest, less its free states, so they stop it wherever it
is. Candidates are judged on the plant itself, by how soon and in how short a way they stop it.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from hitl_gym.plants.backup import Backup
from hitl_gym.safety.problem import NoGuaranteeError
from hitl_gym.safety.stopping.law import BRAKING, CAP, REST, TRACKING, Law, Schedule
from hitl_gym.safety.stopping.paths import Loop, follow
from hitl_gym.safety.stopping.structure import Structure
from hitl_gym.support.angles import TURN
from hitl_gym.support.checks import Array

_NODES = 25
_TIMES = 2 ** np.arange(10)  # in steps, within which a gain is meant to act
_CAPS = (np.inf, 16.0, 4.0, 1.0)
_EFFORT = 0.1  # the price of a full input, beside that of the motion which it causes
_RESERVE, _USUAL_RESERVE, _MOST_RESERVE = 0.02, 0.6, 0.95  # of an input's range, for tracking
_NOISE_RESERVE = 0.05
_JUDGED, _FIRST_JUDGED, _VARIATIONS = 96, 16, 80
_SLOW = 1e-5  # a speed


class Linearisation:
    """x⁺ = Ax + Bu + Ew about rest, at each node of the one free state on which it most depends.

    w is the others, and the error of the gain on the input (m,) that is `holding` the plant.
    """

    def __init__(self, structure: Structure) -> None:
        from scipy.linalg import expm

        self.structure, n, m = structure, len(structure.rest), len(structure.trim)
        self.schedule, places = self._schedule()
        self.slopes = self._slopes(places)
        whole = np.pad(self.slopes, ((0, 0), (0, self.slopes.shape[2] - n), (0, 0)))
        whole = expm(whole) if structure.flow.smooth else whole + np.eye(whole.shape[1])
        self.A, self.B, E = np.split(whole[:, :n], [n, n + m], axis=2)
        self.A = self.A * structure.robot
        self.E = E * np.ptp(structure.others, axis=0) / 2
        self.spans, self.holding = np.ptp(structure.limits, axis=0) / 2, np.zeros(m)
        if error := structure.plant.gain_error:
            self.holding = structure.holding()
            self.E = np.concatenate([self.E, self.B * error * self.holding], axis=2)

    def _slopes(self, places: Array) -> Array:
        return self.structure.slopes(places, self.structure.trim) * self.structure.robot[:, None]

    def _schedule(self) -> tuple[Schedule, Array]:
        structure, box = self.structure, self.structure.box
        rest, along = structure.rest, structure.along[: len(structure.rest)]
        units = np.concatenate(
            [structure.scale, *map(structure.spans, (structure.limits, structure.others))]
        )

        def unlike(state: int, values: Array) -> float:
            slopes = self._slopes(rest + np.outer(values - rest[state], along[:, state])) * units
            sizes = np.abs(slopes).max(axis=(0, 2))
            return float((np.ptp(slopes, axis=0).max(axis=1) / np.maximum(sizes, 1e-300)).max())

        free = np.flatnonzero(structure.free).tolist()
        changes = [unlike(r, np.linspace(box.low[r], box.high[r], 8)) for r in free]
        if max(changes, default=0.0) < 1e-3:
            return Schedule(), rest[None]
        state = int(free[np.argmax(changes)])
        periodic = unlike(state, 0.7 + TURN * np.arange(3)) < 1e-3
        first, last = (0.0, TURN) if periodic else (box.low[state], box.high[state])
        places = rest + np.outer(np.linspace(first, last, _NODES) - rest[state], along[:, state])
        return Schedule(state, float(first), float(last), periodic), places

    def reach(self, steps: int) -> Array:
        """How far full inputs take each state within so many steps, (n,)."""
        moved, most = np.zeros_like(self.B), np.zeros(self.B.shape[1])
        for _ in range(steps):
            moved = np.clip(self.A @ moved + self.B * self.spans, -1e30, 1e30)
            most = np.maximum(most, np.abs(moved).sum(axis=2).max(axis=0))
        return np.where(most > 1e-12 * self.structure.scale, most, self.structure.scale)

    def gain(self, sizes: Array, anywhere: bool) -> Array:
        """The optimal gain (nodes, m, n) for the cost Σ(x/sizes)², of the error from rest alone
        if the plant may rest `anywhere`."""
        structure, n = self.structure, len(sizes)
        kept = structure.regulated if anywhere else structure.robot
        along = structure.along * anywhere
        error = (np.eye(n) - along[:n])[kept] / sizes[kept, None]
        A, B = error @ self.A[..., kept] * sizes[kept], error @ self.B * self.spans
        return self.spans[:, None] * _riccati(A, B) @ error - along[n:]

    def tube(self, gain: Array, steps: int) -> tuple[Array, Array]:
        """The most that w and noise add to the state by each step (steps, n), and each to the
        input (2, m). Under a delay a push is answered late, unless it is a human's that was seen.
        """
        structure, plant, closed = self.structure, self.structure.plant, self.A - self.B @ gain
        misread = gain @ np.linalg.matrix_power(self.A, plant.delay) * structure.noise
        push = np.concatenate([self.E, (self.B @ misread)[..., structure.noise > 0]], axis=2)
        pushes, column = self.E.shape[2], np.arange(push.shape[2])
        late = (column >= plant.n_human * structure.sees_human) & (column < pushes)
        states, inputs = np.zeros((steps + 1, *push.shape[:2])), np.zeros((2, *gain.shape[:2]))
        inputs[1] = np.abs(misread).sum(axis=2)
        for step in range(steps if push.any() else 0):
            states[step + 1] = states[step] + np.abs(push).sum(axis=2)
            answer = gain @ push
            push = closed @ push
            if step < plant.delay:
                push, answer = push + self.B @ (answer * late), answer * ~late
            inputs += [each.sum(axis=2) for each in np.split(np.abs(answer), [pushes], axis=2)]
            push = np.clip(push, -1e30, 1e30)
        return states[1:].max(axis=1), inputs.max(axis=1)


def _riccati(A: Array, B: Array) -> Array:
    """The gains of the cost Σ|x|² + effort·|u|², by doubling.

    A slight discount keeps the cost finite where a state cannot be steered from rest.
    """
    eye = np.eye(A.shape[1])
    F, G, P = (1 - 1e-4) * A, B @ B.mT / _EFFORT, np.broadcast_to(eye, A.shape)
    try:
        for _ in range(13):
            W = np.linalg.inv(eye + G @ P)
            F, G, P = F @ W @ F, G + F @ W @ G @ F.mT, P + F.mT @ P @ W @ F
        gain = np.linalg.solve(_EFFORT * np.eye(B.shape[2]) + B.mT @ P @ B, B.mT @ P @ A)
    except np.linalg.LinAlgError:
        return np.zeros_like(B.mT)
    return np.where(np.isfinite(gain), gain, 0.0)


class Designer:
    """`starts` (k, n) are states in motion, and `weights` (n,) make a usual one's speed 1."""

    def __init__(self, structure: Structure, starts: Array, weights: Array, steps: int) -> None:
        self.structure, self.linear = structure, Linearisation(structure)
        self._starts, self._weights, self._steps = starts[:_JUDGED], weights, steps
        self._sizes = [self.linear.reach(time) for time in _TIMES[max(steps // 4, 8) >= _TIMES]]
        self.pushed = bool(self.linear.E.any())
        self.trackers, self._reserve = self._trackers()

    def _trackers(self) -> tuple[list[Array], Array]:
        """Gains that may hold the real plant near a rollout, and the input (2, m) kept for them."""
        structure, linear, ideal = self.structure, self.linear, self.structure.problem.is_ideal
        spare = np.abs(structure.limits - structure.trim)
        gains = [linear.gain(sizes, anywhere=False) for sizes in self._sizes]
        if ideal and not self.pushed:
            return [0 * gains[0], *gains[1:6:2]], _RESERVE * spare
        # A weak actuator must still keep up with the rollout.
        weak = structure.plant.gain_error * (np.abs(structure.limits) - linear.holding).clip(0.0)
        spare = spare - (weak := np.minimum(weak, spare))
        pushes, noises = 1.1 * np.array(
            [linear.tube(k, 4 * self._steps)[1] for k in gains]
        ).swapaxes(0, 1)
        shares = ((pushes + noises) / np.maximum(spare.min(axis=0), 1e-300)).max(axis=1)
        if self.pushed and not shares.min() <= _MOST_RESERVE:
            raise NoGuaranteeError(
                "the machine is too weak to hold the plant at rest against "
                f"{others_in_words(structure)}"
            )
        fits = shares <= max(_USUAL_RESERVE, min(1.1 * shares.min(), _MOST_RESERVE))
        best = int(np.argmax(fits)) if fits.any() else len(gains) // 2
        # Noise may saturate the input while it brakes, since it pushes neither way for long.
        noise = np.minimum(noises[best], _NOISE_RESERVE * spare)
        reserve = np.maximum(pushes[best] + noise, _RESERVE * spare)
        # The stiffest may saturate under errors that grow with the motion, so gentler ones follow.
        gentler = [k for k in range(best + 1, len(gains)) if (pushes[k] <= reserve).all()]
        # No feedback at all is best where that will do, since it cannot be misled.
        none = [] if ideal else [0 * gains[0]]
        return [*none, *(gains[k] for k in (best, *gentler))], reserve + weak

    def _law(self, gain: Array, trim: Array | None = None, inverts: bool = False) -> Law:
        structure, n = self.structure, len(self.structure.rest)
        limits = structure.limits + self._reserve * [[1], [-1]]
        gains = np.zeros((2, len(self.linear.A), n if inverts else limits.shape[1], n))
        gains[BRAKING] = gain
        states = [structure.rest, np.full(n, np.inf), structure.regulated / self._sizes[0] ** 2]
        inputs = np.vstack([structure.trim if trim is None else trim, limits, structure.limits])
        return Law(gains, np.array(states), inputs, self.linear.schedule, inverts)

    def tracked(self, law: Law, gain: Array) -> Law:
        """`law` with this gain for tracking."""
        n, m, gains = gain.shape[2], gain.shape[1], law.gains.copy()
        gains[TRACKING] = self.linear.slopes[..., n : n + m] @ gain if law.inverts else gain
        alike = np.allclose(gains, gains[:, :1], rtol=1e-9, atol=1e-12 * np.abs(gains).max())
        inputs = law.inputs.copy()
        if not (gain.any() or self.structure.problem.is_ideal):  # nothing is kept in reserve
            inputs[1:3] = self.structure.limits
        return law._replace(gains=gains[:, :1].copy() if alike else gains, inputs=inputs)

    def given(self, backup: Backup) -> tuple[str, Law]:
        """A user's own controller, which keeps nothing in reserve."""
        structure, own = self.structure, backup.law(self.structure.plant)
        if backup.is_function:
            law = self._law(np.zeros(1))._replace(address=own.address)
        else:
            rest = np.nan_to_num(structure.centres)
            law = self._law(-own.matrix, own.parameters + own.matrix @ rest)
            law.states[REST] = rest
        law.inputs[1:3] = structure.limits
        return "is the plant's own controller", law

    def _optimal(self, sizes: Array, caps: Array, inverts: bool) -> Law:
        """A state that drives no other regulated one is capped, as a speed that sets a tilt."""
        n, regulated, linear = len(sizes), self.structure.regulated, self.linear
        gain = linear.gain(sizes, anywhere=True)
        if inverts:
            gain = (
                linear.slopes[..., n : n + gain.shape[1]] @ gain - linear.slopes[..., :n]
            ) * regulated
        law = self._law(gain, inverts=inverts)
        drives = (np.abs(linear.slopes[..., :n]) * sizes > 1e-3 * sizes[:, None]).any(axis=0)
        drives = (drives & ~np.eye(n, dtype=bool))[regulated].any(axis=0)
        law.states[CAP] = np.where(regulated & ~drives, caps * sizes, np.inf)
        return law

    def _plain(self) -> Iterator[tuple[str, Law]]:
        structure = self.structure
        yield "holds a constant input", self._law(np.zeros(1))
        if not structure.regulated.any():
            return
        for r, ends in enumerate(structure.limits.T):
            for end in ends:
                trim = np.where(np.arange(len(structure.trim)) == r, end, structure.trim)
                yield "holds a constant input", self._law(np.zeros(1), trim)

    def best(self, tick: Callable[[], object]) -> tuple[str, Law]:
        """What the best candidate does, in words, and its law. `tick` is called for each."""
        structure, rng, n = self.structure, self.structure.rng, len(self.structure.rest)
        regulated, inputs = int(structure.regulated.sum()), len(structure.trim)
        best: tuple[Array, str, Law] | None = None

        def enter(words: str, law: Law, lead: float = 0.0) -> bool:
            nonlocal best
            tick()
            costs = self._costs(law, self._starts[:_FIRST_JUDGED])
            if best is not None and costs.mean() > best[0][:_FIRST_JUDGED].mean() + 0.5:
                return False
            costs = np.append(costs, self._costs(law, self._starts[_FIRST_JUDGED:]))
            if better := best is None or costs.mean() < best[0].mean() - lead:
                best = costs, words, law
            return better

        for words, law in self._plain():
            enter(words, law, 0.02)
        braking, inverting = "brakes by a linear feedback", "brakes by inverting the dynamics"
        modes = (False, True) if structure.plant.linear is None else (False,)
        chosen = None
        for inverts in modes:
            for sizes in self._sizes[: None if regulated > inputs else 3]:
                for cap in _CAPS[: None if regulated > inputs else 1]:
                    trial = (sizes, np.full(n, cap), inverts)
                    words = inverting if inverts else braking
                    if enter(words, self._optimal(*trial), 0.3 if inverts else 0.02):
                        chosen = trial
        for share in (1.0, 0.6, 0.3) if regulated <= inputs and len(modes) > 1 else ():
            enter(inverting, self._law(share * np.diag(structure.regulated), inverts=True), 0.3)
        for _ in range(_VARIATIONS if regulated > inputs else 0):
            if chosen is not None:
                factors = np.exp(0.6 * rng.normal(size=(2, n)) * (rng.random((2, n)) < 0.4))
                trial = (chosen[0] * factors[0], chosen[1] * factors[1], chosen[2])
                if enter(inverting if trial[2] else braking, self._optimal(*trial), 0.005):
                    chosen = trial
        assert best is not None
        return best[1:]

    def _costs(self, law: Law, starts: Array) -> Array:
        """The logarithm of the time that each recovery takes, and of its length."""
        structure, steps = self.structure, self._steps
        paths = follow(structure, Loop(structure.flow, law, self._weights), starts, steps, _SLOW)
        speeds = np.clip(paths.speeds, _SLOW, 1e3)
        time = paths.totals(np.minimum(1 - np.log(speeds) / math.log(_SLOW), 1.0))
        costs = np.log1p(time) + np.log(paths.totals(speeds) + 0.1)
        failure = 2 * math.log(steps) + 4
        broken = paths.totals(~structure.allowed(paths.states) | (speeds == 1e3))
        costs += np.minimum(np.log(speeds[paths.ends - 1] / _SLOW) / 5, 2.0)
        return np.where(broken, failure, np.minimum(costs, failure))


def others_in_words(structure: Structure) -> str:
    """Who pushes the plant unseen, and what would help."""
    humans = structure.plant.n_human
    if not np.ptp(structure.others, axis=0).any():
        return "its delay and the errors of its sensors and its gain"
    if not np.ptp(structure.others, axis=0)[:humans].any():
        return "the disturbances; narrow disturbance_limits, or let them vanish at rest"
    return (
        "the person's input, which it cannot cancel. Give the filter the last word with "
        "sharing='residual', or give the machine wider limits and sight of that input (human_first)"
    )
