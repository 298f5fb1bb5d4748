"""Random plants of 2 to 6 states in continuous time, each made from its seed alone.

Most are chains of masses, with the states (q₁, v₁, q₂, v₂, ...). An odd last state is the force of
an actuator that lags behind the machine's input. Half of the linear ones are dense instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba.extending import register_jitable
from scipy.linalg import block_diag

import hitl_gym as hg

KINDS = ("resonant", "stiff", "unstable", "friction")
SPRING, CUBIC, GRAVITY, DAMPING, PUMPING, SOFT, SLIP, DRY, COUPLING, LAG, RIPPLE = range(11)


@register_jitable
def force(q, v, p):
    """On one mass: a hardening spring, gravity, damping, van der Pol's term and two frictions."""
    total = p[GRAVITY] * math.sin(q) - (p[SPRING] + p[CUBIC] * q * q) * q
    total += (p[PUMPING] * (1.0 - q * q) - p[DAMPING]) * v - p[DRY] * np.sign(v)
    return total - p[SOFT] * math.tanh(v / p[SLIP]) if p[SOFT] else total


def drift_2(x, p):
    return x[1], force(x[0], x[1], p)


def drift_3(x, p):
    return x[1], force(x[0], x[1], p) + x[2], -x[2] / p[LAG]


def drift_4(x, p):
    pull = p[COUPLING] * (x[2] - x[0])
    return x[1], force(x[0], x[1], p) + pull, x[3], force(x[2], x[3], p) - pull


def drift_5(x, p):
    pull = p[COUPLING] * (x[2] - x[0])
    first, second = force(x[0], x[1], p) + pull + x[4], force(x[2], x[3], p) - pull
    return x[1], first, x[3], second, -x[4] / p[LAG]


def drift_6(x, p):
    left, right = p[COUPLING] * (x[2] - x[0]), p[COUPLING] * (x[4] - x[2])
    first, second = force(x[0], x[1], p) + left, force(x[2], x[3], p) - left + right
    return x[1], first, x[3], second, x[5], force(x[4], x[5], p) - right


def rippled_gain(x, p):
    return 0.0, 1.0 + p[RIPPLE] * math.cos(2.0 * x[0])


DRIFTS = {2: drift_2, 3: drift_3, 4: drift_4, 5: drift_5, 6: drift_6}


@dataclass(frozen=True)
class Case:
    """ẋ = drift(x, parameters) + Σ gain·input, or Ax + Σ gain·input if `drift` is None.

    `gains` and `limits` are the human's, the machine's and the disturbances'. The machine's gain is
    multiplied by 1 + parameters[RIPPLE]·cos 2x₁. For a nonlinear plant `A` is the drift's slope at
    the origin, without friction. Starts are drawn from `box`, which is bounded.
    """

    seed: int
    kind: str
    dt: float
    A: np.ndarray
    drift: Callable | None
    parameters: np.ndarray
    gains: tuple[np.ndarray, np.ndarray, np.ndarray]
    limits: tuple[hg.Box, hg.Box, hg.Box]
    stops: hg.Box
    box: hg.Box
    safe_set: hg.Box | hg.Polytope
    human_first: bool

    @property
    def n(self) -> int:
        return len(self.A)

    @property
    def linear(self) -> bool:
        return self.drift is None

    @property
    def name(self) -> str:
        notes = {
            "linear": self.linear,
            "dry": self.parameters[DRY] > 0,
            "stops": len(self.stops.halfspaces()[1]) > 0,
            "open": not self.safe_set.bounding_box().bounded,
            "human first": self.human_first,
        }
        return ", ".join([f"{self.seed}: {self.n} states", self.kind, *filter(notes.get, notes)])

    def plant(self, backup: hg.Backup | None = None):
        human, machine, other = self.gains
        names = ("human_limits", "machine_limits", "disturbance_limits")
        shared = dict(zip(names, self.limits[: 3 if other.size else 2], strict=False))
        shared |= {"dt": self.dt, "state_limits": self.stops, "backup": backup}
        other = other if other.size else None
        if self.linear:
            make = hg.LinearPlant.from_continuous
            return make(self.A, human, machine, B_disturbance=other, **shared)
        machine = rippled_gain if self.parameters[RIPPLE] else machine
        shared |= {"states": self.n, "parameters": self.parameters, "disturbance_gain": other}
        return hg.ControlAffinePlant(self.drift, human, machine, **shared)


