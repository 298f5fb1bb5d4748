"""The monitor, with random actions and resets included.

The peer for the same work is Monte Carlo in numpy, as a user would write it for a fitted human.
"""

import functools

import gymnasium as gym
import numpy as np
from benchmarks.driving import single, vector
from benchmarks.timing import compare, growth, worst_of

import hitl_gym as hg
from hitl_gym.envs.registry import SCENARIOS

LINEAR, OWN = "hitl/Reachability-v0", "hitl/SharedControl-v0"
SHIPPED = [name for name in SCENARIOS if name != OWN]
SHAPES = ((2, 1), (6, 2), (12, 4))  # states and inputs


@functools.cache
def random_logs(n, m, trials=30, steps=120):
    """A person with feedback and memory on a random stable plant."""
    rng = np.random.default_rng(n)
    A, B = 0.9 * np.linalg.qr(rng.normal(size=(n, n)))[0], rng.normal(size=(n, m)) / n**0.5
    plant = hg.LinearPlant(A, B, human_limits=(-1, 1), machine_limits=(-0.3, 0.3))
    x, u, rows = rng.normal(size=(trials, n)), np.zeros((trials, m)), []
    for _ in range(steps):
        u = (0.6 * u - 0.1 * x @ A.T @ B + 0.3 * rng.normal(size=u.shape)).clip(-1, 1)
        rows.append(np.hstack([x, u]))
        x = plant.step(x, u)
    states, inputs = np.hsplit(np.stack(rows, axis=1).reshape(-1, n + m), [n])
    t, labels = np.tile(plant.dt * np.arange(steps), trials), np.arange(trials)
    columns = (states, inputs, 0 * inputs, inputs[:, :0])
    return hg.Logs(plant, t, *columns, steps * np.arange(trials + 1), labels, labels, {})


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


def against_pendulum(work, env, target, steps=300):
    peer, units = stepping(gym.make("Pendulum-v1"), 300), (steps * getattr(env, "num_envs", 1), 300)
    return compare(work, stepping(env, steps), "`Pendulum-v1`", peer, target, 5, units=units)


def against_numpy(n, m, horizon, copies=None):
    """Ours includes the environment's own step. The peer runs at most 16 copies, its best."""
    task, size = random_task(n, m), copies or 1
    env = gym.make(OWN, **task) if copies is None else gym.make_vec(OWN, copies, **task)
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


def stacked(name, predictor=None, **arguments):
    return hg.ReachabilityMonitor(hg.SafetyFilter(gym.make(name, **arguments)), None, predictor)


def rows():
    logs = {kind: hg.paper_logs(kind=kind) for kind in ("ar", "feedback")}
    humans = {kind: hg.fit_human(each) for kind, each in logs.items()}
    both = "the linear one, filtered and monitored"
    yield worst_of(
        f"{both}, with a fitted human who has memory or feedback",
        (against_pendulum(kind, stacked(LINEAR, human=each), 1) for kind, each in humans.items()),
    )
    predicted = stacked(LINEAR, hg.fit_predictor(logs["ar"], horizon=10), human=humans["ar"])
    yield against_pendulum(f"{both}, with a predictor", predicted, 1)
    yield worst_of(
        "each environment monitored, `gym.make`",
        (against_pendulum(f"`{n}`", hg.ReachabilityMonitor(gym.make(n)), None) for n in SHIPPED),
    )
    yield worst_of(
        "each environment filtered and monitored, `gym.make`",
        (against_pendulum(f"`{name}`", stacked(name), None) for name in SHIPPED),
    )
    vectors = [*((name, 64, 30) for name in SHIPPED), (LINEAR, 16_384, 10)]
    yield worst_of(
        "each environment monitored, `make_vec`",
        (
            against_pendulum(
                f"`{name}`, {size:,}", hg.ReachabilityMonitor(gym.make_vec(name, size)), None, steps
            )
            for name, size, steps in vectors
        ),
    )
    yield worst_of(
        "a fitted human monitored, `gym.make`",
        (against_numpy(*shape, horizon) for shape in SHAPES for horizon in (1, 10, 100)),
    )
    cases = ((2, 1, 10, 1), (6, 2, 100, 16), (12, 4, 10, 256), (2, 1, 10, 4096), (6, 2, 1, 16_384))
    yield worst_of("a fitted human monitored, `make_vec`", (against_numpy(*case) for case in cases))

    def job(copies):
        envs = gym.make_vec(OWN, copies, **random_task(6, 2))
        return stepping(hg.ReachabilityMonitor(envs), 3)()

    yield from growth("monitoring 1,000 copies", lambda: job(100), lambda: job(1000))
