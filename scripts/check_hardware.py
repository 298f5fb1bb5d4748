"""Filters under delay, sensor error and a wrong gain, against a hostile sensor, human and agent.

python scripts/check_hardware.py [SYSTEM ...] [--episodes 10000] [--delays 0 5] [--wrong]

Each row shares its episodes among the delays and the two kinds of sharing. The judge moves a state
of its own by its own equations, in finer steps, from the commands that the environment reports.
The reach is given at the least and the greatest delay, as a share of the filter's for the ideal
plant, and in brackets of what is possible. Robots among obstacles have residual sharing alone, and
their reach is along lines from a place of rest to the state in which a driver crashes from there.
An episode is in doubt if a status was OUTSIDE or INVALID.
With --wrong the true gain is twice as far off as stated.
"""

import argparse
import functools
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import filter_reach
import gymnasium as gym
import numpy as np
import robots
from scipy.linalg import expm

import hitl_gym as hg
from hitl_gym.envs.scenarios import wheelchair

GAIN_ERROR, SENSOR_SHARE, SUBSTEPS, RAYS, FEW_RAYS = 0.2, 0.005, 4, 200, 12
OUTSIDE, MISMATCH = hg.FilterStatus.OUTSIDE, hg.FilterStatus.MISMATCH
DOUBTS = [hg.FilterStatus.INVALID, OUTSIDE]


@dataclass(frozen=True)
class System:
    """To add one, give its plant, the judge's equations, and a way to steer out of the safe set."""

    plant: Callable  # from the human's and the machine's limits
    rate: Callable  # ẋ (k, n) from states (k, n) and the inputs that act (k, m)
    A: np.ndarray  # ẋ = Ax + Bu, roughly, by which the adversary steers
    B: np.ndarray
    bounds: np.ndarray  # of the safe box
    human: np.ndarray
    machine: np.ndarray
    steps: int
    measured: int | None = None  # how many of the first states are
    sharings = ("add", "residual")

    @functools.cached_property
    def ideal(self):
        """The plant for each kind of sharing. A lone actuator is as strong as the machine."""
        humans = {"add": self.human, "residual": self.machine}
        return {sharing: self.plant(human, self.machine) for sharing, human in humans.items()}

    @property
    def safe_set(self):
        return hg.Box(-self.bounds, self.bounds)

    @property
    def sensors(self):
        return np.arange(len(self.bounds))[: self.measured]

    @property
    def state_error(self):
        return 2 * SENSOR_SHARE * self.bounds[self.sensors]

    def moved(self, x, u, d, dt):
        """The states a step later, and whether they were safe throughout."""
        safe = True
        for _ in range(SUBSTEPS):
            x = runge_kutta(lambda x: self.rate(x, u), x, dt / SUBSTEPS)
            safe &= (np.abs(x) <= self.bounds).all(axis=1)
        return x, safe

    def adversary(self, rng, count):
        """From the states and the copies that turn to a new face: what to ask for, as shares of the
        limits, and the signs of the inputs, the states and the disturbances that lead out."""
        ways, leads = self.aims(rng, count)

        def choose(x, turned):
            ways[turned], leads[turned] = self.aims(rng, turned.sum())
            return ways, ways, leads, ways[:, :0]

        return choose

    def aims(self, rng, count):
        times = np.array([expm(self.A * seconds) for seconds in (0.02, 0.1, 0.3, 0.6, 1.0)])
        faces = times[rng.integers(len(times), size=count), rng.integers(len(self.A), size=count)]
        faces *= rng.choice([-1.0, 1.0], (count, 1))
        return (np.where(v == 0, 1.0, np.sign(v)) for v in (faces @ self.B, faces))

    def rays(self, rng, count):
        """Where each starts, and the way from there to the safe set's edge, (2, k, n)."""
        rays = rng.uniform(-1, 1, (count, len(self.bounds)))
        return np.array([0 * rays, rays * self.bounds / np.abs(rays).max(axis=1, keepdims=True)])


