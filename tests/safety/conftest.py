import gymnasium as gym
import numpy as np
import pytest
from scipy.linalg import block_diag

import hitl_gym as hg
from hitl_gym.humans.base import Forecast
from hitl_gym.support.kernels import in_order


class WhiteNoise(hg.FeedbackHuman):
    """N(0, spread²) in each input, who forecasts just that."""

    def __init__(self, inputs, states=1, spread=0.25):
        super().__init__(np.zeros((inputs, states)), noise=spread)
        self._covariance = spread**2 * np.eye(inputs)

    def forecast(self, batch):
        means = np.zeros((1, self.n_inputs, batch.size))
        return Forecast(np.ones((1, batch.size)), means, self._covariance[None], in_order())


@pytest.fixture(scope="session")
def white_noise():
    return WhiteNoise


@pytest.fixture(scope="session")
def carts():
    """Makes point masses, each with a position and a speed, that the human pushes by up to 1."""

    def make(count=1, dt=0.1, machine=3.0, **more):
        A, B = (block_diag(*[m] * count) for m in ([[1, dt], [0, 1]], [[dt * dt / 2], [dt]]))
        limits = {"human_limits": (-1, 1), "machine_limits": (-machine, machine)}
        return hg.LinearPlant(A, B, dt=dt, **limits | more)

    return make


@pytest.fixture(scope="session")
def violations():
    """Counts the episodes in which a hostile agent and extreme humans get past the filter."""

    def count(plant, safe_set, **more):
        nobody = hg.FeedbackHuman(np.zeros((plant.n_human, plant.n_states)))
        env = gym.make(
            "hitl/SharedControl-v0", plant=plant, human=nobody, safe_set=safe_set, **more
        )
        found = hg.audit(env, agent="hostile", episodes=24, humans=["edge", "bang-bang"])
        assert found["edge"].intervention_rate > 0
        return sum(row.violations for row in found.values())

    return count


@pytest.fixture(scope="session")
def random_task():
    """Makes a stable, marginal or unstable plant with lopsided limits, and its safe box.

    With `units` it is the same task, with each state and input in a unit of its own.
    """

    def make(seed, n, m, units=False):
        rng = np.random.default_rng(seed)
        A, machine = rng.normal(size=(n, n)) / np.sqrt(n), rng.normal(size=(n, m))
        A -= (np.linalg.eigvals(A).real.max() + rng.choice([0.5, 0.0, -0.1])) * np.eye(n)
        human = machine if rng.random() < 0.5 else 0.2 * rng.normal(size=(n, m))
        other = 0.005 * rng.normal(size=(n, rng.integers(3)))
        low, high = rng.uniform(0.7, 1.3, (2, n))
        state, force = (10.0 ** (units * rng.uniform(-4, 4, size)) for size in (n, m))
        plant = hg.LinearPlant.from_continuous(
            A * state[:, None] / state,
            human * state[:, None] / force,
            machine * state[:, None] / force,
            human_limits=(-0.2 * force, 0.1 * force),
            machine_limits=(-force, 1.5 * force),
            B_disturbance=other * state[:, None],
            disturbance_limits=(-1, 0.5),
        )
        return plant, hg.Box(-low * state, high * state)

    return make
