"""Race the agents, in CPU seconds, to within 1.1x of the critic's cost in the cooperative game.

    python scripts/time_to_cost.py [--seeds 5] [--agents ppo sac td3] [--steps N]

All run behind the filter. A learner is tested after each round, off the clock, and stops at its
first success. The critic's way to stop early is a coarse grid. It is given the model, and the
learners are not.
"""

import argparse
import math
import statistics

import gymnasium as gym

import hitl_gym as hg
from hitl_gym.evaluation.agent_names import make_agent
from hitl_gym.evaluation.episodes import run_episodes

GAME, EPISODES, WITHIN = "hitl/CooperativeGame-v0", 200, 1.1
COARSE = 21

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--agents", nargs="+", default=["ppo", "sac", "td3"])
parser.add_argument("--steps", type=int, help="the most for a learner; default: its tuned number")
arguments = parser.parse_args()

env, tests = hg.SafetyFilter(gym.make(GAME)), hg.SafetyFilter(gym.make_vec(GAME, EPISODES))


def cost_of(agent):
    return -run_episodes(tests, agent, EPISODES)["return"].mean()


def is_there(agent):
    return cost_of(agent) <= bar


def report(label, agents):
    seconds = [a.history[-1]["cpu_seconds"] if is_there(a) else math.inf for a in agents]
    each = ", ".join(f"{s:.2f}" for s in seconds)
    print(f"{label}: median {statistics.median(seconds):.3f} s ({each}); inf is never", flush=True)


best = cost_of(make_agent("critic", env).learn())  # which also loads the compiled code
bar, seeds = WITHIN * best, range(arguments.seeds)
print(f"The critic's cost is {best:.3f}, so the bar is {bar:.3f}")
report("critic", [make_agent("critic", env, seed).learn() for seed in seeds])
coarse = [make_agent("critic", env, seed, nodes=COARSE).learn() for seed in seeds]
report(f"critic on {COARSE} x {COARSE} nodes", coarse)
for name in arguments.agents:
    report(name, [make_agent(name, env, s).learn(arguments.steps, until=is_there) for s in seeds])
