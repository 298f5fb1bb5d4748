"""What each state of a plant does, and where the plant can rest, as found by trying its equations.

The robot is the states that the machine steers, with whatever drives them. Unless it is taken
whole, those that the safe set never feels are left out, such as a battery's charge. At rest some
are free, such as its position, and the others are regulated, such as its speed. A moving obstacle
is a state that the safe set feels, that the machine does not steer and that drives no other kind.
"""

import math
from functools import cached_property

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.membership import reach_of
from hitl_gym.geometry.safe_set import split
from hitl_gym.plants.circle import centres
from hitl_gym.plants.integrator import at_points
from hitl_gym.plants.margin import Margin
from hitl_gym.plants.probing import shares_channels
from hitl_gym.safety.problem import NoGuaranteeError, SafetyProblem
from hitl_gym.safety.stopping.flow import STATE, Columns, Flow, move
from hitl_gym.support.checks import Array
from hitl_gym.support.differences import jacobian

_PROBES, _PLACES, _STARTS, _RUNS = 256, 4_096, 12, 32
_WIDEST = 100  # times the plant's reach, beyond which a bound is as good as none
_LONGEST_PUSH = 8.0  # seconds


class Structure:
    """Masks over the states: `robot`, of which `free` and `regulated`, and `obstacles`.

    `rest` is a state that the input `trim` holds, and `home` one such with much room. The others
    are the human's input and the disturbances. If the machine `cancels` the human's input, `limits`
    bound the sum of the two that it can always bring about, and the human's counts as what the
    errors of their two gains leave of it.
    """

    def __init__(self, problem: SafetyProblem, whole: bool) -> None:
        self.problem, self.plant, self.rng = problem, problem.plant, np.random.default_rng(0)
        plant, (human, machine, disturbance) = problem.plant, problem.input_limits
        self.cancels = problem.human_first and shares_channels(plant)
        self.cancels = self.cancels and bool((machine.half_widths >= human.half_widths).all())
        self.sees_human = problem.sees_pending and not self.cancels  # and gains by it
        self.others = np.array([[*human.low, *disturbance.low], [*human.high, *disturbance.high]])
        self.limits = np.array([machine.low, machine.high])
        humans = self.others[:, : plant.n_human]
        if self.cancels:
            self.limits += [human.high, human.low]
            humans[:] = 2 * plant.gain_error * np.abs(humans).max(axis=0) * [[-1], [1]] + 0.0
        else:
            humans += plant.gain_error * np.abs(humans) * [[-1], [1]]
        self.margin, self.centres = _margin_of(problem), centres(problem.safe_set, plant)
        self.flow = Flow.of(problem, self.centres, 1, np.full(plant.n_states, np.inf))
        self.box, self.outer = self._box(), problem.known_bounds
        self.outer = self._outer()
        self._sort_states(whole)

    def _box(self) -> Box:
        """Where states are drawn from."""
        problem, usual = self.problem, self.plant.state_range
        region, reach = problem.region, _WIDEST * problem.reach
        low = np.maximum(region.low, problem.anchor - reach)
        high = np.minimum(region.high, problem.anchor + reach)
        round_, known = self.plant.periodic, problem.known_bounds
        low = np.where(round_, np.maximum(self.centres - math.pi, known.low), low)
        high = np.where(round_, np.minimum(self.centres + math.pi, known.high), high)
        ranged = np.isfinite(usual.half_widths) & ~np.isfinite(known.half_widths)
        return Box(np.where(ranged, usual.low, low), np.where(ranged, usual.high, high))

    def _outer(self) -> Box:
        """The box that holds the safe states which are found, also far outside `box`."""
        x = self.draw(4 * _PLACES)
        x = np.vstack([x[self.margin.at(x) >= 0], self.box.low, self.box.high])
        return Box(x.min(axis=0), x.max(axis=0))

    def draw(self, count: int) -> Array:
        """States (count, n) of the box, and as many beyond it where the safe set may go on."""
        box, outer, rng = self.box, self.outer, self.rng
        x = self.uniform(box.low, box.high, count)
        factors = 10 ** np.maximum(rng.uniform(-2.5, 2.5, (count, 1)), 0.0)
        stretched = (rng.random(x.shape) < rng.random((count, 1)) + 0.2) & ~self.plant.periodic
        far = np.where(stretched, box.center + (x - box.center) * factors, x)
        within = np.where(
            np.isfinite(outer.half_widths), self.uniform(outer.low, outer.high, count), x
        )
        return np.where(
            (outer.low <= far) & (far <= outer.high), far, np.where(factors > 1, within, x)
        )

    def inputs(self, u: Array, others: Array | None = None) -> Array:
        """All inputs (..., inputs) in the plant's order. By default the others are mid-way."""
        others, humans = self.others.mean(axis=0) if others is None else others, self.plant.n_human
        shape = np.broadcast_shapes(u.shape[:-1], others.shape[:-1])
        parts = (others[..., :humans], u, others[..., humans:])
        return np.concatenate([np.broadcast_to(p, shape + p.shape[-1:]) for p in parts], axis=-1)

    def change(self, x: Array, u: Array, others: Array | None = None) -> Array:
        """ẋ·dt, or else x⁺ − x, with no regard to the state's limits."""
        plant, far = self.plant, np.full(self.plant.n_states, np.inf)
        points = [x, *np.split(self.inputs(u, others), np.cumsum(plant.sizes[1:3]), axis=-1)]
        if self.flow.smooth:
            return plant.dt * at_points(plant.model, points, None)[0]
        return plant.wrap(at_points(plant.model._replace(low=-far, high=far), points, 1)[0] - x)

    def uniform(self, low: Array, high: Array, count: int) -> Array:
        return low + (high - low) * self.rng.random((count, len(low)))

    def corners(self, ends: Array, count: int) -> Array:
        """Points between `ends` (2, k), each coordinate most often at one of them."""
        shares = np.clip(4 * self.rng.random((count, ends.shape[1])) - 1.5, 0.0, 1.0)
        return ends[0] + (ends[1] - ends[0]) * shares

    def _sort_states(self, whole: bool) -> None:
        n, m = self.plant.n_states, self.plant.n_machine
        low, high = np.hstack([[self.box.low, self.box.high], self.limits, self.others])
        points, redrawn = (self.uniform(low, high, _PROBES) for _ in range(2))
        points[1::2, :n], redrawn[1::2, :n] = self.draw(_PROBES // 2), self.draw(_PROBES // 2)
        before = self.change(*np.split(points, [n, n + m], axis=1))
        shares = np.zeros((n, len(low)))  # of the probes at which a row feels a column
        for c in range(len(low)):
            tried = np.where(np.arange(len(low)) == c, redrawn, points)
            gaps = np.abs(self.change(*np.split(tried, [n, n + m], axis=1)) - before)
            rounding = 1e-13 * (not self.flow.smooth) * (np.abs(points) + np.abs(tried))[:, :n]
            shares[:, c] = (gaps > 1e-11 * np.abs(before) + rounding).mean(axis=0)
        self.feels = np.eye(n, dtype=bool) | (shares[:, :n] > 0)
        for _ in range(n.bit_length()):
            self.feels = self.feels @ self.feels
        steered = self.feels @ (shares[:, n : n + m] > 0).any(axis=1)
        moving = (np.abs(before) > 0).any(axis=0) & ~steered & ~self.feels[steered].any(axis=0)
        # The motion mostly goes on in the same way wherever these are.
        self.position = steered & (shares[steered, :n].max(axis=0, initial=0.0) < 0.5)
        self.position |= np.isin(self.plant.states, self.plant.pose[:2])
        self.obstacles = moving
        self.reads = self._read_states()
        felt = self.feels[self.reads.any(axis=0)].any(axis=0)
        self.unfelt = self.feels[steered].any(axis=0) & ~felt
        self.robot, self.obstacles = (felt & ~moving) | (self.unfelt & whole), felt & moving
        self.position &= felt

    def _read_states(self) -> Array:
        """Which states each part of the margin depends on, (parts, n)."""
        points, redrawn = self.draw(_PLACES), self.draw(_PLACES)
        before, which = self.margin.each_at(points := self.crowded(points)), np.eye(points.shape[1])
        tried = (np.where(column, redrawn, points) for column in which)
        return np.array([(self.margin.each_at(x) != before).any(axis=1) for x in tried]).T

    def crowded(self, x: Array) -> Array:
        """`x` (k, n), in half of which the obstacles may be right by the robot, as few would."""
        x, count = x.copy(), len(x) // 2
        for r in np.flatnonzero(self.obstacles & self.position.any()):
            like = self.rng.choice(np.flatnonzero(self.position), count)
            off = self.rng.normal(size=count) * np.geomspace(1e-3, 10, count)
            x[:count, r] = x[np.arange(count), like] + off * self.box.half_widths[like]
        return self.plant.state_limits.clip(x)

    @cached_property
    def noise(self) -> Array:
        """The most (n,) that an estimate of the robot's present state is off."""
        exact = self.problem.error is None
        return self.robot * (0.0 if exact else self.problem.estimator.bound)

    def slopes(self, x: Array, u: Array) -> Array:
        """Of `change` (..., n, n + m + others), at the states (..., n)."""
        n, m = self.plant.n_states, self.plant.n_machine
        rest = np.append(u, self.others.mean(axis=0))
        points = np.concatenate([x, np.broadcast_to(rest, (*x.shape[:-1], len(rest)))], axis=-1)
        steps = 1e-5 * np.concatenate(
            [self.scale, self.spans(self.limits), self.spans(self.others)]
        )
        found = jacobian(lambda p: self.change(*np.split(p, [n, n + m], axis=-1)), points, steps)
        return np.where(np.isfinite(found), found, 0.0)

    @staticmethod
    def spans(ends: Array) -> Array:
        return np.where(ends[1] > ends[0], (ends[1] - ends[0]) / 2, 1.0)

    @cached_property
    def scale(self) -> Array:
        """A modest change in each state."""
        return np.minimum(np.minimum(self.box.half_widths, self.problem.reach) / 4, 1e3)

    def find_rest(self) -> None:
        """Try the plainest state first, since an angle or a speed is most often 0 at rest."""
        known, (low, high), nearest = self.problem.known_bounds, self.limits, None
        plain = np.where(known.clip(np.zeros(known.dimension)) == 0, 0.0, self.box.center)
        starts = [(plain, np.clip(0.0, low, high)), (plain, (low + high) / 2)]
        states = self.uniform(self.box.low, self.box.high, _STARTS)
        for x, u in [*starts, *((x, (low + high) / 2) for x in states)]:
            self.rest, self.trim, left = self._settle(x, u)
            if left.max(initial=0.0) > 1e-11:
                nearest = left if nearest is None else nearest
                continue
            self._split_rest()
            self._confine_servos()
            places = self.places(_PLACES)
            room = np.nan_to_num(self.margin.each_at(places), posinf=1e30, neginf=-1.0)
            if (safe := (room > 0).all(axis=0)).any():
                self.home = places[safe][np.log(room[:, safe]).sum(axis=0).argmax()]
                self.room = room.max(axis=1)
                return
            nearest = np.zeros(0)
        if nearest is not None and len(nearest):
            name = self.names(self.robot)[nearest.argmax()]
            raise NoGuaranteeError(
                f"the plant cannot come to rest: no input within its limits was found that holds "
                f"{name} still{self._outweighed()}"
            )
        raise NoGuaranteeError(
            f"the plant can rest at {self.in_words(self.rest, self.robot)}, but no state of rest "
            "was found that is inside the safe set with room to spare"
        )

    def holding(self) -> Array:
        """The size (m,) of the largest input that holds the plant at rest in a safe place."""
        n, m, x = len(self.rest), len(self.trim), self.places(_PROBES)
        x, units = np.vstack([self.home, x[self.margin.at(x) >= 0]]), self.scale[self.robot, None]
        effects = self.slopes(x, self.trim)[:, self.robot, n : n + m] / units
        drifts = np.nan_to_num(self.change(x, self.trim)[:, self.robot, None] / units)
        inputs = (self.trim - (np.linalg.pinv(effects, 1e-6) @ drifts)[..., 0]).clip(*self.limits)
        sizes = np.abs(inputs).max(axis=0)
        return sizes * (sizes > 1e-6 * self.spans(self.limits))

    def _outweighed(self) -> str:
        return ", once the person's is cancelled" if self.cancels else ""

    def _settle(self, x: Array, u: Array) -> tuple[Array, Array, Array]:
        """Gauss and Newton's steps to rest. Also gives what is left of the robot's change."""
        n, m, robot = len(x), len(u), self.robot
        units = np.append(self.scale * robot, np.ptp(self.limits, axis=0))
        for _ in range(40):
            left = np.nan_to_num(self.change(x, u)[robot] / self.scale[robot], nan=1.0)
            if np.abs(left).max(initial=0.0) < 1e-15:
                break
            slopes = self.slopes(x, u)[robot, : n + m] * units / self.scale[robot, None]
            step = np.linalg.lstsq(slopes, -left, rcond=1e-9)[0]
            step *= units / max(np.abs(step).max(), 1.0)
            x, u = self.plant.state_limits.clip(x + step[:n]), np.clip(u + step[n:], *self.limits)
        return self.plant.wrap(x, self.centres), u, np.abs(left)

    def _split_rest(self) -> None:
        """`along` (n + m, n) is how the rest and the trim move with the free states."""
        from scipy.linalg import null_space, orth, qr

        n, m, robot = len(self.rest), len(self.trim), np.flatnonzero(self.robot)
        columns = np.append(robot, n + np.arange(m))
        units = np.append(self.scale, self.spans(self.limits))
        slopes = (self.slopes(self.rest, self.trim)[robot, : n + m] * units)[:, columns]
        lengths = np.linalg.norm(slopes, axis=1)
        moves = lengths > 1e-12 * self.scale[robot]
        ways = null_space(slopes[moves] / lengths[moves, None], 1e-7)
        ways[np.abs(ways) < 1e-7] = 0.0
        spanned = orth(ways[: len(robot)], 1e-6)
        picked = qr(spanned.T, pivoting=True)[2][: spanned.shape[1]]
        along = ways @ np.linalg.pinv(ways[picked])
        along[np.abs(along) < 1e-7], along[picked] = 0.0, np.eye(len(picked))
        self.free = np.isin(np.arange(n), robot[picked])
        self.regulated, self.along = self.robot & ~self.free, np.zeros((n + m, n))
        self.along[np.ix_(columns, robot[picked])] = along
        self.along *= units[:, None] / self.scale

    def _confine_servos(self) -> None:
        """Draw a free state that follows an input, such as a steering angle, within its reach.

        Past that the equations may be nonsense, as tan(steer) is. One that the margin reads, such
        as an arm's joint, has to be measured all over, unless it is a plain lag that steers.
        """
        plant, n = self.plant, len(self.rest)
        steers = self.feels[self.position].any(axis=0) & (self.feels.sum(axis=1) == 1)
        self._servos = self.along[n:].any(axis=0) & ~plant.periodic & ~self.position
        self._servos &= steers | ~self.reads.any(axis=0)
        if not self._servos.any():
            return
        ends = np.hstack([[box.low, box.high] for box in self.problem.input_limits])
        columns = Columns.of(self.flow, self.inputs(self.trim), 0, _RUNS)
        columns.states[STATE], columns.inputs[:] = self.rest[:, None], self.corners(ends, _RUNS).T
        chances = np.append(np.zeros(_RUNS // 2), np.geomspace(1e-3, 0.5, _RUNS // 2))
        path = np.empty((4 * self._longest_push, n, _RUNS))
        for states in path:
            anew = self.rng.random(_RUNS) < chances
            columns.inputs[:, anew] = self.corners(ends, int(anew.sum())).T
            move(self.flow, columns, _RUNS, 0.0)
            states[:] = columns.states[STATE]
        low, high = path.min(axis=(0, 2)), path.max(axis=(0, 2))
        self._servos &= np.ptp(path[: len(path) // 2], axis=(0, 2)) > 0.9 * (high - low)
        reach = plant.state_limits.clip(np.array([low, high]) + np.outer([-0.02, 0.02], high - low))
        self.box, self.outer = (
            Box(*np.where(self._servos, reach, [box.low, box.high]))
            for box in (self.box, self.outer)
        )

    def confined(self, x: Array) -> Array:
        """The states (k, n), with angles on the circle and the others within limits and reach."""
        x = self.plant.state_limits.clip(self.plant.wrap(x, self.centres))
        return np.where(self._servos, self.box.clip(x), x)

    @property
    def _longest_push(self) -> int:
        return int(np.clip(_LONGEST_PUSH / self.plant.dt, 50, 1_000))

    def places(self, count: int) -> Array:
        """States (count, n) of rest, all over the box. They need not be safe."""
        x = self.draw(count)
        return np.where(self.robot, x - self.errors(x), x)

    def errors(self, x: Array) -> Array:
        """How far the states (..., n) are from rest where they are. Only regulated ones can be."""
        off = x - self.rest
        return self.plant.wrap(off - off @ self.along[: len(self.rest)].T) * self.regulated

    def allowed(self, x: Array) -> Array:
        """Whether the states (k, n) would be safe at home, as within a limit on speed or tilt."""
        return self.margin.at(self.plant.wrap(self.home + self.errors(x), self.centres)) >= 0

    def in_motion(self, count: int) -> Array:
        """Allowed states (count, n): after pushes of any strength and length, and their blends."""
        rng, plant, longest = self.rng, self.plant, self._longest_push
        lengths = np.sort(longest ** rng.random(count))[::-1]
        gentle = np.minimum(10 ** rng.uniform(-2, 1.5, (count, plant.n_machine)), 1.0)
        reach = np.array([plant.action_limits.low, plant.action_limits.high])
        reach += [plant.human_limits.low, plant.human_limits.high] if self.cancels else 0.0
        pushes = self.trim + gentle * (self.corners(reach, count) - self.trim)
        columns = Columns.of(self.flow, self.inputs(self.trim), 0, count)
        columns.inputs[:] = self.inputs(pushes, self.corners(self.others, count)).T
        x, going = (starts := self.places(count)).copy(), np.ones(count, np.bool_)
        widths = np.where(self.free, self.outer.half_widths, np.inf)
        # A joint that the safe set confines cannot spin up, to speeds at which its equations fail.
        widths[(plant.periodic & (widths > 0.99 * math.pi)) | self._servos] = np.inf
        for step in range(longest):
            k = np.count_nonzero(lengths > step)
            columns.states[STATE, :, :k] = x[:k].T
            move(self.flow, columns, k, 0.0)
            moved = columns.states[STATE, :, :k].T
            going[:k] &= (np.abs(moved - starts[:k]) < widths).all(axis=1) & self.allowed(moved)
            x[:k] = np.where(going[:k, None], moved, x[:k])
        errors = rng.permutation(self.errors(x))
        blends = rng.permuted(errors, axis=0) * np.minimum(2 * rng.random(x.shape) ** 2, 1.0)
        return self.placed(np.where(np.arange(count)[:, None] % 2, blends, errors))

    def placed(self, errors: Array) -> Array:
        """States anywhere that are so far from rest, or less far where that is not allowed."""
        places = self.places(len(errors))
        for _ in range(8):
            x = self.confined(places + errors)
            errors = np.where(self.allowed(x)[:, None], errors, errors / 2)
        return x

    def names(self, mask: Array) -> list[str]:
        return [name for name, chosen in zip(self.plant.states, mask, strict=True) if chosen]

    def in_words(self, x: Array, mask: Array) -> str:
        pairs = zip(self.names(mask), x[mask], strict=True)
        return ", ".join(f"{name} = {round(value, 9) + 0.0:.4g}" for name, value in pairs)


def _margin_of(problem: SafetyProblem) -> Margin:
    """Without the faces that the state's limits keep anyway, since the plant may rest on those."""
    (H, h), limits = split(problem.safe_set)[0], problem.plant.state_limits
    crossed = reach_of(H, limits.low, limits.high) > h
    terms = np.array(Margin.of_faces((H[crossed], h[crossed])).terms, order="C")
    return Margin(terms, Margin.of(problem.safe_set).address or np.uint64(0))
