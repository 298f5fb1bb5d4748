"""What holds for every game, over random plants, limits and costs."""

import control
import gymnasium as gym
import numpy as np
import pytest
from hitl_agents import CriticAgent
from hypothesis import given, settings
from hypothesis import strategies as st

import hitl_gym as hg
from hitl_gym.plants.examples import game_plant

GAME = "hitl/CooperativeGame-v0"
SEEDS = st.integers(0, 10_000)
NODES = {1: 129, 2: 33, 3: 11}


def definite(rng, size):
    root = rng.normal(size=(size, size))
    return root @ root.T / size + 0.3 * np.eye(size)


def around_zero(rng, size):
    return -rng.uniform(0.5, 2, size), rng.uniform(0.5, 2, size)


def random_weights(rng, n, human, machine):
    sizes = {"Q": n, "R_human": human, "R_machine": machine}
    return {name: definite(rng, size) for name, size in sizes.items()}


def random_game(seed, n, limited=True, bounded=True, state=1.0, push=1.0, price=1.0):
    """A stable linear game, with `state`, `push` and `price` new units to each of the old."""
    rng = np.random.default_rng(seed)
    sizes, A = rng.integers(1, 3, 2), rng.normal(size=(n, n))
    A *= rng.uniform(0.5, 0.95) / np.linalg.norm(A, 2)
    unit = np.full(n, state)[:, None]
    gains = [0.3 * unit * rng.normal(size=(n, m)) / push for m in sizes]
    limits = [0.3 * push * np.array(around_zero(rng, m)) if limited else None for m in sizes]
    plant = hg.LinearPlant(unit * A / unit.T, *gains, 0.1, None, None, *limits)
    Q, *efforts = random_weights(rng, n, *sizes).values()
    box = unit.T * around_zero(rng, n) if bounded else None
    Q = Q if bounded else Q / unit / unit.T
    return hg.Game(plant, box, price * Q, *(price * R / push**2 for R in efforts))


def random_nonlinear_game(seed):
    rng = np.random.default_rng(seed)
    plant = game_plant(shares=rng.uniform(0.5, 1.5, 2))
    return hg.Game(plant, around_zero(rng, 2), **random_weights(rng, 2, 1, 1))


def arguments_of(game):
    names = ("plant", "safe_set", "Q", "R_human", "R_machine")
    return {name: getattr(game, name) for name in names}


def assert_regulates(solution, A, B, regulate, rng, tolerance):
    game, x = solution.game, 0.5 * rng.normal(size=(20, len(A)))
    K, P, _ = regulate(A, B, game.Q, solution.critic.problem.all_effort.weight)
    assert solution.converged
    np.testing.assert_allclose(solution.value(x), np.sum(x @ P * x, axis=1), rtol=tolerance)
    np.testing.assert_allclose(solution.gradient(x), 2 * x @ P, atol=tolerance * P.max())
    np.testing.assert_allclose(solution.critic.inputs(x), -x @ K.T, atol=10 * tolerance)


@given(SEEDS, st.integers(1, 3), st.sampled_from(["grid", "paper", "riccati"]))
def test_each_critic_finds_the_regulator_of_a_linear_quadratic_game(seed, n, critic):
    game = random_game(seed, n, limited=False, bounded=False)
    solution = hg.solve_game(game, critic, **({"nodes": NODES[n]} if critic == "grid" else {}))
    B = np.hstack([game.plant.B_human, game.plant.B_machine])
    assert_regulates(solution, game.plant.A, B, control.dlqr, np.random.default_rng(seed), 1e-4)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_each_critic_finds_the_regulator_in_continuous_time(n):
    rng = np.random.default_rng(n)
    A, B = rng.normal(size=(n, n)), rng.normal(size=(n, 3))
    plant = hg.ControlAffinePlant(
        lambda x, p: p.reshape(len(x), -1) @ x, B[:, :2], B[:, 2:], states=n, parameters=A.ravel()
    )
    for _ in range(3):
        game = hg.Game(plant, None, **random_weights(rng, n, 2, 1))
        for critic, options in (("grid", {"nodes": NODES[n]}), ("paper", {}), ("riccati", {})):
            assert_regulates(hg.solve_game(game, critic, **options), A, B, control.lqr, rng, 1e-4)


