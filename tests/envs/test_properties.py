"""Facts about the engine that hold for any plant, limits and human."""

import pickle

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st

import hitl_gym as hg

OWN = "hitl/SharedControl-v0"
MODIFIERS = {
    "lag": lambda human, unit: hg.Lagged(human, 0.2),
    "delay": lambda human, unit: hg.Delayed(human, 0.25),
    "noise": lambda human, unit: hg.Noisy(human, 0.3 * unit),
    "lapses": lambda human, unit: hg.Distracted(human, 3.0, 0.2),
}
seeds = st.integers(0, 2**32)
units = st.sampled_from([1e-6, 1.0, 3.6, 1e6])
recipes = st.fixed_dictionaries(
    {
        "seed": seeds,
        "n": st.integers(1, 12),
        "m": st.integers(1, 4),
        "habits": st.lists(st.sampled_from(list(MODIFIERS)), max_size=3),
        "first": st.booleans(),
    }
)


def task(seed, n, m, habits, first, unit=1.0, input_unit=1.0):
    """A random linear task whose episodes end at different times, in any units."""
    rng = np.random.default_rng(seed)

    def limits():
        return -input_unit * rng.uniform(0.1, 1, m), input_unit * rng.uniform(0.1, 1, m)

    plant = hg.LinearPlant(
        rng.normal(size=(n, n)) / np.sqrt(2 * n),
        unit / input_unit * rng.normal(size=(n, m)) / m,
        human_limits=limits(),
        machine_limits=limits(),
    )
    human = hg.FeedbackHuman(input_unit / unit * rng.normal(size=(m, n)) / 9, noise=input_unit / 2)
    for habit in habits:
        human = MODIFIERS[habit](human, input_unit)
    return {
        "plant": plant,
        "human": human,
        "safe_set": (-1.2 * unit, 1.2 * unit),
        "start": hg.Box(np.full(n, -unit), np.full(n, unit)),
        "human_first": first,
        "terminate_on_violation": True,
        "max_episode_steps": 4,
    }


def wrapped(env):
    return hg.ReachabilityMonitor(hg.BarrierObservation(env), 3, samples=8, in_observation=True)


def each_copy(info, i):
    """What a vector's `info` says of copy i, by its masks."""
    return {
        name: each_copy(value, i) if isinstance(value, dict) else value[i]
        for name, value in info.items()
        if not name.startswith("_") and info[f"_{name}"][i]
    }


def history(envs, seed, steps=9):
    """Random steps and partial resets, some seeded, and whatever resets the mode leaves to us."""
    rng, size, results = np.random.default_rng(seed), envs.num_envs, [envs.reset(seed=seed)]
    for _ in range(steps):
        results.append(envs.step(rng.uniform(-1, 1, envs.action_space.shape).astype(np.float32)))
        mask = rng.random(size) < 0.1
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED:
            mask |= results[-1][2] | results[-1][3]
        given = [None if rng.random() < 0.5 else i for i in range(size)]
        if mask.any():
            results.append(envs.reset(seed=given, options={"reset_mask": mask}))
    return [(*parts, [each_copy(info, i) for i in range(size)]) for *parts, info in results]


@given(recipes, seeds, st.integers(1, 9), st.sampled_from(AutoresetMode), st.booleans())
def test_a_vector_is_its_single_environments_in_every_mode(recipe, seed, size, mode, bare):
    made, wrap = task(**recipe), (lambda env: env) if bare else wrapped
    native = wrap(gym.make_vec(OWN, size, autoreset_mode=mode, **made))
    singles = SyncVectorEnv([lambda: wrap(gym.make(OWN, **made))] * size, autoreset_mode=mode)
    np.testing.assert_equal(history(native, seed), history(singles, seed))


@given(recipes, seeds, st.integers(10, 300))
def test_the_last_copy_of_a_large_vector_is_its_single_environment(recipe, seed, size):
    made, actions = task(**recipe), np.linspace(-1, 1, size * recipe["m"]).reshape(size, -1)
    envs, env = wrapped(gym.make_vec(OWN, size, **made)), wrapped(gym.make(OWN, **made))
    np.testing.assert_equal(envs.reset(seed=seed)[0][-1], env.reset(seed=seed + size - 1)[0])
    np.testing.assert_equal(
        [part[-1] for part in envs.step(actions)[:4]], env.step(actions[-1])[:4]
    )


@given(recipes, seeds, units, units)
def test_other_units_rescale_states_and_inputs_and_nothing_else(recipe, seed, unit, input_unit):
    usual, scaled = (
        history(hg.ReachabilityMonitor(gym.make_vec(OWN, 3, **made), 3, samples=8), seed)
        for made in (task(**recipe), task(**recipe, unit=unit, input_unit=input_unit))
    )
    factors = {"state": unit, "human_input": input_unit, "machine_input": input_unit}
    for (_, *outcome, infos), (_, *same, others) in zip(usual, scaled, strict=True):
        np.testing.assert_allclose(np.array(same, float), np.array(outcome, float), atol=1e-9)
        for info, other in zip(infos, others, strict=True):
            for name, value in info.items():
                np.testing.assert_allclose(other[name] / factors.get(name, 1), value, atol=1e-9)


@given(recipes, seeds, st.integers(0, 6), st.sampled_from(["NextStep", "SameStep"]))
def test_pickling_in_mid_episode_changes_nothing(recipe, seed, steps, mode):
    envs = wrapped(gym.make_vec(OWN, 3, autoreset_mode=mode, **task(**recipe)))
    history(envs, seed, steps)
    action = np.full(envs.action_space.shape, 0.5)
    twin, original = (
        [*(one.step(action) for _ in range(6)), one.reset()]
        for one in (pickle.loads(pickle.dumps(envs)), envs)
    )
    for (*parts, info), (*same, other) in zip(original, twin, strict=True):
        np.testing.assert_equal(same, parts)
        np.testing.assert_equal(*([each_copy(one, i) for i in range(3)] for one in (info, other)))
