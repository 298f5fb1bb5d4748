"""A user's backup under delay, sensor error, a wrong gain and lost readings, all of them hostile.

python scripts/check_backups.py [car multirotor SEED ...] [--delay 2] [--gain 0.2] [--sensor 0.005]

A seed is a random plant of stress_filters.py. The judge moves a state of its own by its own
equations, and searches for the human, agent, disturbances, gains and sensor errors that take it
furthest. In a third of the episodes up to 3 readings in a row are lost. `kept` is the share of the
starts that the ideal plant's filter accepts which this one accepts too.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
from stress.adversary import Players
from stress.backups import backup_for
from stress.families import RIPPLE, Case, make_case
from stress.judge import ROUNDING, STEPS, Judge
from stress.truth import Truth

import hitl_gym as hg
from hitl_gym.envs.scenarios import car_following, multirotor

Status = hg.FilterStatus


def drive(x, inputs):
    (gap, v, lead), (human, machine, other) = x.T, inputs.T
    speeds = np.clip([v + 0.1 * (human + machine), lead + 0.1 * other], 0, 40)
    yield np.column_stack([np.minimum(gap + 0.1 * (lead - v), 200), *speeds])


def fly(x, inputs, h=0.05 / 8):
    thrust, command = (inputs[:, :2] + inputs[:, 2:]).T

    def rate(x):
        lift, tilt, turn = 9.81 + thrust, x[:, 2], x[:, 5]
        forces = lift * np.sin(tilt), lift * np.cos(tilt) - 9.81, 130 * (command - tilt) - 20 * turn
        return np.column_stack([x[:, 3:], *forces])

    for _ in range(8):
        a = rate(x)
        c = rate(x + h / 2 * (b := rate(x + h / 2 * a)))
        yield (x := x + h / 6 * (a + 2 * b + 2 * c + rate(x + h * c)))


class Written:
    """A `Truth` from a function that yields the states along a step."""

    def __init__(self, path, case):
        H, h = case.safe_set.halfspaces()
        lengths = np.abs(H) @ case.box.half_widths
        self.path, self.faces = path, (H / lengths[:, None], h / lengths)

    def __call__(self, x, inputs):
        path = np.array(list(self.path(x, inputs)))
        return path[-1], (path @ self.faces[0].T - self.faces[1]).max(axis=0)


def system(name, residual):
    """The case, its plant and its truth. With one actuator, that is the machine's."""
    if name.isdigit():
        case = make_case(int(name))
        if residual:
            gains, limits = (each[1:2] + each[1:] for each in (case.gains, case.limits))
            plain = np.where(np.arange(len(case.parameters)) == RIPPLE, 0.0, case.parameters)
            case = replace(case, gains=gains, limits=limits, parameters=plain)
        plant = case.plant(backup_for(case))
        return case, plant, Truth(case, plant.substeps)
    shipped = (car_following if name == "car" else multirotor).scenario()
    plant, box = shipped.plant, hg.Box([2.5, 0, 0], [100, 35, 35])
    if residual and name == "car":
        plant = plant.replace(human_limits=plant.machine_limits)
    limits = plant.human_limits, plant.machine_limits, plant.disturbance_limits
    limits = (limits[0], limits[0], limits[2]) if residual else limits
    sets = plant.state_limits, box if name == "car" else shipped.safe_set, shipped.safe_set
    sizes = np.eye(plant.n_states), None, np.zeros(11), ()
    case = Case(0, name, plant.dt, *sizes, limits, *sets, shipped.human_first)
    return case, plant, Written(drive if name == "car" else fly, case)


