"""Measure CopilotAgent with its defaults, for docs/lander.md.

    python scripts/check_copilot.py [TASK ...] [--episodes N] [--seeds N] [--keep DIR]

Each training seed flies its own N episodes, and a row pools them. A baseline flies them all, and
a person alone the first N. Intervals are exact, at 95%, and are over episodes.
"""

import argparse
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from hitl_agents import BlendingAgent, ConfidenceBlendingAgent, CopilotAgent

import hitl_gym as hg
from hitl_gym.envs.scenarios.wheelchair import driver
from hitl_gym.evaluation.episodes import run_episodes
from hitl_gym.evaluation.metrics import change
from hitl_gym.humans.modifiers import Absent
from hitl_gym.support.intervals import binomial_interval

PILOT, WEAK = hg.LanderPilot(), hg.LanderPilot(approach=0.1)
HASTY = hg.LanderPilot(position=0.7, drift=1, tilt=14, spin=12, height=8, climb=9, approach=1.2)


def changing_pad(t, x):
    """For two seconds the pilot heads for the place that is four along from the pad."""
    aimed = x.copy()
    aimed[:, 8] -= np.copysign(0.8, x[:, 8]) * (t < 2.0)
    return PILOT.predict(aimed)


PILOTS = {
    "noisy": hg.Erratic(PILOT, 0.3),
    "laggy": hg.Sticky(PILOT, 0.85),
    "no errors": PILOT,
    "no pilot": hg.ConstantHuman(),
    "other gains, laggy": hg.Sticky(HASTY, 0.85),
    "0.2 s late, Gaussian noise": hg.Noisy(hg.Delayed(PILOT, 0.2), 0.3),
    "changes pad, laggy": hg.Sticky(hg.BatchScriptedHuman(changing_pad), 0.85),
    "weaker": WEAK,
    "weaker, noisy": hg.Erratic(WEAK, 0.3),
    "weaker, laggy": hg.Sticky(WEAK, 0.85),
}
HALF_RANGES = np.array([0.75, 0.8])
DRIVERS = {
    "tremor 0.8, the default": hg.Noisy(driver(), 0.8 * HALF_RANGES),
    "tremor 1.5": hg.Noisy(driver(), 1.5 * HALF_RANGES),
    "laggy": hg.Sticky(driver(), 0.85),
    "no driver": Absent(driver()),
}
BASELINES = {
    "blend": BlendingAgent,
    "confidence-blend": ConfidenceBlendingAgent,
    "blend, share 1": partial(BlendingAgent, share=1.0),
}


def seekers():
    seeker = gym.make("hitl/HiddenGoal-v0").unwrapped.human
    return {
        "the default": seeker,
        "erratic": hg.Erratic(seeker, 0.3),
        "laggy": hg.Sticky(seeker, 0.85),
        "noisy": hg.Noisy(seeker, 1.0),
        "no person": Absent(seeker),
    }


def trained(name, seed, folder):
    file = folder and folder / f"{name.removeprefix('hitl/')}-{seed}.npz"
    if file and file.exists():
        return CopilotAgent.load(file, gym.make(name))
    agent = CopilotAgent(gym.make(name), seed).learn()
    if file:
        agent.save(file)
    return agent


def outcomes(name, human, agent, first, episodes):
    """Each episode's success, violations, steps, summed change of the command and return."""
    copies = min(episodes, 50 if "Lander" in name else 1000)
    with closing(gym.make_vec(name, copies, human=human)) as envs:
        ranges = 2 * envs.plant.human_limits.half_widths
        tallies = {"success": lambda step: step.info.get("success", False)}
        tallies["change"] = partial(change, ranges)
        sums = run_episodes(envs, agent, episodes, first, tallies)
    return np.array([sums[key] for key in ("success", "violations", "steps", "change", "return")])


def percent(events):
    low, high = binomial_interval(np.count_nonzero(events), len(events))
    return f"{np.mean(events > 0):.1%} ({100 * low:.1f} to {100 * high:.1f})"


def row(person, helper, runs):
    success, violations, steps, changes, returns = np.hstack(runs)
    failures = ", ".join(str(np.count_nonzero(run[0] == 0)) for run in runs)
    print(
        f"| {person} | {helper} | {len(steps):,} | {percent(success)} | {percent(violations)} "
        f"| {changes.sum() / steps.sum():.1%} | {returns.mean():.3f} | {failures} |",
        flush=True,
    )


def microseconds(agent):
    """Of one `predict`, in a plain loop over an episode's observations."""
    env = agent.env
    seen = [env.reset(seed=0)[0], *(env.step(np.zeros(2))[0] for _ in range(50))] * 100
    started = time.process_time()
    for observation in seen:
        agent.predict(observation)
    return 1e6 * (time.process_time() - started) / len(seen)


def table(name, people, baselines, episodes, seeds, folder):
    copilots = [trained(name, seed, folder) for seed in range(seeds)]
    seconds = ", ".join(f"{agent.history[-1]['cpu_seconds']:.0f}" for agent in copilots)
    print(f"\n{name}: trained in {seconds} s; predict takes {microseconds(copilots[0]):.0f} µs")
    print("| person | machine | episodes | success | crash | change | return | failures by seed |")
    teams = {label: [kind(gym.make(name))] * seeds for label, kind in baselines.items()}
    for person, human in people.items():
        for label, agents in {"none": [None], **teams, "copilot": copilots}.items():
            runs = [outcomes(name, human, a, k * episodes, episodes) for k, a in enumerate(agents)]
            row(person, label, runs)


if __name__ == "__main__":
    tasks = {
        "lander": ("hitl/Lander-v0", PILOTS, {}),
        "wheelchair": ("hitl/Wheelchair-v0", DRIVERS, BASELINES),
        "goals": ("hitl/HiddenGoal-v0", seekers(), {}),
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=list(tasks), help=", ".join(tasks))
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder of copilots, to save in and reuse")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(tasks):
        parser.error(f"there is no task {unknown.pop()}; choose from {', '.join(tasks)}")
    for task in arguments.tasks:
        table(*tasks[task], arguments.episodes, arguments.seeds, arguments.keep)
