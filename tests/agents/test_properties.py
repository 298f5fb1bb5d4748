"""Facts about the agents on random plants."""

from dataclasses import dataclass, replace

import control
import gymnasium as gym
import numpy as np
import pytest
from hitl_agents import Agent, LQRAgent, MPCAgent
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import hitl_gym as hg
from hitl_gym.evaluation.agent_names import make_agent


@dataclass
class Problem:
    """x⁺ = Ax + B(u_h + u_m) in |x| ≤ bounds and low ≤ u_m ≤ high, at a cost ‖x⁺‖²_q + ‖u_m‖²_r."""

    A: np.ndarray
    B: np.ndarray
    bounds: np.ndarray
    low: np.ndarray
    high: np.ndarray
    q: np.ndarray
    r: np.ndarray
    observations: np.ndarray

    def env(self, target=0.0, **arguments):
        limits = {"machine_limits": (self.low, self.high), "human_limits": (self.low, self.high)}
        return gym.make(
            "hitl/SharedControl-v0",
            plant=hg.LinearPlant(self.A, self.B, **limits),
            human=hg.ConstantHuman(),
            safe_set=(-self.bounds, self.bounds),
            reward=hg.QuadraticReward(target=target, state=self.q, machine=self.r),
            **arguments,
        )

    def riccati(self):
        """K and P, by python-control."""
        n, AB = len(self.A), np.hstack([self.A, self.B])
        weights = AB.T * self.q @ AB
        weights = (weights + weights.T) / 2
        R = weights[n:, n:] + np.diag(self.r)
        return control.dlqr(self.A, self.B, weights[:n, :n], R, weights[:n, n:])[:2]

    def in_units(self, x, u):
        return Problem(
            x[:, None] * self.A / x,
            x[:, None] * self.B / u,
            x * self.bounds,
            u * self.low,
            u * self.high,
            self.q / x**2,
            self.r / u**2,
            self.observations * np.append(x, u),
        )


@st.composite
def problems(draw):
    n, m = draw(st.integers(2, 12)), draw(st.integers(1, 4))
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    A = rng.normal(size=(n, n))
    A *= rng.uniform(0.5, 1.05) / np.abs(np.linalg.eigvals(A)).max()
    bounds, (low, high) = rng.uniform(1, 3, n), rng.uniform(0.3, 2, (2, m))
    observations = rng.uniform(-1, 1, (6, n + m)) * np.append(0.6 * bounds, [0.1] * m)
    weights = rng.uniform(0.1, 2, n), rng.uniform(0.1, 2, m)
    return Problem(A, 0.5 * rng.normal(size=(n, m)), bounds, -low, high, *weights, observations)


@given(problems())
def test_lqr_has_the_riccati_gain_of_the_environments_reward(problem):
    agent = LQRAgent(problem.env())
    np.testing.assert_allclose(agent.gain, problem.riccati()[0], rtol=2e-3, atol=1e-4)
    np.testing.assert_allclose(agent.target, 0, atol=1e-6)


@given(problems(), st.integers(1, 5))
def test_mpc_finds_the_optimum_that_slsqp_does(problem, horizon):
    """Up to a horizon of 5, each step has a move of its own. Cheap states near faces touch them."""
    problem = replace(problem, q=problem.q / 30, observations=1.6 * problem.observations)
    (n, m), P = problem.B.shape, problem.riccati()[1]
    _, memory = MPCAgent(problem.env(), horizon=horizon).predict(problem.observations)

    def path(inputs, observation):
        states = [observation[:n]]
        for u in inputs.reshape(horizon, m):
            states.append(problem.A @ states[-1] + problem.B @ (u + observation[n:]))
        return np.array(states[1:])

    def cost(u, observation):
        x = path(u, observation)
        return (x**2 @ problem.q).sum() + u**2 @ np.tile(problem.r, horizon) + x[-1] @ P @ x[-1]

    def room(u, observation):
        shares = (path(u, observation) / problem.bounds).ravel()
        return np.append(0.97 - shares, 0.97 + shares)

    limits = np.tile(np.column_stack([problem.low, problem.high]), (horizon, 1))
    for k, seen in enumerate(problem.observations[:3]):
        faces = {"type": "ineq", "fun": room, "args": (seen,)}
        best = minimize(cost, 0 * limits[:, 0], (seen,), bounds=limits, constraints=faces, tol=1e-9)
        if best.success:  # otherwise no plan keeps to the faces, and ours lets them give way
            np.testing.assert_allclose(memory.moves[..., k].ravel(), best.x, atol=0.02)


@given(problems(), st.integers(0, 10_000), st.booleans())
def test_rescaling_units_changes_no_action(problem, seed, ignores_a_state):
    rng, (n, m) = np.random.default_rng(seed), problem.B.shape
    x, u = 10 ** rng.uniform(-5, 5, n), 10 ** rng.uniform(-5, 5, m)
    target = problem.bounds * rng.uniform(-1.2, 1.2, n)
    problem.bounds[0] = np.inf
    problem.q[-1] *= not ignores_a_state
    other = problem.in_units(x, u)
    for kind in (LQRAgent, MPCAgent):
        expected = kind(problem.env(target)).predict(problem.observations)[0]
        found = kind(other.env(x * target)).predict(other.observations)[0]
        np.testing.assert_allclose(found, expected, atol=2e-3)


@given(problems())
def test_mpc_plans_each_episode_as_if_it_were_alone(problem):
    agent, observations = MPCAgent(problem.env()), 2 * problem.observations
    alone = [agent.predict(observation)[0] for observation in observations]
    np.testing.assert_allclose(agent.predict(observations)[0], alone, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["human-alone", "lqr", "mpc", "ppo", "ppo-lagrangian", "sac", "td3"]
)
@settings(max_examples=4)
@given(problem=problems(), layers=st.lists(st.integers(1, 9), max_size=3))
def test_saving_and_loading_changes_nothing(tmp_path_factory, name, problem, layers):
    env, folder = problem.env(max_episode_steps=8), tmp_path_factory.mktemp("saved")
    small = {"copies": 2, "layers": layers, "batch_size": 8}
    own = {"rollout": 16} if "ppo" in name else {"buffer_size": 20, "steps_per_update": 4}
    learns = name not in ("human-alone", "lqr", "mpc")
    agent = make_agent(name, env, 3, **(small | own if learns else {})).learn(32)
    agent.save(folder / "agent.npz")
    loaded = Agent.load(folder, env)
    assert type(loaded) is type(agent)
    for member in ("task", "seed", "settings", "history"):
        assert getattr(loaded, member) == getattr(agent, member)
    for _ in range(2):
        actions = [one.predict(problem.observations)[0] for one in (agent, loaded)]
        np.testing.assert_array_equal(*actions)
        np.testing.assert_equal(loaded.learn(16).arrays(), agent.learn(16).arrays())