@dataclass(frozen=True)
class AmongObstacles:
    """A `System` from a robot of robots.py. An error of NaN marks a state with no sensor."""

    robot: robots.Robot
    errors: list
    steps: int
    own: tuple | None = None  # the plant and the safe set, if they are not made from the robot
    sharings = ("residual",)

    @functools.cached_property
    def ideal(self):
        return {"residual": self.own[0] if self.own else self.robot.plant()}

    @functools.cached_property
    def safe_set(self):
        return self.own[1] if self.own else hg.LevelSet(self.robot.margin)

    @property
    def sensors(self):
        return np.flatnonzero(np.isfinite(self.errors))

    @property
    def state_error(self):
        return np.array(self.errors)[self.sensors]

    def margins(self, x):
        return np.atleast_2d(self.robot.margin(x.T)).T

    def step(self, x, u, d, dt):
        limits, inputs = self.ideal["residual"].state_limits, [u.T, d.T][: 1 + bool(d.size)]
        return limits.clip(
            runge_kutta(lambda x: np.transpose(self.robot.rate(limits.clip(x).T, *inputs)), x, dt)
        )

    def moved(self, x, u, d, dt):
        safe = True
        for _ in range(2 * SUBSTEPS):
            x = self.step(x, u, d, dt / (2 * SUBSTEPS))
            safe &= (self.margins(x) >= 0).all(axis=1)
        return x, safe

    def drifted(self, x, steps):
        """After so many steps with no command, and the worst disturbances."""
        plant, unturned = self.ideal["residual"], np.zeros(len(x), bool)
        rng, idle, kept = np.random.default_rng(0), np.zeros((len(x), plant.n_human)), ~unturned
        choose = self.adversary(rng, len(x))
        for _ in range(steps):
            x, safe = self.moved(x, idle, choose(x, unturned)[3], plant.dt)
            kept &= safe
        return np.where(kept[:, None], x, self.places(rng, 1, False))

    def places(self, rng, count, clear):
        """States of rest that are clear of everything, or else in something."""
        x = rng.uniform(*self.robot.places, (40 * count + 400, len(self.errors)))
        least = self.margins(x).min(axis=1)
        return x[least > 0.1 if clear else least < 0][:count]

    def commands(self, x, goals):
        return np.clip(np.transpose(self.robot.operator(x.T, goals.T)), *self.robot.limits)

    def rays(self, rng, count):
        origins, goals = self.places(rng, 4 * count, True), self.places(rng, 4 * count, False)
        x, going = origins, np.ones(len(origins), bool)
        calm = np.zeros((len(x), self.ideal["residual"].n_disturbances))
        for _ in range(round(2 / self.robot.dt)):
            x = np.where(
                going[:, None], self.step(x, self.commands(x, goals), calm, self.robot.dt), x
            )
            going &= (self.margins(x) >= 0).all(axis=1)
        return np.array([origins, x - origins])[:, np.resize(np.flatnonzero(~going), count)]

    def adversary(self, rng, count):
        """Drives at an obstacle, with the errors that most worsen the margins a moment later."""
        (low, high), plant = self.robot.limits, self.ideal["residual"]
        goals, swerves = self.places(rng, count, False), np.zeros((count, plant.n_human))
        cuts, calls, signs = np.cumsum([plant.n_states, plant.n_human]), itertools.count(), []

        def danger(point):
            ahead = self.step(*np.split(point, cuts, axis=1), 4 * plant.dt)
            return np.exp(-self.margins(ahead).clip(-1, 9) / 0.1).sum(axis=1)

        def choose(x, turned):
            goals[turned] = self.places(rng, turned.sum(), False)
            anew = rng.random(count) < 0.1
            sizes = 10 ** rng.uniform(-2, 0.5, (anew.sum(), 1))
            swerves[anew] = sizes * rng.normal(size=swerves[anew].shape)
            u = self.commands(x, goals)
            if next(calls) % 4 == 0:
                point = np.hstack([x, u, np.zeros((count, plant.n_disturbances))])
                now, nudges = danger(point), 1e-3 * np.eye(point.shape[1])
                worse = np.transpose([danger(point + nudge) >= now for nudge in nudges])
                signs[:] = np.split(2.0 * worse - 1, cuts, axis=1)
            asked = (2 * (u - low) / (high - low) - 1 + swerves).clip(-1, 1)
            return asked, signs[1], signs[0], signs[2]

        return choose


def linear(task, steps, measured=None):
    plant, box = task
    A, B = np.hsplit(plant.rates[:, : plant.n_states + plant.n_human], [plant.n_states])

    def make(human, machine):
        return plant.replace(human_limits=(-human, human), machine_limits=(-machine, machine))

    limits = plant.human_limits.high, plant.machine_limits.high
    return System(make, lambda x, u: x @ A.T + u @ B.T, A, B, box.high, *limits, steps, measured)


