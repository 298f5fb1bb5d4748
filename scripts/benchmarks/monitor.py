"""The monitor and a predictor's risk. The peer is Monte Carlo in numpy, as a user would write."""

import functools

import gymnasium as gym
import numpy as np
from benchmarks.driving import against_pendulum, single, vector
from benchmarks.tasks import NATIVE, OWN, SHAPES, random_logs, short
from benchmarks.timing import compare, worst_of

import hitl_gym as hg


@functools.cache
def random_task(n, m):
    """The safe set is so tight that the risk is seldom near 0 or 1, which is the dearest case."""
    logs = random_logs(n, m)
    reach = 3 * logs.states.std(axis=0)
    return {"plant": logs.plant, "human": hg.fit_human(logs), "safe_set": hg.Box(-reach, reach)}


def monte_carlo(plant, human, safe_set, horizon, copies=1, samples=128):
    """A function that gives each copy's risk, by mixture regression in numpy."""
    rng, count, cues, m = np.random.default_rng(0), copies * samples, human.cues, plant.n_human
    means, spreads = human.mixture.means, human.mixture.covariances
    whiten = np.linalg.inv(np.linalg.cholesky(spreads[:, :-m, :-m])).mT
    gains = spreads[:, -m:, :-m] @ whiten
    roots = np.linalg.cholesky(spreads[:, -m:, -m:] - gains @ gains.mT)
    peaks = np.log(human.mixture.weights) + np.linalg.slogdet(whiten)[1]

    def risk():
        x, past = np.zeros((count, plant.n_states)), np.zeros((count, cues.lags * m))
        left, each = np.zeros(count, bool), np.arange(count)
        for k in range(horizon):
            known = [*[np.full((count, 1), k * plant.dt)] * cues.time, *[x] * cues.state, past]
            white = (np.hstack(known) - means[:, None, :-m]) @ whiten
            logits = peaks[:, None] - np.einsum("kpf,kpf->kp", white, white) / 2
            totals = np.exp(logits - logits.max(axis=0)).cumsum(axis=0)
            j = (totals < totals[-1] * rng.random(count)).sum(axis=0)
            u = means[j, -m:] + np.einsum("pif,pf->pi", gains[j], white[j, each])
            u = (u + np.einsum("pij,pj->pi", roots[j], rng.normal(size=u.shape))).clip(-1, 1)
            x, past = x @ plant.A.T + u @ plant.B_human.T, np.hstack([u, past])[:, : past.shape[1]]
            left |= ((x < safe_set.low) | (x > safe_set.high)).any(axis=1)
        return left.reshape(copies, samples).mean(axis=1)

    return risk


def stepping(env, steps):
    """A function that takes so many steps of a single or vector environment."""
    if isinstance(env, gym.Env):
        return single(env, steps)
    return vector(env, env.action_space.shape, steps, seed=0)


def against_numpy(n, m, horizon, copies=None):
    """Ours includes the environment's own step. The peer runs at most 16 copies, its best."""
    task, size = random_task(n, m), copies or 1
    env = gym.make(OWN, **task) if copies is None else gym.make_vec(OWN, copies, threads=1, **task)
    steps = max(1, 2000 // (size * horizon))
    return compare(
        f"{n} states, {m} inputs, {horizon} steps" + f", {size:,} copies" * bool(copies),
        stepping(hg.ReachabilityMonitor(env, horizon), steps),
        "128 futures in numpy",
        monte_carlo(**task, horizon=horizon, copies=min(size, 16)),
        2,
        3,
        units=(steps * size, min(size, 16)),
    )


def sampled_risk(plant, horizon, box, paths=10_000):
    """It draws plain Gaussian inputs, which is cheaper than drawing from any fitted model."""
    rng, states = np.random.default_rng(0), np.zeros((paths, plant.n_states))
    left = np.zeros(paths, bool)
    for _ in range(horizon):
        inputs = (0.3 * rng.standard_normal((paths, plant.n_human))).clip(-1, 1)
        states = states @ plant.A.T + inputs @ plant.B_human.T
        seen = states[:, : box.dimension]
        left |= ((seen < box.low) | (seen > box.high)).any(axis=1)
    return left.mean()


def predicted_risk(n, m, horizon, outputs):
    logs = random_logs(n, m)
    plant, reach = logs.plant, 3 * logs.states.std(axis=0)[:outputs]
    predictor = hg.fit_predictor(logs, None, horizon, plant.states[:outputs])
    box = hg.Box(-reach, reach)
    return compare(
        f"{n} states, {horizon} steps",
        lambda: predictor.predict(logs.states[12], logs.t[12], logs.inputs[:12]).risk(box),
        "10,000 paths in numpy",
        functools.partial(sampled_risk, plant, horizon, box),
        2,
        3,
    )


def rows():
    cases = (against_numpy(*shape, horizon) for shape in SHAPES for horizon in (1, 10, 100))
    yield worst_of("a monitored step with a fitted human", cases)
    cases = ((2, 1, 10, 1), (6, 2, 100, 16), (12, 4, 10, 256), (2, 1, 10, 4096))
    yield worst_of("the same in a vector", (against_numpy(*case) for case in cases))
    monitored = {short(name): hg.ReachabilityMonitor(gym.make(name)) for name in NATIVE}
    cases = (against_pendulum(name, env, None) for name, env in monitored.items())
    yield worst_of("a step of each native environment, monitored", cases)
    cases = ((2, 1, 1, 2), (2, 1, 20, 2), (6, 2, 20, 6), (12, 4, 100, 3))
    yield worst_of("a predictor's tube and its risk", (predicted_risk(*case) for case in cases))
