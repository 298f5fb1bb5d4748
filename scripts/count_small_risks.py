"""Set risks of about 0.001, from the monitor and from `propagate`, beside exact or counted ones.

python scripts/count_small_risks.py [--episodes 1000000]

Each problem's safe set is sized from a first set of episodes. The true risk is exact for the
Gaussian problems, and otherwise counted over plain episodes of a vector environment. "Gain" is how
many times longer that environment takes for a plain count with the same root-mean-square error.
"""

import argparse
import math
import time

import gymnasium as gym
import numpy as np
from scipy import stats

import hitl_gym as hg

ID, RISK, COPIES = "hitl/SharedControl-v0", 0.001, 2000


def swing(x, u):
    return x[1], -9.8 * math.sin(x[0]) - 0.3 * x[1] + u[0]


def roll(x, u):
    return u[0] * math.cos(x[2]), u[0] * math.sin(x[2]), u[1]


def band(n, state, both=False):
    """The safe sets that bound one state, and the size that a path (steps, n, paths) needs."""

    def safe_set(size):
        high = np.where(np.arange(n) == state, size, np.inf)
        return hg.Box(-high if both else np.full(n, -np.inf), high)

    return safe_set, lambda x: (np.abs(x[:, state]) if both else x[:, state]).max(axis=0)


def posts():
    def clearance(x):
        return np.minimum(np.hypot(x[0] - 0.8, x[1] - 0.7), np.hypot(x[0] - 0.9, x[1] + 0.8))

    def safe_set(size):
        return hg.LevelSet(
            lambda x: (
                math.hypot(x[0] - 0.8, x[1] - 0.7) + size,
                math.hypot(x[0] - 0.9, x[1] + 0.8) + size,
            )
        )

    return safe_set, lambda x: -clearance(x.swapaxes(0, 1)).min(axis=0)


def fitted(plant, human):
    task = gym.make(ID, 100, plant=plant, human=human, safe_set=(-np.inf, np.inf))
    return hg.fit_human(hg.record(task, episodes=60), restarts=1)


def problems():
    """The name, plant, human, horizon and safe sets of each, and whether it is Gaussian."""
    walk, white = (hg.LinearPlant([[kept]], [1.0]) for kept in (1.0, 0.3))
    cart = hg.LinearPlant.from_continuous([[0, 1], [0, -0.5]], [0, 1], dt=0.1, human_limits=(-3, 3))
    noise = hg.Noisy(hg.ConstantHuman(), 1.0)
    yield "a random walk, `rare=True`", walk, noise, 10, band(1, 0), True
    steering = hg.FeedbackHuman([[0.3]], noise=1.0, correlation_time=2.0)
    yield "feedback and coloured noise", walk, steering, 10, band(1, 0, True), True
    yield "short memory", white, hg.FeedbackHuman([[0.1]], noise=1.0), 20, band(1, 0), True
    paper = gym.make("hitl/Reachability-v0").unwrapped.plant
    for kind, name in (("ar", "memory"), ("feedback", "feedback")):
        human = hg.fit_human(hg.paper_logs(kind=kind), restarts=1)
        yield f"a fitted human with {name}", paper, human, 10, band(2, 1), False
    driver = hg.FeedbackHuman([[2.0, 1.5]], noise=0.8, correlation_time=0.3)
    yield "one fitted on a cart", cart, fitted(cart, driver), 20, band(2, 0, True), False
    jerky = fitted(cart, hg.Sticky(hg.Noisy(hg.FeedbackHuman([[2.0, 1.5]]), 0.8), 0.7))
    yield "one fitted who holds and jerks", cart, jerky, 10, band(2, 0), False
    pendulum = hg.NonlinearPlant(swing, states=2, inputs=1, dt=0.1, human_limits=(-12, 12))
    shaky = hg.Lagged(hg.Noisy(hg.ConstantHuman([2.0]), 7.0), 0.2)
    yield "a pendulum, pushed to the limits", pendulum, shaky, 15, band(2, 0), False
    chair = hg.NonlinearPlant(roll, states=3, inputs=2, dt=0.1, human_limits=(-3, 3))
    wandering = hg.Noisy(hg.ConstantHuman([1.0, 0.0]), [0.4, 1.0])
    yield "a chair between two posts", chair, wandering, 10, posts(), False
    rotor = gym.make("hitl/Multirotor-v0", distraction_rate=0.2).unwrapped
    yield "the multirotor", rotor.plant, rotor.human, 20, band(6, 3), False