def swing(x, u):
    return x[1], 9.81 * math.sin(x[0]) - 0.1 * x[1] + u[0]


def pendulum(measured=None):
    def make(human, machine):
        limits = (-human, human), (-machine, machine)
        return hg.NonlinearPlant(swing, ["angle", "rate"], 1, 0.02, *limits)

    def rate(x, u):
        return np.column_stack([x[:, 1], 9.81 * np.sin(x[:, 0]) - 0.1 * x[:, 1] + u[:, 0]])

    A, B = np.array([[0, 1], [9.81, -0.1]]), np.array([[0.0], [1.0]])
    sizes = np.array([0.6, 2.0]), np.array([2.0]), np.array([12.0])
    return System(make, rate, A, B, *sizes, 100, measured)


def cart(measured=None):
    return linear(filter_reach.task([[0, 1], [0, 0]], [0, 1], 0.01, [3], [1, 2]), 250, measured)


def chair_rate(x, u, d):
    push, twist = 5 * (u[0] - x[3]), 5 * (u[1] - x[4])
    eased = push / np.sqrt(1 + push**2 / 1.25**2), twist / np.sqrt(1 + twist**2 / 1.8**2)
    return x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), x[4], *eased, d[0], d[1]


def flat_margin(x):
    """From the flat's rectangles, and not from its map."""
    nearest = np.minimum(np.minimum(x[0], 10 - x[0]), np.minimum(x[1], 6 - x[1])).clip(0) ** 2
    for left, bottom, right, top in (*wheelchair.WALLS, *wheelchair.FURNITURE.values()):
        square = (x[0] - x[0].clip(left, right)) ** 2 + (x[1] - x[1].clip(bottom, top)) ** 2
        nearest = np.minimum(nearest, square)
    walker = np.hypot(x[0] - x[5], x[1] - x[6]) - 0.57
    return np.sqrt(nearest) - 0.32, np.maximum(walker, 0.02 - np.abs(x[3]))


def chair(rates=(0.0075, 0.008)):
    task = wheelchair.scenario()
    robot = replace(
        robots.ROBOTS["chair and walker"],
        rate=chair_rate,
        margin=flat_margin,
        dt=0.1,
        limits=robots.within([1.0, 0.8], [-0.5, -0.8]),
        places=robots.within([10, 6, np.pi, 0, 0, 10, 6], [0, 0, -np.pi, 0, 0, 0, 0]),
    )
    return AmongObstacles(robot, [*POSE, *rates, 0.01, 0.01], 100, (task.plant, task.safe_set))


def robot(name, errors, steps=100, **options):
    given = robots.ROBOTS[name]
    return lambda: AmongObstacles(replace(given, options=given.options | options), errors, steps)


POSE = [0.01, 0.01, DEGREE := math.radians(1)]
SYSTEMS = {
    "cart": cart,
    "pendulum": pendulum,
    "quadrotor": lambda: linear(filter_reach.quadrotor(), 120),
    "springs-12": lambda: linear(filter_reach.springs(6, 3), 80),
    "cart-position": lambda: cart(measured=1),
    "pendulum-position": lambda: pendulum(measured=1),
    "wheelchair": chair,
    "wheelchair-position": lambda: chair((np.nan, np.nan)),
}
# These run only if they are named.
OTHERS = {
    "car": robot("car", [*POSE, 0.02]),
    "wheels": robot("wheels", [*POSE, 0.02, 0.02]),
    "wheels-position": robot("wheels", [*POSE, np.nan, np.nan], pose=["x1", "x2", "x3"]),
    "skid": robot("skid", [*POSE, 0.01]),
    "puck": robot("puck", [0.01, 0.01, 0.02, 0.02]),
    "segway": robot("segway", [0.01, 0.01, 0.02, 0.005, 0.02]),
    "arm": robot("arm", [0.002] * 7 + [0.025] * 7, 60),
    "quadrotor-3d": robot("quadrotor", [0.01] * 3 + [0.02] * 3 + [DEGREE] * 3 + [0.02] * 3),
}


class Puppet(hg.Human):
    """Does what the script has written to the batch's array of this name."""

    def __init__(self, name):
        self.name = name

    def bind(self, seat):
        return functools.partial(np.copyto, seat.out, seat.batch.memory(len(seat.out), self.name))