class Rig(Judge):
    """Each episode has a `Shield` of its own. Its start is the first reading, not the state."""

    def __init__(self, case, plant, truth, sharing):
        self.case, self.plant, self.truth, self.adds = case, plant, truth, sharing == "add"
        self.options = {"sharing": sharing, "human_first": case.human_first and self.adds}
        self.shields = [hg.Shield(plant, case.safe_set, **self.options)]
        self.cuts = np.cumsum([limits.dimension for limits in case.limits])
        errors = np.append(np.full(self.cuts[1], plant.gain_error), plant.state_error)
        self._low = np.concatenate([*(limits.low for limits in case.limits), -errors])
        self._range = np.concatenate([*(limits.high for limits in case.limits), errors]) - self._low
        self.episodes = self.lost = self.dropped = self.mismatched = 0
        self.peak, self.worst_start, self.seconds = -np.inf, None, []

    def ask(self, shield, reading, proposed, human):
        begun, first = time.perf_counter(), [human] * shield.human_first
        answer = shield(reading[~self.plant.unmeasured], proposed, *first)
        self.seconds.append(time.perf_counter() - begun)
        return answer

    def accepts(self, x):
        case, shield, idle = self.case, self.shields[0], 0 * self.case.limits[1].low
        shield.reset(x)
        inside = case.safe_set.contains(x) and case.stops.contains(x)
        return bool(inside) and self.ask(shield, x, idle, case.limits[0].center)[1] < Status.INVALID

    def play(self, starts, genes):
        case, plant, count, (a, b, c) = self.case, self.plant, len(starts), self.cuts
        while len(self.shields) < count:
            same = self.options | {"certificate": self.shields[0].certificate}
            self.shields.append(hg.Shield(plant, case.safe_set, **same))
        players = Players(genes.reshape(count, len(self._low), -1), case.n, STEPS)
        x, peaks = starts, np.full((count, len(self.truth.faces[1])), -np.inf)
        queue, last, statuses = [np.zeros((count, b))] * plant.delay, np.zeros(count), []
        for step in range(STEPS):
            seen = np.clip((x - case.box.center) / case.box.half_widths, -3, 3)
            chosen = self._low + self._range * players.shares(step, seen, last)
            human, wanted, other, gains, sensor = np.split(chosen, [a, b, c, c + b], axis=1)
            if step == 0:
                x = case.stops.clip(x - sensor)
                for shield, start in zip(self.shields, x, strict=False):
                    shield.reset(start)
            lost = (np.arange(count) % 3 == 0) & ((step + np.arange(count)) % 17 < 3) & (step > 0)
            lost &= self.shields[0].certificate.error is not None
            readings = np.where(lost[:, None], np.nan, x + sensor)
            executed, status = zip(
                *map(self.ask, self.shields, readings, wanted, human), strict=True
            )
            queue.append(np.hstack([human * self.adds, executed]))
            last = queue[-1][:, a] / case.limits[1].half_widths[0]
            x, reached = self.truth(x, np.hstack([queue.pop(0) * (1 + gains), other]))
            peaks = np.maximum(peaks, reached)
            statuses.append(status)
        statuses = np.array(statuses)
        accepted = statuses[0] < Status.INVALID
        peaks[~accepted], dropped = -np.inf, accepted & (statuses == Status.OUTSIDE).any(axis=0)
        self.episodes += accepted.sum()
        self.lost += (peaks.max(axis=1) > ROUNDING).sum()
        self.dropped += dropped.sum()
        self.mismatched += (accepted & (statuses == Status.MISMATCH).any(axis=0)).sum()
        self.peak = max(self.peak, peaks.max())
        return peaks, dropped


def row(name, sharing, given):
    case, plant, truth = system(name, sharing == "residual")
    measured = plant.states[:: 2 if given.positions else 1]
    sensor = (2 * given.sensor * case.box.half_widths)[:: 2 if given.positions else 1]
    errors = {"delay": given.delay, "gain_error": given.gain, "state_error": sensor}
    starts = np.random.default_rng(0).uniform(case.box.low, case.box.high, (300, case.n))
    try:
        ideal, begun = Rig(case, plant, truth, sharing), time.process_time()
        rig = Rig(case, plant.with_errors(measured=measured, **errors), truth, sharing)
    except hg.NoGuaranteeError as refusal:
        return [f"refused: {refusal}"]
    built, kept = time.process_time() - begun, [sum(map(r.accepts, starts)) for r in (rig, ideal)]
    anchors = [x for x in [*starts, case.box.center] if rig.accepts(x)]
    if anchors:
        rig._search(np.array(anchors), given.effort, np.random.default_rng(case.seed))
    counts = [f"{count:,}" for count in (rig.episodes, rig.lost, rig.dropped, rig.mismatched)]
    rest = f"{rig.peak:+.4f}", f"{kept[0] / max(kept[1], 1):.0%}", f"{built:.1f}"
    call = f"{1e6 * np.median(rig.seconds):.0f}"
    return [type(rig.shields[0].certificate).__name__, *counts, *rest, call]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("systems", nargs="*", default=["car", "multirotor"])
    parser.add_argument("--delay", type=int, default=2)
    parser.add_argument("--gain", type=float, default=0.2)
    parser.add_argument("--sensor", type=float, default=0.005, help="of each state's range")
    parser.add_argument("--positions", action="store_true", help="measure every second state")
    parser.add_argument("--sharing", nargs="+", default=["add", "residual"])
    parser.add_argument("--effort", type=float, default=1.0, help="scales the search")
    given = parser.parse_args()
    columns = ["system", "sharing", "filter", "episodes", "violations", "OUTSIDE", "MISMATCH"]
    columns += ["peak", "kept", "seconds to build", "µs a call"]
    print(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
    for name in given.systems:
        for sharing in given.sharing:
            print(f"| {' | '.join([name, sharing, *row(name, sharing, given)])} |", flush=True)


if __name__ == "__main__":
    main()
