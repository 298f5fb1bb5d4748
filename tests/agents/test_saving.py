import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from hitl_agents import Agent, LQRAgent, MPCAgent, NoInputAgent, PPOAgent, SACAgent

import hitl_gym as hg
from hitl_gym.evaluation.agent_names import AGENTS, is_saved, load_agent, make_agent

REACHABILITY = "hitl/Reachability-v0"
SMALL = {"copies": 2, "layers": [8], "batch_size": 16}
NAMED = {
    "human-alone": {},
    "lqr": {"margin": 0.4},
    "mpc": {"horizon": 5},
    "ppo": SMALL | {"rollout": 20},
    "ppo-lagrangian": SMALL | {"rollout": 20},
    "sac": SMALL | {"learning_starts": 10},
    "td3": SMALL | {"learning_starts": 10},
}


def run_python(program, *words):
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def own_env(A):
    plant = hg.LinearPlant(A, [1.0])
    human = hg.ScriptedHuman(lambda t, x, rng: [0.0])
    return gym.make("hitl/SharedControl-v0", plant=plant, human=human, safe_set=(-1, 1))


def test_saved_agents_give_the_same_actions_in_a_fresh_process(tmp_path, rng):
    env, observations = gym.make(REACHABILITY, max_episode_steps=10), rng.normal(size=(6, 5)) / 3
    np.save(tmp_path / "observations.npy", observations)
    expected = {}
    for name, settings in NAMED.items():
        agent = make_agent(name, env, seed=1, **settings).learn(40)
        agent.save(tmp_path / f"{name}.npz")
        expected[name] = [agent.predict(observations)[0].tolist(), agent.history]
        assert name == "human-alone" or np.ptp(expected[name][0], axis=0).any()
    program = """
import json, pathlib, sys, numpy as np
from hitl_agents import Agent
folder = pathlib.Path(sys.argv[1])
agents = {file.stem: Agent.load(file) for file in folder.glob("*.npz")}
x = np.load(folder / "observations.npy")
print(json.dumps({name: [a.predict(x)[0].tolist(), a.history] for name, a in agents.items()}))
"""
    assert json.loads(run_python(program, tmp_path)) == expected


def test_a_file_is_plain_arrays_and_names_its_environment(tmp_path):
    SACAgent(gym.make(REACHABILITY, max_episode_steps=16), **SMALL).learn(1).save(tmp_path / "a")
    with np.load(tmp_path / "a", allow_pickle=False) as archive:
        assert all(archive[name].dtype.kind in "fiU" for name in archive.files)
        assert archive["replay/observations"].shape == (16, 2, 5)
        assert json.loads(str(archive["header"]))["task"]["recipe"]["id"] == REACHABILITY


def test_an_agent_is_refused_by_another_environment(tmp_path):
    LQRAgent(gym.make(REACHABILITY)).save(tmp_path / "a.npz")
    with pytest.raises(ValueError, match=r"for Reachability, not CooperativeGame.*train one"):
        load_agent(tmp_path / "a.npz", gym.make("hitl/CooperativeGame-v0"))
    with pytest.raises(ValueError, match="action limits"):
        load_agent(tmp_path / "a.npz", gym.make(REACHABILITY, machine_limits=(-1, 1)))


def test_plants_of_one_shape_are_told_apart(tmp_path):
    LQRAgent(own_env([[0.9]])).save(tmp_path / "a.npz")
    with pytest.raises(ValueError, match="other dynamics"):
        LQRAgent.load(tmp_path / "a.npz", own_env([[0.8]]))


def test_an_agent_loads_for_another_human_filter_and_batch(tmp_path):
    agent = LQRAgent(gym.make(REACHABILITY))
    agent.save(tmp_path / "a.npz")
    envs = gym.make_vec(REACHABILITY, 3, human=hg.ScriptedHuman(lambda t, x, rng: [0.0, 0.0]))
    assert (LQRAgent.load(tmp_path / "a.npz", hg.SafetyFilter(envs)).gain == agent.gain).all()


