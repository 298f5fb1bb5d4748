"""Measure the filter and the baselines on hitl/Wheelchair-v0, for docs/agents.md.

    python scripts/check_wheelchair.py [drivers] [table] [stress] [--episodes N] [--steps N]

Collisions are judged from the flat's rectangles and the chair's equations, written out again here.
The judge reads neither the environment's cost nor its map.
"""

import argparse
import itertools
import math
import time
from dataclasses import replace

import gymnasium as gym
import numba
import numpy as np

import hitl_gym as hg
from hitl_gym.envs.scenarios.wheelchair import FURNITURE, WALLS
from hitl_gym.envs.scenarios.wheelchair import scenario as wheelchair
from hitl_gym.envs.vector import SharedControlVectorEnv
from hitl_gym.evaluation.audit.agents import pressing_agent
from hitl_gym.evaluation.audit.humans import stress_humans
from hitl_gym.evaluation.episodes import play
from hitl_gym.evaluation.handover import Plain
from hitl_gym.evaluation.table import figures, measured

NAME = "hitl/Wheelchair-v0"
STEPS = gym.spec(NAME).max_episode_steps
BOXES = np.array([*WALLS, *FURNITURE.values()])
PIECES = 25  # of a step that comes near anything


@numba.njit
def gaps(x):
    """From the chair to the nearest fixed thing, and to the walker, in m."""
    nearest = min(x[0], x[1], 10 - x[0], 6 - x[1])
    for k in range(len(BOXES)):
        across = max(BOXES[k, 0] - x[0], x[0] - BOXES[k, 2], 0.0)
        up = max(BOXES[k, 1] - x[1], x[1] - BOXES[k, 3], 0.0)
        nearest = min(nearest, math.sqrt(across**2 + up**2))
    return nearest - 0.32, math.sqrt((x[0] - x[5]) ** 2 + (x[1] - x[6]) ** 2) - 0.57


@numba.njit
def move(start, at, u, d, h, out):
    """out = start + h·rate(at). `out` may be `start` or `at`."""
    heading, speed, turn = at[2], at[3], at[4]
    push, twist = 5 * (u[0] - speed), 5 * (u[1] - turn)
    push, twist = push / math.sqrt(1 + push**2 / 1.25**2), twist / math.sqrt(1 + twist**2 / 1.8**2)
    rate = (speed * math.cos(heading), speed * math.sin(heading), turn, push, twist, d[0], d[1])
    for r in range(7):
        out[r] = start[r] + h * rate[r]


@numba.njit
def judge(before, after, commands, walks, running, least):
    """Lower `least` (episodes, 2) to each gap over a step; the walker's counts while moving."""
    x, middle = np.empty(7), np.empty(7)
    for i in np.flatnonzero(running):
        (fixed, walker), (fixed_after, walker_after) = gaps(before[i]), gaps(after[i])
        fastest = max(abs(before[i, 3]), abs(after[i, 3]))  # the speed is monotone over a step
        clear = fixed + fixed_after > 0.1 * fastest
        clear &= fastest <= 0.02 or walker + walker_after > 0.1 * (fastest + math.sqrt(2))
        x[:] = before[i]
        for piece in range(PIECES if clear else 1, PIECES + 1):
            move(x, x, commands[i], walks[i], 0.05 / PIECES, middle)
            move(x, middle, commands[i], walks[i], 0.1 / PIECES, x)
            if piece == PIECES:
                assert clear or math.hypot(x[0] - after[i, 0], x[1] - after[i, 1]) < 1e-4
                x[:] = after[i]
            fixed, walker = gaps(x)
            least[i, 0] = min(least[i, 0], fixed)
            least[i, 1] = min(least[i, 1], walker if abs(x[3]) > 0.02 else np.inf)


class Hunter(hg.Human):
    """Lies in wait 0.6 to 4 m off, through walls, and runs at the chair once it is under way."""

    def bind(self, seat):
        batch, plan, noise = seat.batch, seat.batch.memory(4), seat.noise(3)

        def act():
            x, draws = batch.state, noise()
            lead = 0.3 * x[3] * np.array([np.cos(x[2]), np.sin(x[2])])
            caught = np.hypot(*(x[:2] - x[5:])) < 0.4
            anew = (batch.steps == 0) | (plan[3] > 0) & caught
            distance, bearing, speed = np.abs(draws[0]) + 0.6, 9 * draws[1], np.abs(draws[2]) / 2
            plan[:, anew] = np.array([distance.clip(0, 4), bearing, speed, 0 * speed])[:, anew]
            lair = x[:2] + plan[0] * np.array([np.cos(plan[1]), np.sin(plan[1])])
            waiting = np.hypot(*(lair - x[5:])) < 0.3
            plan[3] += waiting & ((np.abs(x[3]) > plan[2]) | (draws[2] > 1.8))
            seat.out[:] = (np.where(plan[3] > 0, x[:2] + lead, lair) - x[5:]) / 0.1

        return act


