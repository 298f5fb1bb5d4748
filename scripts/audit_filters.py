"""Audit the safety filters, and print the tables of docs/filters.md.

python scripts/audit_filters.py worst-case nonlinear linear risk paper
python scripts/audit_filters.py cbfpy          # in the environment that has the peers
"""

import argparse
import math
from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd

import hitl_gym as hg
from hitl_gym.evaluation.audit.audit import Audit

LINEAR, GAME, ROTOR = "hitl/Reachability-v0", "hitl/CooperativeGame-v0", "hitl/Multirotor-v0"


def pendulum() -> gym.Env:
    """An upright pendulum in a wind. With 2 states, it is filtered on a grid."""
    plant = hg.ControlAffinePlant(
        drift=lambda x: (x[1], 9.81 * math.sin(x[0]) - 0.1 * x[1]),
        human_gain=[0.0, 1.0],
        disturbance_gain=lambda x: (0.0, math.cos(x[0])),
        dt=0.05,
        states=["angle", "rate"],
        human_limits=(-2.0, 2.0),
        machine_limits=(-8.0, 8.0),
        disturbance_limits=(-0.5, 0.5),
    )
    return gym.make(
        "hitl/SharedControl-v0",
        plant=plant,
        human=hg.Noisy(hg.FeedbackHuman([12.0, 3.0]), 1.0),
        disturbance=hg.FeedbackHuman([0.0, 0.0], noise=1.0, correlation_time=1.0),
        safe_set=hg.Box([-0.8, -3.0], [0.8, 3.0]),
        start=hg.Box([-0.2, -0.3], [0.2, 0.3]),
    )


def cart_drift(x: np.ndarray) -> tuple[float, ...]:
    """A cart of 1 kg, with 0.1 kg at the end of a pole of 0.5 m."""
    sine, cosine = math.sin(x[1]), math.cos(x[1])
    push = 0.1 * sine * (0.5 * x[3] ** 2 - 9.81 * cosine) / (1 + 0.1 * sine**2)
    return x[2], x[3], push, (9.81 * sine - push * cosine) / 0.5


def cart_gain(x: np.ndarray) -> tuple[float, ...]:
    share = 1 / (1 + 0.1 * math.sin(x[1]) ** 2)
    return 0.0, 0.0, share, -share * math.cos(x[1]) / 0.5


def cart_pole() -> gym.Env:
    """With 4 states it needs a backup, here a linear gain that balances it mid-track."""
    gain, calm = np.array([-5.5, -48.0, -7.5, -10.5]), np.array([0.5, 0.06, 0.3, 0.3])
    plant = hg.ControlAffinePlant(
        cart_drift,
        cart_gain,
        dt=0.04,
        states=["position", "angle", "speed", "rate"],
        human_limits=(-1.5, 1.5),
        machine_limits=(-12.0, 12.0),
        substeps=2,
        backup=hg.Backup(gain=gain, terminal_set=hg.Box(-calm, calm), horizon=3.0),
    )
    return gym.make(
        "hitl/SharedControl-v0",
        plant=plant,
        human=hg.Noisy(hg.FeedbackHuman(gain / 2), 0.5),
        safe_set=hg.Box([-1.5, -0.5, -3.0, -4.0], [1.5, 0.5, 3.0, 4.0]),
        start=hg.Box(-calm, calm),
    )


def count_violations(envs: dict[str, gym.Env], episodes: int) -> pd.DataFrame:
    """A row for each plant and agent, over all the stress humans."""
    rows = []
    for name, env in envs.items():
        method = hg.SafetyFilter(env).certificate.method
        for agent in ("random", "hostile"):
            found = hg.audit(env, agent=agent, episodes=episodes, progress=True).to_frame()
            counts = found.episodes.sum(), found.violations.sum(), found.intervention_rate.mean()
            rows.append((name, method, agent, *counts))
    return pd.DataFrame(
        rows, columns=["plant", "method", "agent", "episodes", "violations", "changed"]
    )


def as_markdown(counts: pd.DataFrame) -> str:
    head = "| plant | method | agent | episodes | with a violation | steps changed |"
    row = "| {} | {} | {} | {:,} | {} | {:.0%} |"
    return "\n".join([head, "| --- " * 6 + "|", *(row.format(*one) for one in counts.to_numpy())])


def worst_case(episodes: int = 12_500) -> pd.DataFrame:
    return count_violations({name: gym.make(name) for name in (LINEAR, GAME)}, episodes)


def nonlinear(episodes: int = 1_250) -> pd.DataFrame:
    envs = {"pendulum": pendulum(), "cart-pole": cart_pole(), ROTOR: gym.make(ROTOR)}
    return count_violations(envs, episodes)


def linear(episodes: int = 250, prefix: str = "") -> pd.DataFrame:
    from filter_reach import PLANTS, shared_task

    # At 1 kHz, episodes end before the pole can fall.
    names = [name for name in PLANTS if name.startswith(prefix) and name != "cart-pole-1kHz"]
    envs = {name: gym.make("hitl/SharedControl-v0", **shared_task(name)) for name in names}
    return count_violations(envs, episodes)


def risk(episodes: int = 2_000) -> Iterator[tuple[str, Audit]]:
    yield "All the stress humans at risk=0.1", hg.audit(LINEAR, risk=0.1, episodes=episodes)
    echoing = hg.fit_human(hg.paper_logs(kind="ar"))
    for name, human in (("default", None), ("AR(0.9)", echoing)):
        for stated in (None, 0.1, 0.01):
            env = gym.make(LINEAR, human=human)
            humans = None if (human, stated) == (None, 0.01) else ["modelled", "noisier"]
            found = hg.audit(env, risk=stated, episodes=episodes, humans=humans)
            yield f"The {name} human at risk={stated}", found


def paper(episodes: int = 2_000) -> Iterator[tuple[str, Audit]]:
    """Both fits as the filter's model, on the paper's inputs and on inputs 1.5x as large."""
    for gain in (1.0, 1.5):
        logs = hg.paper_logs(gain=gain)
        person = {"as logged": hg.fit_human(hg.paper_logs(400, gain=gain, seed=1))}
        for method in ("paper", "censored"):
            wrapper = partial(hg.SafetyFilter, risk=0.1, model=hg.fit_human(logs, method=method))
            found = hg.audit(LINEAR, wrapper, episodes=episodes, humans=person)
            yield f"The {method} model at risk=0.1, inputs × {gain}", found


def cbfpy(episodes: int = 1_000) -> Iterator[tuple[str, Audit]]:
    from benchmarks.barriers import BarrierFilter

    for name in (LINEAR, GAME):
        for allowance in (False, True):
            wrapper = partial(BarrierFilter, allowance=allowance)
            yield f"{name}, allowance={allowance}", hg.audit(name, wrapper, episodes=episodes)


def main() -> None:
    parts = {
        part.__name__.replace("_", "-"): part
        for part in (worst_case, nonlinear, linear, risk, paper, cbfpy)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--episodes", type=int, help="for each stress human")
    arguments = parser.parse_args()
    for name in arguments.parts:
        found = parts[name]() if arguments.episodes is None else parts[name](arguments.episodes)
        if isinstance(found, pd.DataFrame):
            print(as_markdown(found), flush=True)
        else:
            for title, audit in found:
                print(f"\n{title}\n{audit}", flush=True)


if __name__ == "__main__":
    main()
