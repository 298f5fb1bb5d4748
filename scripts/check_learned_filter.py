"""Learn filters with the defaults, and count what they do on episodes that they have not met.

    python scripts/check_learned_filter.py [TASK ...] [--seeds 0 1 2] [--episodes 1000] [--out DIR]

A change is a step on which the executed command is not the person's.
"""

import argparse
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np

import hitl_gym as hg
from hitl_gym.evaluation.env_factory import vectorised
from hitl_gym.evaluation.episodes import run_episodes
from hitl_gym.support.intervals import binomial_interval


def lander():
    """Gymnasium's own heuristic, made laggy. A violation is a crash."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    kind = SimpleNamespace(unwrapped=SimpleNamespace(continuous=True))
    return hg.WithHuman(
        gym.make("LunarLanderContinuous-v3"),
        hg.Sticky(hg.PolicyHuman(lambda x: heuristic(kind, x.tolist())), 0.85),
        violation=lambda x, reward, terminated, info: terminated and reward < 0,
        success=lambda x, reward, terminated, info: terminated and reward > 0,
    )


def cart_pole():
    """A laggy balancer. A violation is the pole's fall, or the end of the track."""
    balance = hg.PolicyHuman(lambda x: int(0.02 * x[0] + 0.05 * x[1] + x[2] + 0.3 * x[3] > 0))
    return hg.WithHuman(
        gym.make("CartPole-v1"),
        hg.Sticky(balance, 0.7),
        violation=lambda x, reward, terminated, info: terminated,
    )


def acrobot():
    """An erratic person who swings it up. A violation is an elbow faster than 6.5 rad/s."""
    return hg.WithHuman(
        gym.make("Acrobot-v1"),
        hg.Erratic(hg.PolicyHuman(lambda x: 2 if x[5] > 0 else 0), 0.2),
        violation=lambda x, reward, terminated, info: abs(x[5]) > 6.5,
        success=lambda x, reward, terminated, info: terminated,
    )


def mountain_car():
    """An erratic driver who swings as hard as they can. A violation is nearing the left wall."""
    return hg.WithHuman(
        gym.make("MountainCarContinuous-v0"),
        hg.Erratic(hg.PolicyHuman(lambda x: [1.0 if x[1] >= 0 else -1.0]), 0.3),
        violation=lambda x, reward, terminated, info: x[0] < -1.1,
        success=lambda x, reward, terminated, info: terminated,
    )


TASKS = {
    "lander": lander,
    "cart-pole": cart_pole,
    "mountain-car": mountain_car,
    "acrobot": acrobot,
    "wheelchair": lambda: gym.make("hitl/Wheelchair-v0"),
}


def share(happened):
    low, high = binomial_interval(np.count_nonzero(happened), len(happened))
    return f"{np.mean(happened > 0):.1%} ({low:.1%} to {high:.1%})"


def measured(env, episodes):
    envs = vectorised(env, min(episodes, 250))
    limits = env.unwrapped.plant.human_limits
    widths = limits.high - limits.low
    tallies = {
        "success": lambda step: step.info.get("success", False),
        "changes": lambda step: step.info["machine_input"].any(axis=1),
        "size": lambda step: np.abs(step.info["machine_input"] / widths).mean(axis=1),
    }
    sums = run_episodes(envs, None, episodes, tallies=tallies)
    changed, size = (sums[name].sum() / sums["steps"].sum() for name in ("changes", "size"))
    return f"{share(sums['violations'])} | {share(sums['success'])} | {changed:.1%} | {size:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS)[:3], help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--risk", type=float, default=0.05)
    parser.add_argument("--out", type=Path, help="a folder to save the filters in")
    arguments = parser.parse_args()
    print("| task | filter | violated | succeeded | steps changed | mean change | CPU seconds |")
    print("| --- " * 7 + "|")
    for name in arguments.tasks:
        env = TASKS[name]()
        print(f"| {name} | none | {measured(env, arguments.episodes)} | |", flush=True)
        for seed in arguments.seeds:
            began = time.process_time()
            try:
                certificate = hg.learn_filter(env, arguments.risk, seed=seed, progress=False)
            except hg.NoGuaranteeError as refusal:
                print(f"| {name} | seed {seed} | {refusal} |", flush=True)
                continue
            spent = time.process_time() - began
            if arguments.out:
                certificate.save(arguments.out / f"{name}-{seed}.npz")
            row = measured(hg.SafetyFilter(env, certificate=certificate), arguments.episodes)
            print(f"| {name} | seed {seed} | {row} | {spent:.0f} |", flush=True)


if __name__ == "__main__":
    main()
