"""Facts about the filter that hold on any linear plant."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import hitl_gym as hg

SHARED = "hitl/SharedControl-v0"
seeds, states, inputs = st.integers(0, 10_000), st.integers(1, 8), st.integers(1, 4)
few = settings(max_examples=10)


def is_too_weak_to_leave(plant, box):
    x = np.zeros(plant.n_states)
    for _ in range(100):
        x = plant.step(x, machine=plant.machine_limits.high)
    return box.contains(x / 2)


@few
@given(seeds, states, inputs, st.booleans())
def test_a_filtered_random_plant_stays_safe(random_task, violations, seed, n, m, human_first):
    plant, box = random_task(seed, n, m, units=True)
    assume(not is_too_weak_to_leave(plant, box))
    assert violations(plant, box, human_first=human_first) == 0


@few
@given(seeds, states, inputs, st.sampled_from([None, 0.2]), st.integers(1, 40))
def test_the_last_copy_of_a_filtered_vector_is_its_single_environment(
    random_task, white_noise, seed, n, m, risk, count
):
    plant, box = random_task(seed, n, m)
    task = {"plant": plant, "human": white_noise(m, n, 0.03), "safe_set": box, "start": box}
    envs = hg.SafetyFilter(gym.make_vec(SHARED, count, **task), risk)
    env = hg.SafetyFilter(gym.make(SHARED, **task), risk)
    envs.reset(seed=seed), env.reset(seed=seed + count - 1)
    actions = np.random.default_rng(seed).choice([-1.0, 1.0], (4, count, m))
    for action in actions.repeat(10, axis=0):
        together, alone = envs.step(action)[4], env.step(action[-1])[4]
        for key in ("state", "executed_action", "filter_status"):
            assert np.array_equal(together[key][-1], alone[key])


@few
@given(seeds, states, inputs)
def test_other_units_rescale_the_answers_and_nothing_else(random_task, seed, n, m):
    (plant, box), (scaled, other) = (random_task(seed, n, m, units) for units in (False, True))
    state, force = other.high / box.high, scaled.machine_limits.high / plant.machine_limits.high
    shield, rescaled, rng = (
        hg.Shield(plant, box),
        hg.Shield(scaled, other),
        np.random.default_rng(0),
    )
    for x, u in zip(rng.uniform(-1, 1, (50, n)), rng.uniform(-1, 1, (50, m)), strict=True):
        (safe, status), (answer, same) = shield(x, u), rescaled(x * state, u * force)
        assert (answer / force, same) == (pytest.approx(safe, abs=1e-4), status)
