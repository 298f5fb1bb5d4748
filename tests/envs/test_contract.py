"""What every registered environment promises, bare and under each wrapper."""

import copy
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

import hitl_gym as hg
from hitl_gym.envs.registry import IDS, SIMULATORS
from hitl_gym.humans.scripted import ConstantHuman

OWN = {
    "plant": hg.LinearPlant([[0.9]], [0.1], human_limits=(-1, 1), machine_limits=(-2, 2)),
    "human": hg.ScriptedHuman(lambda t, x, rng: rng.normal(size=1)),
    "safe_set": hg.Box([-0.5], [0.5]),
}
WRAPPERS = {
    "bare": lambda env: env,
    "monitored": lambda env: hg.ReachabilityMonitor(env, 4, in_observation=True, samples=16),
    "filtered": lambda env: hg.SafetyFilter(env),
}
every_id = pytest.mark.parametrize("name", IDS)
every_id_and_wrapper = pytest.mark.parametrize(
    ("name", "wrap"),
    [
        pytest.param(name, wrap, id=f"{label}-{name}")
        for label, wrap in WRAPPERS.items()
        for name in IDS
        if label == "bare" or name not in SIMULATORS  # these wrappers need equations
    ],
)


def arguments(name):
    return OWN if name == "hitl/SharedControl-v0" else {}


def make(name, **more):
    return gym.make(name, **arguments(name) | more)


def make_vec(name, size, **more):
    return gym.make_vec(name, size, **arguments(name) | more)


def actions(env, steps, seed=0):
    shape = (steps, *env.action_space.shape)
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def play(env, seed, steps=12):
    return [env.reset(seed=seed), *map(env.step, actions(env, steps))]


@every_id_and_wrapper
def test_gymnasium_and_stable_baselines_find_nothing_to_warn_of(name, wrap):
    from stable_baselines3.common.env_checker import check_env as check_for_stable_baselines

    env = wrap(make(name))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        if wrap is WRAPPERS["bare"]:
            check_env(env.unwrapped)
        else:
            warnings.filterwarnings("ignore", ".*different from the unwrapped version")
            check_env(env, skip_render_check=True)
        check_for_stable_baselines(env)


@every_id_and_wrapper
def test_a_seed_replays_its_episode_after_any_history(name, wrap):
    env = wrap(make(name))
    first = play(env, 3)
    other = play(env, 4, 30)
    env.reset()
    assert data_equivalence(play(env, 3), first, exact=True)
    assert not data_equivalence(other[:13], first)


@every_id_and_wrapper
def test_a_vector_replays_its_single_environments(name, wrap):
    native = wrap(make_vec(name, 9, max_episode_steps=7))
    singles = gym.vector.SyncVectorEnv([lambda: wrap(make(name, max_episode_steps=7))] * 9)
    mask = np.arange(9) % 3 == 0

    def run(envs):
        masked = lambda: envs.reset(options={"reset_mask": mask})[0]  # noqa: E731
        return [*play(envs, 5, 11), masked(), *map(envs.step, actions(envs, 14, 1))]

    for ours, theirs in zip(run(native), run(singles), strict=True):
        np.testing.assert_equal(ours, theirs)


@every_id_and_wrapper
def test_a_copy_or_a_pickle_carries_on_alone(name, wrap):
    for env in (wrap(make(name)), wrap(make_vec(name, 2))):
        play(env, 0, 3)
        twins = [copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env]
        futures = [list(map(twin.step, actions(env, 6))) for twin in twins]
        assert data_equivalence(futures[0], futures[2], exact=True)
        assert data_equivalence(futures[1], futures[2], exact=True)


@every_id_and_wrapper
def test_info_is_flat_fresh_and_of_one_layout(name, wrap):
    for env in (wrap(make(name)), wrap(make_vec(name, 3, max_episode_steps=4))):
        infos = [result[-1] for result in play(env, 0)]
        layouts = [
            {k: (type(v), np.shape(v), np.result_type(v)) for k, v in i.items()} for i in infos
        ]
        assert all(layout == layouts[0] for layout in layouts)
        assert {"state", "human_input", "machine_input", "cost"} <= layouts[0].keys()
        for key, value in infos[-1].items():
            assert np.isfinite(value).all()
            assert not np.shares_memory(value, infos[-2][key])


@every_id
def test_a_time_limit_truncates_and_the_reset_step_costs_nothing(name):
    envs = make_vec(name, 2, max_episode_steps=2)
    assert envs.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    envs.reset(seed=0)
    _, last, reset, _, again = (envs.step(a * 0.01) for a in actions(envs, 5))
    assert last[3].all() and again[3].all() and not last[2].any()
    assert not any(part.any() for part in (*reset[1:4], reset[4]["cost"], reset[4]["human_input"]))


@every_id
def test_swapping_the_human_leaves_the_spaces(name):
    usual, absent = make(name), make(name, human=ConstantHuman())
    assert usual.observation_space == absent.observation_space
    assert usual.action_space == absent.action_space


@every_id
def test_a_zero_action_is_no_input_and_steps_give_python_scalars(name):
    env = make(name)
    env.reset(seed=0)
    _, reward, terminated, truncated, info = env.step(np.zeros(env.action_space.shape))
    assert not info["machine_input"].any()
    assert [type(v) for v in (reward, terminated, truncated)] == [float, bool, bool]


@every_id
def test_the_default_spec_goes_to_json(name):
    assert EnvSpec.from_json(gym.spec(name).to_json()) == gym.spec(name)


def test_wrappers_are_rebuilt_from_their_spec():
    env = hg.ReachabilityMonitor(hg.SafetyFilter(make("hitl/Reachability-v0"), risk=0.1), 5)
    rebuilt = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert data_equivalence(play(rebuilt, 0), play(env, 0), exact=True)


def test_a_fresh_process_needs_only_the_id_and_loads_nothing_heavy():
    program = (
        "import sys, gymnasium\n"
        "env = gymnasium.make('hitl_gym:hitl/Reachability-v0'); env.reset(); env.step([0, 0])\n"
        "print({'pandas', 'matplotlib', 'torch', 'hitl_agents'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
