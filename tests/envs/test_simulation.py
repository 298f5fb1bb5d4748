import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hitl_gym as hg
from hitl_gym.envs.actions import ActionScale
from hitl_gym.humans.scripted import ConstantHuman
from hitl_gym.plants.examples import game_plant, reachability_plant

LINE = hg.LinearPlant([[1.0]], [1.0], human_limits=(-1, 1), machine_limits=(-2, 4))


def own(plant=LINE, human=None, safe_set=(-10, 10), **more):
    human = human or ConstantHuman()
    return gym.make("hitl/SharedControl-v0", plant=plant, human=human, safe_set=safe_set, **more)


def test_the_reachability_task_is_as_documented(rng):
    env, plant = gym.make("hitl/Reachability-v0"), reachability_plant()
    x, costs = env.reset(seed=0)[1]["state"], []
    assert not x.any()
    for step in range(1, 101):
        action = rng.uniform(-1, 1, 2)
        observation, reward, terminated, truncated, info = env.step(action)
        x = plant.A @ x + plant.B_human @ (info["human_input"] + action * [0.5, 1.7])
        safe = abs(x[0]) <= 1 and abs(x[1]) <= 5
        np.testing.assert_allclose(observation, [*x, *info["human_input"], step / 100], atol=1e-5)
        assert reward == pytest.approx(x[0] * safe - 0.05 * action @ action)
        assert (info["cost"], terminated, truncated) == (1 - safe, False, step == 100)
        assert plant.human_limits.contains(info["human_input"])
        costs.append(info["cost"])
    assert 0 < sum(costs) < 100


def test_inputs_are_held_to_their_limits():
    env = own(human=ConstantHuman([7.0]))
    env.reset()
    infos = [env.step([action])[-1] for action in (-0.5, 0.5, 3.0)]
    assert [info["machine_input"].item() for info in infos] == [-1, 2, 4]
    assert infos[0]["human_input"].item() == 1


@given(st.floats(-1, 1, width=32), st.booleans())
def test_an_action_round_trips_through_the_input(action, squared):
    scale = ActionScale(np.array([-3.0]), np.array([0.5]), squared)
    assert scale.to_action(scale.to_input([action])).item() == action


def test_a_violation_between_two_steps_counts():
    spinning = hg.ControlAffinePlant(
        lambda x: (x[1], -x[0]), [0, 1], states=2, dt=np.pi, substeps=16
    )
    env = own(spinning, safe_set=([-0.9, -2], [0.9, 2]), start=[0, 1])
    env.reset()
    info = env.step([0])[-1]
    assert abs(info["state"][0]) < 0.01 and info["cost"] == 1


@pytest.mark.parametrize("plant", [hg.LinearPlant([[1e9, 0], [0, 1]], [0, 1]), game_plant(dt=50)])
def test_a_diverging_plant_gives_no_nan(plant):
    env = own(plant, start=[1, 1])
    env.reset()
    for _ in range(100):
        observation, reward, _, _, info = env.step([1])
        assert np.isfinite([*observation, reward, *info["state"]]).all()
    assert info["cost"] == 1


def test_a_script_with_memory_starts_afresh_in_each_episode_and_copy():
    class Counter:
        calls = 0

        def __call__(self, t, x, rng):
            self.calls += 1
            return [self.calls / 10]

    envs = gym.make_vec(
        "hitl/SharedControl-v0",
        2,
        plant=LINE,
        human=hg.ScriptedHuman(Counter()),
        safe_set=(-9, 9),
        max_episode_steps=2,
    )
    envs.reset()
    inputs = [envs.step([0, 0])[-1]["human_input"].ravel().tolist() for _ in range(5)]
    assert inputs == [[v, v] for v in (0.1, 0.2, 0.0, 0.1, 0.2)]


def test_a_human_who_acts_first_is_seen_before_the_action():
    env = own(human=hg.ScriptedHuman(lambda t, x, rng: rng.random(1)), human_first=True)
    observation, _ = env.reset(seed=0)
    assert env.step([0])[-1]["human_input"] == pytest.approx(observation[1:])


def test_reward_disturbance_start_and_termination_can_be_given():
    plant = LINE.replace(B_disturbance=[1.0], disturbances=["wind"], disturbance_limits=(0, 6))
    env = own(
        plant,
        disturbance=ConstantHuman([9]),
        reward=lambda x, u_human, u_machine: x[0],
        start=hg.Box([5], [6]),
        terminate_on_violation=True,
        violation_penalty=100,
    )
    start = env.reset(seed=0)[1]["state"].item()
    _, reward, terminated, _, info = env.step([0])
    assert 5 < start < 6 and terminated
    assert (reward, info["disturbance"].item()) == (start + 6 - 100, 6)
    with pytest.raises(ValueError, match="outside the safe set"):
        env.reset(options={"state": [11]})


