"""Environments act as they were set up: by name, at any origin, and whatever is assigned later."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import hitl_gym as hg
from hitl_gym.envs.parallel import SharedControlParallelEnv

OWN = "hitl/SharedControl-v0"
STATES, INPUTS, MACHINE = ["x", "v"], ["a", "b"], ["a_machine", "b_machine"]


def plain(values, columns, rows=None):
    return values


def backwards(values, columns, rows=None):
    """The same numbers as a pandas object whose labels are in the other order."""
    if np.ndim(values) == 1:
        return pd.Series(values, columns)[::-1]
    table = pd.DataFrame(values, rows, columns).iloc[:, ::-1]
    return table if rows is None else table[::-1]


def as_dict(values, columns, rows=None):
    labelled = backwards(values, columns, rows)
    return labelled if rows else labelled.to_dict(*["records"][: np.ndim(values) - 1])


def make_plant(label=plain, **options):
    return hg.LinearPlant(
        label([[0.9, 0.1], [-0.2, 0.8]], STATES, STATES),
        label([[0.01, 0.03], [0.1, -0.2]], INPUTS, STATES),
        states=STATES,
        inputs=INPUTS,
        human_limits=(label([-0.3, -2.0], INPUTS), label([0.4, 3.0], INPUTS)),
        machine_limits=hg.Box(label([-1.0, -2.0], MACHINE), label([1.0, 3.0], MACHINE)),
        state_limits=(-9, label([8.0, 0.9], STATES)),
        **options,
    )


HUMANS = [
    lambda f: hg.Biased(hg.ConstantHuman(f([0.1, 0.7], INPUTS)), f([0.05, -0.3], INPUTS)),
    lambda f: hg.Noisy(hg.ScriptedHuman(lambda t, x, _: f([t, x[0]], INPUTS)), f([0.1, 0], INPUTS)),
    lambda f: hg.BatchScriptedHuman(lambda t, x: f(np.c_[t, x[:, 0]], INPUTS)),
    lambda f: hg.Distracted(hg.ConstantHuman(), 20, 0.2, f([0.1, 0.7], INPUTS)),
    lambda f: hg.FeedbackHuman(
        f([[0.1, 0.2], [0.5, 0.9]], STATES, INPUTS), f([0.3, 0], STATES), f([0.1, 0], INPUTS)
    ),
    lambda f: hg.GoalHuman(
        f([[0.1, 0.2], [0.5, 0.9]], STATES, INPUTS), f([[0.3, 0]], STATES), f([0.1, 0], INPUTS)
    ),
]


def episode(label, human):
    normals = label([[1.0, 0.2], [-0.3, 1.0]], STATES)
    task = hg.QuadraticReward(1.0, target=label([0.5, 0], STATES), human=label([1, 2], INPUTS))
    env = gym.make(
        OWN,
        plant=make_plant(label),
        human=human(label),
        safe_set=hg.Polytope(normals, [0.3, 0.1])
        if human is HUMANS[0]
        else (-1, label([0.3, 0.1], STATES)),
        reward=hg.UntilArrival(task, hg.Box(label([0.0, -1], STATES), label([0.15, 1], STATES))),
        start=label([[0.2, -0.1], [0.25, 0.0]], STATES),
    ).unwrapped
    rows = []
    for options in (None, {"state": label([0.1, -0.4], STATES)}):
        env.reset(seed=1, options=options)
        for _ in range(10):
            seen, reward, ended, _, info = env.step(label([0.5, -0.1], MACHINE))
            rows.append([*seen, reward, ended, info["cost"]])
    return rows


@pytest.mark.parametrize("label", [backwards, as_dict])
@pytest.mark.parametrize("human", HUMANS)
def test_labelled_values_are_read_by_name(label, human):
    np.testing.assert_allclose(episode(label, human), episode(plain, human), atol=1e-12)


def test_sets_and_plants_read_labelled_points():
    plant, row = make_plant(), backwards([5.0, 0.5], STATES)
    assert plant.state_limits.contains(row) and not plant.state_limits.contains(row.to_numpy())
    named = next(pd.DataFrame([row]).itertuples())
    for given in (row, named, [row]):
        np.testing.assert_array_equal(np.ravel(plant.step(given)), plant.step([5.0, 0.5]))
    barrier = hg.Barrier(plant.state_limits)
    np.testing.assert_array_equal(barrier.transform(row), barrier.transform([5.0, 0.5]))
    with pytest.raises(ValueError, match=r"labelled \['x', 'speed'\]; label it \['x', 'v'\]"):
        plant.replace(state_limits=hg.Box({"x": 0, "speed": 0}, {"speed": 1, "x": 1}))


def public_objects():
    box, constant = hg.Box([-1, -1], [1, 1]), hg.ConstantHuman([0.0, 0.0])
    goal = hg.GoalHuman(np.eye(2), [[0, 0]], 0.1)
    scenario = gym.make(OWN, plant=make_plant(), human=constant, safe_set=box).unwrapped.scenario
    yield from (box, hg.Polytope([[1, 0]], [1]), hg.Zonotope([0, 0], np.eye(2)), hg.Barrier(box))
    yield from (make_plant(), constant, goal, goal.belief(), hg.FeedbackHuman(np.eye(2)))
    yield from (hg.Noisy(constant, [1, 2]), hg.Biased(constant, 1), hg.Delayed(constant, 1))
    yield from (hg.Lagged(constant, 1), hg.Distracted(constant, 1, 1), hg.Waves([1], [1]))
    yield from (hg.LevelKHuman(), scenario, scenario.reward)


def test_no_setting_of_a_plant_set_human_reward_or_scenario_can_be_changed():
    for made in public_objects():
        for one in (made, copy.deepcopy(made), pickle.loads(pickle.dumps(made))):
            settings = {name: value for name, value in vars(one).items() if name[0] != "_"}
            assert settings
            for name, value in settings.items():
                with pytest.raises(AttributeError):
                    setattr(one, name, value)
                if isinstance(value, np.ndarray | dict):
                    with pytest.raises((ValueError, TypeError), match=r"read-only|be changed"):
                        value[...] = 0


@pytest.mark.parametrize("name", ["state", "start", "reward", "dt", "action_space", "num_envs"])
def test_an_assignment_that_an_environment_would_ignore_raises(name):
    arguments = {"plant": make_plant(), "human": hg.ConstantHuman(), "safe_set": (-1, 1)}
    faces = [gym.make_vec(OWN, 2, **arguments), gym.make(OWN, **arguments).unwrapped]
    for env in faces[: 1 if name == "num_envs" else 2]:
        with pytest.raises(AttributeError, match=f"{name} cannot be assigned"):
            setattr(pickle.loads(pickle.dumps(env)), name, 1)


def test_the_agent_sees_the_coming_input_as_it_will_be_executed():
    human = hg.ConstantHuman([5.0, -7.0])
    env = gym.make(OWN, plant=make_plant(), human=human, safe_set=(-1, 1), human_first=True)
    seen = env.reset(seed=0)[0][2:]
    np.testing.assert_allclose([seen, env.step([0, 0])[-1]["human_input"]], [[0.4, -2.0]] * 2)


@pytest.mark.parametrize(("origin", "width"), [(0, 1), (5e6, 1), (48.1, 1e-5), (5e6, np.inf)])
def test_observations_resolve_the_safe_set_wherever_it_is(origin, width):
    start = origin + 0.123 * min(width, 1)
    env = gym.make(
        OWN,
        plant=hg.LinearPlant([[1.0]], [1.0]),
        human=hg.ConstantHuman(),
        safe_set=(origin - width, origin + width),
        start=[start],
    )
    seen = env.reset(seed=0)[0]
    assert abs(float(seen[0]) - start) < 1e-4 * min(width, 1) and seen in env.observation_space
    assert (seen.dtype == np.float32) == (origin == 0)


def test_both_agents_act_late_and_see_what_is_pending():
    plant = make_plant(delay=2)
    env = SharedControlParallelEnv(
        hg.Scenario("late", plant, hg.ConstantHuman(), (-1, 1), [0, 0], hg.QuadraticReward())
    )
    env.reset(seed=0)
    seen = [env.step({"human": [k, 0], "machine": [0, k]})[0]["machine"] for k in (1, 0.5, 0)]
    np.testing.assert_allclose(seen[1], [0, 0, 0.2, 0, 0.4, 0, 0.2, 0, 0, 3, 0, 1.5])
    np.testing.assert_allclose(seen[2][:2], plant.step([0, 0], [0.4, 0], [0, 3]), rtol=1e-6)


def test_a_rational_human_plays_the_same_inputs_through_a_delay():
    inputs = []
    for delay in (0, 3):
        plant = hg.LinearPlant([[1, 0.1], [0, 1]], [0.005, 0.1], delay=delay)
        human = hg.GoalHuman.noisily_rational(hg.Game(plant), [[1, 0]], 1e20)
        env = gym.make(OWN, plant=plant, human=human, safe_set=(-9, 9))
        env.reset(seed=0)
        inputs.append([env.step([0.3])[-1]["human_input"] for _ in range(30)])
    np.testing.assert_allclose(*inputs, atol=1e-8)