def plant_of(system, sharing, delay=None):
    """With no delay given, the ideal plant."""
    plant = system.ideal[sharing]
    if delay is None:
        return plant
    errors = {"state_error": system.state_error, "gain_error": GAIN_ERROR}
    return plant.with_errors(
        delay=delay, measured=[plant.states[r] for r in system.sensors], **errors
    )


def filtered(system, plant, sharing, count):
    hardware = hg.Hardware(Puppet("sensor"), Puppet("gains"))
    options = {"human": Puppet("person"), "safe_set": system.safe_set, "sharing": sharing}
    if plant.n_disturbances:
        options["disturbance"] = Puppet("pushes")
    envs = gym.make_vec(
        "hitl/SharedControl-v0",
        count,
        plant=plant,
        hardware=hardware,
        max_episode_steps=system.steps + 1,
        **options,
    )
    return hg.SafetyFilter(envs)


def start(envs, x, spare):
    """Whether each start is accepted. One in an obstacle, which a reset refuses, gets a spare."""
    safe = envs.unwrapped.safe_set.contains(x)
    info = envs.reset(seed=0, options={"state": np.where(safe[:, None], x, spare)})[1]
    return safe & (info["filter_status"] < OUTSIDE)


def reach(envs, rays, moved=lambda starts: starts):
    """The share of each ray along which starts are accepted."""
    low, high = np.zeros(rays.shape[1]), np.ones(rays.shape[1])
    for _ in range(10):
        middle = (low + high) / 2
        accepted = start(envs, moved(rays[0] + rays[1] * middle[:, None]), rays[0])
        low, high = np.where(accepted, middle, low), np.where(accepted, high, middle)
    return low


def possible(system, plant, sharing, rays):
    """More than any filter can reach along each ray, even with exact sensors and a known gain.

    The plant drifts until the first command acts. The machine then has its weakest gain and the
    human their strongest. A linear program says how far out that can be held, or else the filter.
    A robot among obstacles keeps its gain.
    """
    if not isinstance(system, System):
        ideal = filtered(system, plant_of(system, sharing), sharing, rays.shape[1])
        return reach(ideal, rays, functools.partial(system.drifted, steps=plant.delay))
    human = system.human * (1 + GAIN_ERROR) * (sharing == "add")
    machine = system.machine * (1 - GAIN_ERROR)
    weak = system.plant(human if sharing == "add" else machine, machine)
    idle = np.zeros((plant.delay, plant.n_human))
    if weak.linear is not None:
        paths = weak.simulate(rays[1], idle)
        weak = system.plant(human + 1e-9, machine)
        held = [filter_reach.furthest_safe(weak, system.safe_set, path[-1]) for path in paths]
        return np.minimum(held, 1 / (np.abs(paths) / system.bounds).max(axis=(1, 2)))

    def drifted(starts):
        paths = weak.simulate(starts, idle)
        return np.where(system.safe_set.contains(paths).all(axis=1)[:, None], paths[:, -1], 9.0)

    return reach(filtered(system, weak, sharing, rays.shape[1]), rays, drifted)


