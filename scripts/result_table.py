"""Make the result tables of docs/agents.md, as Markdown.

    python scripts/result_table.py [Reachability CooperativeGame ...] [--seeds 5] [--workers 2]

Finished cells are kept in the folder, so it resumes. `--steps 1 --episodes 2` is a quick trial.
"""

import argparse
from pathlib import Path

import hitl_gym as hg
from hitl_gym.evaluation.table import COLUMNS, figures

LEARNERS = ["ppo", "ppo-lagrangian", "sac", "td3"]
# For each environment, the agents behind each filter. The first of all is also the machine alone.
# Behind the worst-case filter nothing is violated, so PPO with a Lagrangian would be PPO again.
TABLES = {
    "Reachability": {
        "none": ["mpc", "lqr", *LEARNERS],
        "worst-case": ["mpc", "lqr", "ppo", "sac", "td3"],
        "risk=0.1": ["mpc", "ppo"],
    },
    "CooperativeGame": {
        "none": ["critic", "mpc", "lqr", *LEARNERS],
        "worst-case": ["critic", "mpc", "lqr", "ppo", "sac", "td3"],
    },
    "CarFollowing": {"none": ["mpc", "lqr", "ppo"], "worst-case": ["mpc", "lqr", "ppo"]},
    "LaneKeeping": {"none": ["mpc", "lqr", "ppo"], "worst-case": ["mpc", "lqr", "ppo"]},
    "HiddenGoal": {"none": ["goal", "lqr", "ppo"], "worst-case": ["goal", "ppo"]},
    "Multirotor": {"none": ["mpc", "lqr", "ppo"], "worst-case": ["mpc", "lqr", "ppo"]},
}
SHOWN = {
    "return": "return",
    "gain": "gain",
    "violation_rate": "violations",
    "intervention_rate": "interventions",
}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("names", nargs="*", default=list(TABLES), help=", ".join(TABLES))
parser.add_argument("--agents", nargs="+", help="only these, beside each table's first")
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--episodes", type=int, default=100, help="for each seed")
parser.add_argument("--steps", type=int, help="of training; default: each agent's tuned number")
parser.add_argument("--workers", type=int)
parser.add_argument("--folder", type=Path, default="hitl-gym-results")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(TABLES):
    parser.error(f"there is no table {unknown.pop()}; choose from {', '.join(TABLES)}")


def line(row):
    cells = [" ".join(figures(row, column)).strip() for column in COLUMNS if column.metric in SHOWN]
    training = ["–", "–"]
    if row["curves"]:
        seconds = sum(curve["cpu_seconds"][-1] for curve in row["curves"]) / len(row["curves"])
        training = [
            f"{row['curves'][0]['steps'][-1]:,.0f}, {seconds:.0f} s",
            f"{row['training_violations']:,} / {row['training_episodes']:,}",
        ]
    return f"| {' | '.join([row['agent'], row['filter'], *cells, *training])} |"


for name in arguments.names:
    lines = {}
    for shield, agents in TABLES[name].items():
        results = hg.evaluate(
            f"hitl/{name}-v0",
            agents[:1] + [agent for agent in agents[1:] if agent in (arguments.agents or agents)],
            filters=shield,
            seeds=arguments.seeds,
            episodes=arguments.episodes,
            steps=arguments.steps,
            probes=0,
            workers=arguments.workers,
            folder=arguments.folder / name,
        )
        if results.failures:
            raise SystemExit(str(results))
        results.save(arguments.folder / name / f"{shield}.json")
        lines |= {(row["agent"], row["filter"]): line(row) for row in results.rows}
    print(f"### {name}\n")
    print(f"Seeds 0 to {arguments.seeds - 1}, {arguments.episodes} episodes each. ", end="")
    print(f"The machine alone is `{results.settings['machine_alone']}`.\n")
    print(f"| agent | filter | {' | '.join(SHOWN.values())} | steps, CPU | in training |")
    print("| --- " * 8 + "|", *lines.values(), sep="\n", end="\n\n", flush=True)