@pytest.mark.long
@given(SEEDS, st.integers(0, 3), st.sampled_from(["grid", "grid", "paper", "riccati"]))
def test_inputs_stay_within_their_limits_at_any_state(seed, n, critic):
    game = random_game(seed, n) if n else random_nonlinear_game(seed)
    plant, rng = game.plant, np.random.default_rng(seed)
    solution = hg.solve_game(game, critic, **({"nodes": 11} if critic == "grid" else {}))
    x = rng.normal(size=(200, plant.n_states)) * 10 ** rng.uniform(-2, 6, (200, 1))
    x = np.vstack([x, game.safe_set.vertices()])
    human, machine = solution.inputs(x)
    assert plant.human_limits.contains(human).all() and plant.machine_limits.contains(machine).all()
    assert plant.machine_limits.contains(solution.critic.answer(x, human)).all()
    assert np.isfinite(solution.value(x)).all()


@given(SEEDS, st.integers(1, 2), st.booleans(), st.booleans())
def test_new_units_rescale_the_value_and_the_inputs_and_nothing_else(seed, n, limited, bounded):
    rng = np.random.default_rng(seed + 1)
    state, (push, price) = 10 ** rng.uniform(-4, 4, n), 10 ** rng.uniform(-4, 4, 2)
    games = (random_game(seed, n, limited, bounded, *new) for new in ((), (state, push, price)))
    options = {"nodes": NODES[n]} if limited or bounded else {}
    old, new = (hg.solve_game(game, **options) for game in games)
    x = rng.uniform(-0.4, 0.4, (20, n))
    assert new.status == old.status
    np.testing.assert_allclose(new.value(state * x) / price, old.value(x), rtol=1e-4)
    for found, expected in zip(new.inputs(state * x), old.inputs(x), strict=True):
        np.testing.assert_allclose(found / push, expected, atol=1e-3)


@settings(max_examples=8)
@given(SEEDS, st.integers(0, 3), st.booleans())
def test_a_saved_ladder_plays_as_before_and_a_vector_as_its_single_copies(
    tmp_path_factory, seed, n, gridded
):
    game = random_game(seed, n, bounded=gridded) if n else random_nonlinear_game(seed)
    options = {"nodes": 11} if gridded else {"critic": "riccati"}
    levels, path = hg.Levels.of(hg.solve_ladder(game, 2, **options)), tmp_path_factory.mktemp("k")
    levels.save(path / "ladder.npz")
    kept, loaded = (
        hg.LevelKHuman(game=ladder, dwell=2 * game.plant.dt)
        for ladder in (levels, hg.Levels.load(path / "ladder.npz"))
    )
    assert loaded.dt == (game.plant.dt if game.discrete else None)
    task = arguments_of(game) | {"start": np.full(game.plant.n_states, 0.2)}
    envs, env = gym.make_vec(GAME, 5, human=kept, **task), gym.make(GAME, human=loaded, **task)
    envs.reset(seed=seed)
    actions = 0.1 * np.random.default_rng(seed).uniform(-1, 1, (4, *envs.action_space.shape))
    together = np.array([envs.step(action)[4]["human_input"] for action in actions])
    for i in range(5):
        env.reset(seed=seed + i)
        alone = [env.step(action[i])[4]["human_input"] for action in actions]
        np.testing.assert_array_equal(alone, together[:, i])


@settings(max_examples=10)
@given(SEEDS, st.integers(0, 3), st.sampled_from(["grid", "riccati"]), st.sampled_from([None, 20]))
def test_a_saved_agent_acts_as_before(tmp_path_factory, seed, n, critic, steps):
    game, path = (
        random_game(seed, n) if n else random_nonlinear_game(seed),
        tmp_path_factory.mktemp("a"),
    )
    human = hg.LevelKHuman(1, game, critic="riccati")
    env = gym.make_vec(GAME, 10, human=human, **arguments_of(game))
    agent = CriticAgent(env, 0, critic, **({"nodes": 11} if critic == "grid" else {})).learn(steps)
    agent.save(path / "agent.npz")
    loaded, seen = CriticAgent.load(path / "agent.npz", env), env.reset(seed=seed)[0]
    np.testing.assert_array_equal(loaded.predict(seen)[0], agent.predict(seen)[0])
    assert (loaded.status, loaded.history) == (agent.status, agent.history)