def played(task, horizon, episodes, seed, key):
    """An entry of `info` in blocks of episodes, each (steps, ..., copies)."""
    envs = gym.make_vec(ID, COPIES, threads=1, **task)
    idle = np.zeros(envs.action_space.shape)
    for first in range(0, episodes, COPIES):
        envs.reset(seed=seed + first)
        yield np.array([envs.step(idle)[4][key].T for _ in range(horizon)])


def exact_risk(plant, human, horizon, box):
    """For one state, with white or coloured noise and linear feedback."""
    gain, tau = getattr(human, "gain", np.zeros(1)).item(), getattr(human, "correlation_time", 0)
    lags = np.subtract.outer(*[np.arange(horizon)] * 2)
    response = np.tril((plant.A.item() - gain) ** np.abs(lags))
    noise = np.exp(-np.abs(lags) * plant.dt / tau) if tau else np.eye(horizon)
    law = stats.multivariate_normal(cov=response @ noise @ response.T, abseps=2e-6, seed=0)
    return 1 - law.cdf(np.full(horizon, box.high), lower_limit=np.full(horizon, box.low))


def timed(call, times):
    call(0)
    began = time.process_time()
    return np.array([call(seed) for seed in range(times)]), (time.process_time() - began) / times


def cells(risks, seconds, true, plain):
    error = np.sqrt(((risks / true - 1) ** 2).mean())
    factor = np.exp(np.median(np.abs(np.log(risks.clip(1e-12) / true))))
    gain = plain * (1 - true) / (true * error**2) / seconds
    return f"{risks.mean() / true:.2f} | {factor:.2f} | {1e6 * seconds:,.0f} | {gain:,.1f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1_000_000)
    episodes = parser.parse_args().episodes
    columns = "mean / true | median factor | µs | gain"
    print(
        f"| problem | true risk | µs of 1,000 plain | monitor: {columns} | `propagate`: {columns} |"
    )
    print("| --- " * 11 + "|")
    for name, plant, human, horizon, (safe_set, size_of), gaussian in problems():
        task = {"plant": plant, "human": human, "start": np.zeros(plant.n_states)}
        first = played(task | {"safe_set": (-np.inf, np.inf)}, horizon, 50_000, 0, "state")
        sizes = np.concatenate([size_of(paths) for paths in first])
        task["safe_set"] = safe = safe_set(float(np.quantile(sizes, 1 - RISK)))
        env = hg.ReachabilityMonitor(gym.make(ID, **task), horizon, rare=human.open_loop)
        began, count = time.process_time(), 100_000 if gaussian else episodes
        true = np.mean(
            [cost.any(axis=0).mean() for cost in played(task, horizon, count, 10**6, "cost")]
        )
        plain = (time.process_time() - began) / count
        true = exact_risk(plant, human, horizon, safe) if gaussian else true
        risks, seconds = timed(lambda seed, env=env: env.reset(seed=seed)[1]["risk"], 4000)
        monitored = (
            risks,
            seconds - timed(lambda seed, env=env: env.env.reset(seed=seed)[1]["cost"], 4000)[1],
        )
        moment = (plant, human, task["start"], 0.0, horizon)
        propagated = timed(
            lambda seed, at=moment, safe=safe: hg.propagate(*at, seed=seed).risk(safe), 60
        )
        rows = " | ".join(cells(*each, true, plain) for each in (monitored, propagated))
        print(f"| {name} | {true:.5f} | {1e9 * plain:,.0f} | {rows} |", flush=True)


if __name__ == "__main__":
    main()
