"""The monitor's time for a step, against an earlier release's at the same error.

mkdir /tmp/old && git archive ff06b65 hitl_gym | tar -x -C /tmp/old
python scripts/time_monitor.py /tmp/old

Both play the same episodes, with random actions. The error is the root mean square of
`info["risk"]` less the earlier release's count over 8,192 futures, without that count's own noise.
Each release is run with its default samples, and with as many as match the other's error.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import gymnasium as gym
import numpy as np

import hitl_gym as hg

MANY, DEFAULT = 8192, 128
TASKS = {"a fitted human with feedback": 3000, "the same, filtered": 2000, "the multirotor": 4000}


def play(task, samples, rounds, folder):
    """Print the least time of a step in so many rounds, the risks, and a sum of the states."""
    if not os.path.exists(path := os.path.join(folder, "human.json")):
        hg.fit_human(hg.paper_logs(kind="feedback")).save(path)
    if "multirotor" in task:
        env = gym.make("hitl/Multirotor-v0")
    else:
        env = gym.make("hitl/Reachability-v0", human=hg.load_human(path))
    env = hg.ReachabilityMonitor(
        hg.SafetyFilter(env) if "filtered" in task else env, samples=samples
    )
    actions, times = np.random.default_rng(1).uniform(-1, 1, (TASKS[task], 2)).astype("f4"), []
    for _ in range(rounds):
        env.reset(seed=1)
        risks, began = [], time.process_time()
        for action in actions:
            *_, terminated, truncated, info = env.step(action)
            risks.append(info["risk"])
            if terminated or truncated:
                env.reset()
        times.append((time.process_time() - began) / len(actions))
    print(json.dumps([1e6 * min(times), risks, info["state"].sum()]))


def run(release, *arguments):
    path = {"PYTHONPATH": os.pathsep.join([release, os.environ.get("PYTHONPATH", "")])}
    command = [sys.executable, __file__, "--play", json.dumps(arguments)]
    output = subprocess.check_output(command, env=os.environ | (path if release else {}))
    return json.loads(output)


def compare(task, earlier, folder):
    _, true, end = run(earlier, task, MANY, 1, folder)
    true = np.array(true)

    def measured(release, samples):
        time, risks, state = run(release, task, samples, 3, folder)
        assert np.isclose(state, end), "the releases played different episodes"
        # The earlier release's first futures are among those of its own count.
        noise = (true * (1 - true)).mean() / MANY * (1 if release else -1)
        return samples, time, np.sqrt(((risks - true) ** 2).mean() + noise)

    old, new = measured(earlier, DEFAULT), measured("", DEFAULT)
    ratio = (old[2] / new[2]) ** 2
    pairs = [(old, new), (measured(earlier, round(DEFAULT * ratio)), new)]
    for pair in [*pairs, (old, measured("", max(32 * round(DEFAULT / ratio / 32), 32)))]:
        cells = " | ".join(f"{n} | {time:.1f} | {error:.4f}" for n, time, error in pair)
        print(f"| {task} | {cells} | {pair[0][1] / pair[1][1]:.1f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", nargs="?", help="a folder that holds the earlier hitl_gym")
    parser.add_argument("--play", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.play:
        play(*json.loads(arguments.play))
        return
    if not arguments.earlier:
        parser.error("give the folder of the earlier release")
    print("| task | earlier: samples | µs | error | now: samples | µs | error | faster |")
    print("| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for task in TASKS:
            compare(task, arguments.earlier, folder)


if __name__ == "__main__":
    main()