def make_case(seed: int) -> Case:
    """Every 40 seeds in a row cover each size and kind, once linear and once not."""
    rng = np.random.default_rng(seed)
    n, kind, linear = 2 + seed % 5, KINDS[seed % 4], seed // 20 % 2 == seed % 2
    dt = float(rng.choice([0.02, 0.05, 0.1]))
    pace = rng.uniform(1.5, min(7.0, 0.6 / dt) if kind == "resonant" else 3.0)  # rad/s
    p = _parameters(rng, n, kind, linear, pace, dt)
    strength = pace**2 * rng.uniform(*((0.3, 1.2) if kind == "resonant" else (0.9, 2.0)))
    dense = linear and kind != "friction" and rng.random() < 0.5
    A, pushes, machine, widths = (
        _dense(rng, n, kind, pace, dt) if dense else _chain(rng, n, p, pace, strength)
    )
    human = pushes[:, :1] if rng.random() < 0.7 else pushes[:, -1:]
    other = pushes[:, -1:] if rng.random() < 0.3 else np.zeros((n, 0))
    shares = (rng.uniform(0.1, 0.5), 1.0, 0.05)
    limits = tuple(
        hg.Box(*(share * strength * rng.uniform(0.8, 1.2, (2, gain.shape[1])) * [[-1], [1]]))
        for share, gain in zip(shares, (human, machine, other), strict=True)
    )
    low, high = widths * rng.uniform(0.7, 1.3, (2, n)) * [[-1], [1]]
    stops = np.full((2, n), np.inf) * [[-1], [1]]
    if kind == "friction" and rng.random() < 0.5:  # a speed that saturates
        stops[:, 1] = rng.uniform(0.3, 0.9) * low[1], rng.uniform(0.3, 0.9) * high[1]
    box = hg.Box(np.maximum(low, stops[0]), np.minimum(high, stops[1]))
    safe_set = _safe_set(rng, low, high, dense)
    return Case(
        *(seed, kind, dt, A, None if linear else DRIFTS[n], p, (human, machine, other), limits),
        *(hg.Box(*stops), box, safe_set, bool(rng.random() < 0.25)),
    )


def _parameters(rng, n, kind, linear, pace, dt):
    p, some = np.zeros(11), rng.random(3) < 0.5
    p[[SLIP, COUPLING, LAG]] = 1.0, pace**2 * rng.uniform(0.5, 2.0), rng.uniform(0.05, 0.2)
    if kind == "resonant":
        p[[SPRING, DAMPING]] = pace**2, 2 * pace * rng.uniform(0.005, 0.08)
        p[CUBIC] = pace**2 * rng.uniform(-0.15, 0.5)
    elif kind == "stiff":  # with a rate of 2 to 12 for each step
        fast = rng.uniform(2.0, 12.0) / dt
        p[[SPRING, CUBIC]] = pace**2 * rng.uniform(-0.3, 1.0), pace**2 * rng.uniform(0.0, 0.5)
        p[[DAMPING, LAG]] = (0.3 * pace, 1 / fast) if n % 2 else (fast, 1.0)
    elif kind == "unstable":
        p[[GRAVITY, DAMPING]] = (pace**2, 0.1) if some[0] else (0.0, 0.0)
        p[[SPRING, PUMPING]] = (0.0, 0.0) if some[0] else (pace**2, pace * rng.uniform(0.1, 1.2))
    else:
        p[[SPRING, DAMPING]] = some[0] * pace**2 * rng.uniform(-0.3, 0.6), pace * rng.random()
        p[DRY if some[1] else SOFT] = pace**2 * rng.uniform(0.05, 0.3)
        p[SLIP] = pace * rng.uniform(0.01, 0.1)
    p[RIPPLE] = (n == 2 and some[2]) * rng.uniform(0.1, 0.4)
    if linear:
        p[[CUBIC, SOFT, DRY, RIPPLE]] = 0.0
    return p


def _chain(rng, n, p, pace, strength):
    """The slope of the drift, a push on each mass, the machine's gain and the half-widths."""
    smooth, eye = p.copy(), np.eye(n)
    smooth[[SOFT, DRY]] = 0.0
    A = np.column_stack([DRIFTS[n](1e-7 * row, smooth) for row in eye]) / 1e-7
    pushes = eye[:, 1::2]
    machine = pushes[:, : rng.integers(1, n // 2 + 1)].copy()
    if n % 2:
        machine[:, 0] = eye[-1] / p[LAG]
    speed = min(pace, 3 * strength / max(p[DAMPING], 1e-9)) * rng.uniform(0.7, 2.0)
    return A, pushes, machine, np.array([1.0, speed] * (n // 2) + [1.5 * strength] * (n % 2))


def _dense(rng, n, kind, pace, dt):
    """As `_chain`, for modes of this kind in a random basis."""
    turns = pace * rng.uniform(0.4, 1.0, n // 2)
    modes = [turn * np.array([[-z, 1], [-1, -z]]) for turn in turns for z in [rng.uniform(0, 0.1)]]
    modes += [-pace * rng.random((1, 1))] * (n % 2)
    if kind == "unstable":
        modes[0] = modes[0] + 0.3 * pace * np.eye(2)
    if kind == "stiff":
        modes[0] = np.diag([-rng.uniform(2.0, 12.0) / dt, -0.1 * pace])
    basis = np.linalg.qr(rng.normal(size=(n, n)))[0]
    machine = rng.normal(size=(n, rng.integers(1, 3))) / (pace * math.sqrt(n))
    pushes = np.column_stack([machine[:, 0], 0.3 * rng.normal(size=n) / (pace * math.sqrt(n))])
    return basis @ block_diag(*modes) @ basis.T, pushes, machine, np.ones(n)


def _safe_set(rng, low, high, dense):
    """A box; one that leaves the first speed open; or one with a corner cut off."""
    shape, second = rng.random(), np.arange(len(low)) == 1
    if shape < 0.15 and not dense:
        return hg.Box(np.where(second, -np.inf, low), np.where(second, np.inf, high))
    if shape < 0.8:
        return hg.Box(low, high)
    H, h = hg.Box(low, high).halfspaces()
    slant = rng.choice([-1.0, 1.0], len(low)) / (high - low) * 2
    return hg.Polytope(np.vstack([H, slant]), [*h, 0.6 * len(low)])
