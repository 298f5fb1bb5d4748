"""What users ask of a fitted human, and humans written in Python."""

import json
import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from benchmarks.logs import random_logs
from benchmarks.timing import compare, growth, worst_of
from gmr import GMM
from scipy.optimize import brentq
from scipy.special import ndtr

import hitl_gym as hg


class Case:
    """A fitted human and gmr's copy of it, both asked about one row of the logs."""

    def __init__(self, n, m, lags, components):
        plant, frame = random_logs(n, m, 4_000)
        self.name = f"{n} states, {m} inputs, {components} components"
        self.logs = logs = hg.read_logs(frame, plant)
        cues = hg.Cues(state=True, lags=lags)
        self.human = hg.fit_human(logs, cues=cues, components=components, restarts=1, iterations=5)
        joint, given = self.human.mixture, cues.table(logs, np.array([50]))[0, :-m]
        model = GMM(components, joint.weights, joint.means, joint.covariances, random_state=0)
        self.predict = partial(self.human.predict, logs.states[50], logs.t[50], logs.inputs[:50])
        self.condition = partial(model.condition, np.arange(len(given)), given)


def root_finding(belief, tail=0.025):
    def excess(u, r, share):
        deviations = np.sqrt(belief.covariances[:, r, r])
        return belief.weights @ ndtr((u - belief.means[:, r]) / deviations) - share

    inputs = range(belief.means.shape[1])
    return [[brentq(excess, -9, 9, (r, share)) for r in inputs] for share in (tail, 1 - tail)]


def predicting(case):
    yield compare(case.name, case.predict, "gmr", case.condition, 20, 3)


def sampling(case):
    for n in (1, 1_000, 100_000):
        ours = partial(case.predict().sample, n, np.random.default_rng(0))
        peer = partial(case.condition().sample, n)
        yield compare(f"{case.name}, {n:,} draws", ours, "gmr", peer, 2, 3)


def bounding(case):
    belief = case.predict()
    yield compare(
        case.name, belief.interval, "scipy's `brentq`", partial(root_finding, belief), 2, 3
    )


def storing(case):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "human.json"
        case.human.save(path)
        content = json.loads(path.read_text())

        def ours():
            case.human.save(path)
            return hg.load_human(path)

        def peer():
            path.write_text(json.dumps(content))
            return json.loads(path.read_text())

        yield compare(case.name, ours, "`json` alone", peer, None, 3)


def stepping(work, human, copies):
    ours = gym.make_vec("hitl/Reachability-v0", copies, human=human)
    peer = gym.make_vec("Pendulum-v1", min(copies, 256), vectorization_mode="sync")
    steps = [partial(envs.step, envs.action_space.sample()) for envs in (ours, peer)]
    for envs in (ours, peer):
        envs.reset(seed=0)
    return compare(work, steps[0], "`SyncVectorEnv`", steps[1], 2, 3, units=(copies, peer.num_envs))


def rows():
    cases = [Case(2, 1, 1, 4), Case(6, 2, 2, 8), Case(12, 4, 4, 16)]
    for work, timed in (
        ("`human.predict`", predicting),
        ("`belief.sample`", sampling),
        ("`belief.interval`", bounding),
        ("`human.save` and `load_human`", storing),
    ):
        yield worst_of(work, (row for case in cases for row in timed(case)))
    for human in (
        hg.ScriptedHuman(lambda t, x, rng: [0.0, rng.normal() - x[0]]),
        hg.Noisy(hg.BatchScriptedHuman(lambda t, x: x @ [[0.0, -1.0], [0.0, 0.0]]), [0.0, 1.0]),
    ):
        name = type(getattr(human, "human", human)).__name__
        sizes = (stepping(f"{copies:,} copies", human, copies) for copies in (16, 16_384))
        yield worst_of(f"a step with a `{name}`", sizes)
    simulate = partial(hg.simulate_logs, cases[1].human, cases[1].logs)
    yield from growth("`simulate_logs`, 2,560 trials", simulate, partial(simulate, 2_560))