def run(scenario, episodes, filtered, agent="idle", seed=0, steps=STEPS):
    """Each episode's least gaps, success, steps, changed steps, metres driven and cost."""
    envs = SharedControlVectorEnv(scenario, episodes, steps)
    actor = Plain(pressing_agent(agent, scenario, seed))
    least, sums = np.full((episodes, 2), np.inf), np.zeros((5, episodes))
    for step in play(hg.SafetyFilter(envs) if filtered else envs, actor, seed):
        info = step.info
        given = (step.info_before["state"], info["state"], info["command"], info["disturbance"])
        judge(*map(np.ascontiguousarray, given), step.running, least)
        changed = (info["command"] != info["human_input"]).any(axis=1)
        metres = 0.1 * np.abs(info["state"][:, 3])
        sums += step.running * np.array(
            [info["success"], step.running, changed, metres, info["cost"]]
        )
    return least, *sums


def drivers(episodes=2_000):
    print(
        "| driver | filter | arrives | collides | mean time | steps changed |\n"
        + "| --- " * 6
        + "|"
    )
    for (name, task), filtered in itertools.product(
        {"steady": {"tremor": 0}, "tremor": {}}.items(), (False, True)
    ):
        least, success, steps, changed, *_ = run(wheelchair(**task), episodes, filtered)
        print(
            f"| {name} | {'on' if filtered else 'off'} | {success.mean():.1%} "
            f"| {(least < 0).any(axis=1).mean():.1%} | {0.1 * steps[success > 0].mean():.2f} s "
            f"| {changed.sum() / steps.sum():.2%} |",
            flush=True,
        )


def anywhere(scenario):
    """The same task from rest all over the flat, so that a short episode meets all of it."""
    rng = np.random.default_rng(0)
    states = rng.choice(scenario.starts.states, 20_000)
    states[:, :3] = rng.uniform((0, 0, -math.pi), (10, 6, math.pi), (len(states), 3))
    return replace(scenario, starts=[x for x in states if gaps(x)[0] > 0.02])


def stress(episodes=100_000, steps=STEPS):
    scenario = wheelchair() if steps == STEPS else anywhere(wheelchair())
    start = scenario.starts.states[0]
    humans = stress_humans(scenario.human, scenario.plant, scenario.safe_set, start, steps)
    # No reward here draws an agent to an edge, so the audit's greedy agent is its hostile one.
    walkers = {"stroller": scenario.disturbance, "hunter": Hunter()}
    cells = list(itertools.product(walkers, ("idle", "random", "hostile"), humans))
    size, total = -(-episodes // len(cells)), np.zeros(4, int)
    for k, (walker, agent, human) in enumerate(cells):
        task = replace(scenario, human=humans[human], disturbance=walkers[walker])
        least, success, taken, _, metres, cost = run(task, size, True, agent, k * size, steps)
        counts = [*(least < 0).sum(axis=0), np.count_nonzero(cost), taken.sum()]
        total += np.array(counts, int)
        print(
            f"{walker:9}{agent:8}{human:10} collisions {counts[0]} + {counts[1]}, least gaps "
            f"{least.min(axis=0).round(4)} m, drove {metres.mean():.1f} m, arrived "
            f"{success.mean():.0%}, {time.process_time():.0f} s",
            flush=True,
        )
    print(
        f"{size * len(cells):,} episodes, {total[3]:,} steps: {total[0]} collisions with anything "
        f"fixed, {total[1]} with the walker, {total[2]} by the environment's own cost"
    )


def table(episodes=1_000):
    agents = {"autopilot": "blend"}
    agents |= {name: name for name in ("blend", "confidence-blend", "take-over", "filter-alone")}
    settings = {"autopilot": {"share": 1.0}}
    results = hg.evaluate(
        NAME, agents, settings=settings, seeds=1, episodes=episodes, probes=0, workers=1
    )
    shown = ("success_rate", "violation_rate", "time_to_finish", "change_rate", "command_change")
    known = {column.metric: column for part in measured(results.rows, ()) for column in part}
    columns = [known[name] for name in shown]
    print("| agent |", " | ".join(shown), "|\n" + "| --- " * 6 + "|")
    for row in results.rows:
        cells = (" ".join(figures(row, column)).strip() for column in columns)
        print(f"| {row['agent']} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (drivers, table, stress)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--episodes", type=int, help="for a quicker trial")
    parser.add_argument("--steps", type=int, help="cut stress episodes short, and start anywhere")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(parts)}")
    for name in arguments.parts:
        sizes = {"episodes": arguments.episodes, "steps": name == "stress" and arguments.steps}
        parts[name](**{size: value for size, value in sizes.items() if value})