def test_an_agent_that_plans_asks_for_an_environment_that_its_file_cannot_describe(tmp_path):
    MPCAgent(own_env([[0.9]])).save(tmp_path / "a.npz")
    with pytest.raises(ValueError, match="pass it as env="):
        Agent.load(tmp_path / "a.npz")


def test_a_class_loads_only_its_own_kind(tmp_path):
    NoInputAgent(gym.make(REACHABILITY)).save(tmp_path / "a.npz")
    with pytest.raises(ValueError, match=r"use NoInputAgent\.load"):
        LQRAgent.load(tmp_path / "a.npz")


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda header, arrays: header.update(agent="this:Agent"), "import that class"),
        (lambda header, arrays: header.update(agent="hitl_agents.gone:A"), "import that class"),
        (lambda header, arrays: header.update(version=99), "upgrade"),
        (lambda header, arrays: arrays.pop("log_std"), "damaged"),
        (lambda header, arrays: arrays.update(log_std=np.zeros(1)), "damaged"),
        (lambda header, arrays: arrays.pop("normaliser/returns/variance"), "damaged"),
    ],
)
def test_an_unusable_file_gets_a_message(tmp_path, edit, message):
    PPOAgent(gym.make(REACHABILITY)).save(tmp_path / "a.npz")
    arrays = dict(np.load(tmp_path / "a.npz"))
    header = json.loads(str(arrays.pop("header")))
    edit(header, arrays)
    np.savez(tmp_path / "a.npz", header=json.dumps(header), **arrays)
    with pytest.raises(ValueError, match=message):
        load_agent(tmp_path / "a.npz")
    assert "this" not in sys.modules


def test_a_class_that_was_saved_from_a_script_loads_once_it_is_imported(tmp_path):
    def define(module):
        return type("Mine", (NoInputAgent,), {"__module__": module})

    define("__main__")(gym.make(REACHABILITY)).save(tmp_path / "a.npz")
    imported = define("my_agents")
    assert type(imported.load(tmp_path / "a.npz")) is imported


def test_without_torch_classical_agents_work_and_learners_name_the_extra():
    program = """
import sys
sys.modules["torch"] = sys.modules["stable_baselines3"] = None
import gymnasium, hitl_gym, hitl_agents
hitl_agents.LQRAgent(gymnasium.make("hitl/Reachability-v0")), hitl_agents.MPCAgent
try:
    hitl_agents.PPOAgent
except ModuleNotFoundError as error:
    print(error)
"""
    assert 'pip install ".[agents]"' in run_python(program)


def test_an_unknown_name_or_setting_lists_the_known_ones():
    env = gym.make(REACHABILITY)
    with pytest.raises(ValueError, match=", ".join(AGENTS)):
        make_agent("pop", env)
    with pytest.raises(ValueError, match="module:Class"):
        make_agent("no_such_module:Agent", env)
    with pytest.raises(ValueError, match="it takes env, seed, margin"):
        make_agent("lqr", env, horizon=3)
    with pytest.raises(ValueError, match="learning_rate"):
        make_agent("ppo", env, rate=0.1)
    assert is_saved("mine.npz") and not is_saved("ppo")


def test_predict_takes_one_observation_or_a_batch():
    agent = LQRAgent(gym.make(REACHABILITY))
    batch, _ = agent.predict([[0.5, 0, 0, 0, 0], [99, 0, 0, 0, 0]])
    one, _ = agent.predict([0.5, 0, 0, 0, 0])
    assert one.dtype == np.float32 and one.tolist() == batch[0].tolist()
    assert np.abs(batch[1]).tolist() == [1, 1]
    for bad in ([0.0] * 4, [np.nan] * 5):
        with pytest.raises(ValueError, match="observation"):
            agent.predict(bad)