def attack(system, plant, sharing, count, rng, off=GAIN_ERROR):
    """Of up to `count` accepted episodes, the first violation, doubt and MISMATCH, in steps."""
    size = count + count // 2
    envs, rays = filtered(system, plant, sharing, size), system.rays(rng, size)
    named, m = envs.unwrapped.simulation.batch.named, plant.n_human
    share = np.where(rng.random(size) < 0.5, rng.uniform(0.95, 1.0, size), rng.random(size))
    # A wrong gain is tried from well inside, since at the edge nothing could report it in time.
    share *= reach(envs, rays) * (1.0 if off == GAIN_ERROR else 0.5)
    x, choose = rays[0] + rays[1] * share[:, None], system.adversary(rng, size)
    leads = choose(x, np.zeros(size, bool))[2]
    # How often each copy turns to another face, and its sensor, its gains and its human turn round.
    turning, *fickle = 10 ** rng.uniform(
        [[-2.7], [-2.5], [-3], [-3]], [[-1.3], [0], [-1], [-1]], (4, size)
    )
    signs = np.vstack([rng.choice([-1.0, 1.0], size), np.ones((2, size))])[..., None]
    fixed = rng.choice([1 - off, 1 + off], (size, 1))
    named["sensor"].T[:] = signs[0] * leads[:, system.sensors] * system.state_error
    accepted = start(envs, x, rays[0])
    queue = [np.zeros((size, 2 * m))] * plant.delay
    first, last = np.full((3, size), np.inf), np.zeros((size, 2 * m))
    for step in range(system.steps):
        asked, ways, leads, pushes = choose(x, rng.random(size) < turning)
        signs[rng.random((3, size)) < fickle] *= -1
        named["sensor"].T[:] = signs[0] * leads[:, system.sensors] * system.state_error
        person = asked * (signs[2] if isinstance(system, System) else 1.0)
        named["person"].T[:] = plant.human_limits.center + person * plant.human_limits.half_widths
        if pushes.size:  # a walker comes and goes
            named["pushes"].T[:] = pushes * np.where(rng.random((size, 1)) < 0.8, signs[2], 0.0)
        # What pushes outwards is strong, and what holds the plant back is weak.
        coming = queue[0] if queue else last
        gains = 1 + off * signs[1] * np.where(coming * np.tile(ways, 2) > 0, 1.0, -1.0)
        gains = gains if off == GAIN_ERROR else fixed + 0 * gains
        named["gains"].T[:] = gains[:, : len(named["gains"])]
        info = envs.step(asked * isinstance(system, System))[4]
        given = (info["human_input"], info["machine_input"])
        last = np.hstack([info["command"], 0 * ways] if sharing == "residual" else given)
        queue.append(last)
        acting = (gains * queue.pop(0)).reshape(size, 2, m).sum(axis=1)
        x, safe = system.moved(x, acting, info.get("disturbance", pushes), plant.dt)
        events = [~safe, np.isin(info["filter_status"], DOUBTS), info["filter_status"] == MISMATCH]
        first = np.where(events, np.minimum(first, step), first)
    assert off != GAIN_ERROR or np.abs(plant.wrap(x - info["state"])[accepted]).max() < 5e-3
    return first[:, accepted][:, :count]


def runge_kutta(rate, x, dt):
    a = rate(x)
    b = rate(x + dt / 2 * a)
    c = rate(x + dt / 2 * b)
    return x + dt / 6 * (a + 2 * b + 2 * c + rate(x + dt * c))


def row(name, arguments):
    system, rng, begun = (SYSTEMS | OTHERS)[name](), np.random.default_rng(0), time.process_time()
    sharings = [sharing for sharing in arguments.sharing if sharing in system.sharings]
    cases = list(itertools.product(sharings, arguments.delays))
    count, rays, firsts = math.ceil(arguments.episodes / len(cases)), system.rays(rng, RAYS), []
    shares = {sharing: [] for sharing in arguments.sharing}

    @functools.cache
    def reached(sharing, delay):
        return reach(filtered(system, plant_of(system, sharing, delay), sharing, RAYS), rays)

    for sharing, delay in cases:
        off = GAIN_ERROR * (1 + arguments.wrong)
        firsts.append(attack(system, plant_of(system, sharing, delay), sharing, count, rng, off))
        if not arguments.wrong and delay in (min(arguments.delays), max(arguments.delays)):
            ours, exact = reached(sharing, delay), reached(sharing, None)
            few = rays[:, : FEW_RAYS if isinstance(system, System) else RAYS]
            best = possible(system, plant_of(system, sharing, delay), sharing, few)
            of_best = ours[: len(best)].sum() / best.sum()
            shares[sharing].append(f"{ours.sum() / exact.sum():.0%} ({of_best:.0%})")
    violation, outside, mismatch = np.hstack(firsts)
    counts = [
        len(violation),
        *(np.isfinite(first).sum() for first in (violation, outside, mismatch)),
    ]
    if arguments.wrong:
        rest = [f"{(mismatch < violation).mean():.1%}"]
    else:
        rest = [", ".join(each) for each in shares.values()]
    cells = [name, *(f"{count:,}" for count in counts), *rest, f"{time.process_time() - begun:.0f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("systems", nargs="*", default=SYSTEMS, help=", ".join(SYSTEMS | OTHERS))
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--delays", type=int, nargs="+", default=range(6))
    parser.add_argument("--sharing", nargs="+", default=["add", "residual"])
    parser.add_argument("--wrong", action="store_true")
    arguments = parser.parse_args()
    reaches = [f"reach, {sharing}" for sharing in arguments.sharing]
    rest = ["reported first"] if arguments.wrong else reaches
    columns = ["system", "episodes", "violations", "in doubt", "MISMATCH", *rest, "seconds"]
    print(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
    for name in arguments.systems:
        row(name, arguments)


if __name__ == "__main__":
    main()