@pytest.mark.parametrize(
    ("bounds", "start"), [((-1, 3), 0), ((2, 4), 3), ((5, np.inf), 10), ((-np.inf, 0), -1)]
)
def test_the_default_start_is_well_inside(bounds, start):
    assert own(safe_set=bounds).reset()[1]["state"].item() == start


def test_a_scenario_takes_plain_bounds_and_starts_and_can_end_on_arrival():
    reward = hg.UntilArrival(hg.QuadraticReward(state=1.0), hg.Box([2.5], [3.5]))
    env = hg.SharedControlEnv(hg.Scenario("Walk", LINE, ConstantHuman([1]), (-5, 5), [1], reward))
    env.reset()
    assert [env.step([0])[1:3] for _ in range(2)] == [(-4, False), (-9, True)]


def scenario(**more):
    given = ("Bad", LINE, ConstantHuman(), (-1, 1), [0], hg.QuadraticReward())
    return hg.SharedControlEnv(hg.Scenario(*given, **more))


def test_unseeded_environments_differ():
    starts = [own(start=hg.Box([0], [1])).reset()[0][0] for _ in range(2)]
    assert starts[0] != starts[1]


@pytest.mark.parametrize("action", [[np.nan, 0], [0, np.inf], [0.1], np.zeros(3), "left", None])
def test_a_bad_action_is_refused_and_changes_nothing(action):
    env, twin = (gym.make("hitl/Reachability-v0") for _ in range(2))
    env.reset(seed=0), twin.reset(seed=0)
    with pytest.raises(ValueError, match="action"):
        env.step(action)
    np.testing.assert_equal(env.step([0, 0]), twin.step([0, 0]))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: gym.make("hitl/SharedControl-v0"), "needs plant="),
        (lambda: hg.ScriptedHuman(lambda t, x: 0), r"script\(t, x, rng\)"),
        (lambda: own(threads=2), "threads= is for gym.make_vec"),
        (lambda: own(humans=None), "no argument 'humans'"),
        (lambda: own(human=lambda t, x, rng: 0), "Wrap a function in ScriptedHuman"),
        (lambda: own(human=ConstantHuman([1, 2])), "number of inputs is 2"),
        (lambda: own(safe_set=hg.Box([0, 0], [1, 1])), "safe_set must have 1"),
        (lambda: own().reset(options={"start": [0]}), "must be one of 'state'"),
        (lambda: own().reset(options={"state": [np.nan]}), "NaN"),
        (lambda: gym.make_vec("hitl/Reachability-v0", 10**9), "past the limit"),
        (lambda: gym.make_vec("hitl/Reachability-v0", max_episode_steps=2**40), "past the limit"),
        (lambda: gym.make_vec("hitl/Reachability-v0", autoreset_mode="same"), "'SameStep'"),
        (lambda: gym.make_vec("hitl/Reachability-v0", 2).reset(seed=[1]), "a list of 2"),
        (lambda: own(reward=hg.QuadraticReward(state=[1, 2])), "state must be one number or 1"),
        (lambda: own(reward=hg.QuadraticReward(machine=np.nan)), "machine holds NaN"),
        (lambda: own(reward=lambda x: 0), r"must take \(x, u_human, u_machine\)"),
        (
            lambda: own(reward=hg.UntilArrival(hg.QuadraticReward(), ([0, 0], [1, 1]))),
            "target must",
        ),
        (lambda: own(start=hg.Box([0], [11]), terminate_on_violation=True), "outside the safe"),
        (lambda: scenario(observation={"time": 1.0}), "begin with the state"),
        (lambda: scenario(observation={"state": 1.0, "tim": 1.0}), "one of 'state', 'time'"),
    ],
)
def test_bad_arguments_name_their_fault(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_too_many_copies_of_a_long_memory_are_refused():
    task = {"plant": LINE, "human": hg.Delayed(ConstantHuman(), 90.0), "safe_set": (-1, 1)}
    with pytest.raises(ValueError, match="fewer copies"):
        gym.make_vec("hitl/SharedControl-v0", 10**6, **task)


@pytest.mark.parametrize("value", [[1, 2], None, np.nan, "good"])
def test_a_reward_function_must_return_one_number(value):
    env = own(reward=lambda x, u_human, u_machine: value)
    env.reset()
    with pytest.raises(ValueError, match="reward function"):
        env.step([0])


@pytest.mark.parametrize("value", [[1, 2], None, [np.nan], "left"])
def test_a_script_must_return_its_inputs(value):
    env = own(human=hg.ScriptedHuman(lambda t, x, rng: value))
    env.reset()
    with pytest.raises(ValueError, match=r"must (return 1 number|give numbers)"):
        env.step([0])
