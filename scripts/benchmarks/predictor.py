"""Predictors, propagation and worst-case sets. The peer is Monte Carlo in numpy."""

from functools import partial

import gymnasium as gym
import numpy as np
from benchmarks.monitor import OWN, SHAPES, monte_carlo, random_logs, random_task, stepping
from benchmarks.timing import compare, growth, worst_of

import hitl_gym as hg

# States, inputs, the horizon, and how many of the states are outputs.
CASES = ((2, 1, 1, 2), (2, 1, 20, 2), (6, 2, 20, 6), (12, 4, 100, 3))
PEER = "10,000 Monte Carlo paths"


def sampled_paths(plant, horizon, d, paths=10_000):
    """It draws plain Gaussian inputs, which is cheaper than drawing from any fitted model."""
    rng, states, found = np.random.default_rng(0), np.zeros((paths, plant.n_states)), []
    for _ in range(horizon):
        inputs = (0.3 * rng.standard_normal((paths, plant.n_human))).clip(-1, 1)
        states = states @ plant.A.T + inputs @ plant.B_human.T
        found.append(states[:, :d])
    return found


def sampled_risk(plant, horizon, box):
    paths = sampled_paths(plant, horizon, box.dimension)
    return np.any([((y < box.low) | (y > box.high)).any(axis=1) for y in paths], axis=0).mean()


def sampled_set(plant, horizon, d):
    """The last step's covariance, and the distance that holds 95% of the paths."""
    last = sampled_paths(plant, horizon, d)[-1]
    covariance = np.cov(last.T)
    return covariance, np.quantile((last @ np.linalg.pinv(covariance) * last).sum(axis=1), 0.95)


def predictor_cases(n, m, horizon, d):
    logs, name = random_logs(n, m), f"{n} states, {m} inputs, {horizon} steps, {d} outputs"
    plant, reach = logs.plant, 3 * logs.states.std(axis=0)
    predictor = hg.fit_predictor(logs, None, horizon, plant.states[:d])
    tube = partial(predictor.predict, logs.states[12], logs.t[12], logs.inputs[:12])
    box, y = hg.Box(-reach[:d], reach[:d]), tube().at(horizon).center
    by_risk, by_set = (
        (PEER, partial(sampled_risk, plant, horizon, box)),
        (PEER, partial(sampled_set, plant, horizon, d)),
    )
    reach[d:] = np.inf

    def watching(copies):
        task = random_task(n, m) | {"safe_set": hg.Box(-reach, reach)}
        envs = hg.ReachabilityMonitor(gym.make_vec(OWN, copies, **task), horizon, predictor)
        work = f"{name}, {copies:,} copies"
        return compare(work, stepping(envs, 1), *by_risk, 30, 3, units=(copies, 1))

    return (
        [compare(name, lambda: tube().risk(box), *by_risk, 30 if horizon >= 20 else 2, 3)],
        [compare(name, lambda: tube().at(horizon).contains(y), *by_set, 2, 3)],
        [compare(name, lambda: tube().at(horizon).volume(), *by_set, 2, 3)],
        [watching(copies) for copies in (1, 16_384 if horizon == 1 else 1024)],
    )


def propagated(n, m, horizon):
    task = random_task(n, m)
    return hg.propagate(task["plant"], task["human"], np.zeros(n), 0.0, horizon).risk(
        task["safe_set"]
    )


def rows():
    works = (
        "`predict`, and the tube's risk",
        "`predict`, and a point tested against the last set",
        "`predict`, and the last set's volume",
        "a step under a predictor's monitor, `make_vec`",
    )
    for work, *parts in zip(works, *(predictor_cases(*case) for case in CASES), strict=True):
        yield worst_of(work, (row for part in parts for row in part))
    sweep = [(*shape, horizon) for shape, horizon in zip(SHAPES, (1, 100, 10), strict=True)]
    name = "{} states, {} inputs, {} steps".format
    yield worst_of(
        "`propagate` a fitted human, and the risk",
        (
            compare(
                name(n, m, horizon),
                partial(propagated, n, m, horizon),
                "4,096 futures in numpy",
                monte_carlo(**random_task(n, m), horizon=horizon, samples=4096),
                2,
                3,
            )
            for n, m, horizon in sweep
        ),
    )
    yield worst_of(
        "`worst_case_sets`",
        (
            compare(
                name(n, m, horizon),
                partial(hg.worst_case_sets, random_logs(n, m).plant, np.zeros(n), horizon),
                PEER,
                partial(sampled_paths, random_logs(n, m).plant, horizon, n),
                2,
                3,
            )
            for n, m, horizon in sweep
        ),
    )
    yield from growth("`propagate`, 100 steps", *(partial(propagated, 6, 2, k) for k in (10, 100)))
    fits = (partial(hg.fit_predictor, random_logs(2, 1, k, 100), horizon=10) for k in (100, 1000))
    yield from growth("`fit_predictor`, 10⁵ rows", *fits, rounds=1)
