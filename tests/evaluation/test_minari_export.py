import gymnasium as gym
import minari
import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.evaluation.agent_names import make_agent
from hitl_gym.evaluation.minari_export import export_minari
from hitl_gym.humans.scripted import ConstantHuman


class Pusher:
    def __init__(self, steps=np.inf):
        self.steps = steps

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        self.steps -= 1
        return np.full((len(observation), 1), 1.0 if self.steps > 0 else np.nan), state


@pytest.fixture(autouse=True)
def local_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def short_drive(**arguments):
    return gym.make("hitl/CarFollowing-v0", max_episode_steps=40, **arguments)


@pytest.mark.filterwarnings("error::UserWarning")
def test_stored_episodes_replay_in_the_recovered_environment():
    export_minari(hg.SafetyFilter(short_drive()), "hitl/drive-v0", Pusher(), episodes=2, seed=7)
    dataset = minari.load_dataset("hitl/drive-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (2, 80)
    env, episode = dataset.recover_environment(), dataset[1]
    assert np.array_equal(env.reset(seed=8)[0], episode.observations[0])
    for k, action in enumerate(episode.actions):
        observation, reward, _, truncated, info = env.step(action)
        assert np.array_equal(observation, episode.observations[k + 1])
        assert (reward, truncated) == (episode.rewards[k], episode.truncations[k])
        assert np.array_equal(info["executed_action"], episode.infos["executed_action"][k + 1])
    assert episode.infos["intervened"].any()


def test_episodes_of_different_lengths_are_those_of_a_plain_loop():
    env = gym.make("hitl/CarFollowing-v0")
    dataset = export_minari(env, "crashes-v0", Pusher(), episodes=4)
    assert len({len(episode) for episode in dataset}) > 1
    for seed, episode in enumerate(dataset):
        env.reset(seed=seed)
        *_, (observation, _, terminated, _, info) = map(env.step, episode.actions)
        assert terminated and episode.terminations.sum() == episode.terminations[-1] == 1
        assert np.array_equal(observation, episode.observations[-1])
        np.testing.assert_equal({name: rows[-1] for name, rows in episode.infos.items()}, info)


def test_an_environment_with_a_human_of_ones_own_exports_its_spaces():
    env = short_drive(human=ConstantHuman([0.5]))
    dataset = export_minari(env, "own-v0", episodes=1)
    assert dataset.observation_space == env.observation_space
    assert (dataset[0].infos["human_input"][1:] == 0.5).all()


def test_a_failure_leaves_no_dataset_and_spares_an_earlier_one():
    with pytest.raises(ValueError, match="NaN"):
        export_minari(short_drive(), "drive-v0", Pusher(steps=60), episodes=257)
    export_minari(short_drive(), "drive-v0", episodes=1)
    with pytest.raises(ValueError, match="exists"):
        export_minari(short_drive(), "drive-v0", episodes=2)
    assert minari.load_dataset("drive-v0").total_episodes == 1


def test_any_agent_of_evaluate_exports_with_its_seeds_and_metadata():
    class Plain:
        def predict(self, observations):
            return 0 * observations[:, 0] + 3

    env = gym.wrappers.RescaleAction(short_drive(), np.float32(-2), np.float32(2))
    export_minari(env, "plain-v0", Plain(), episodes=2, seed=4, description="full throttle")
    dataset = minari.load_dataset("plain-v0")
    assert [one["seed"] for one in dataset.storage.get_episode_metadata([0, 1])] == [4, 5]
    wanted = {
        "algorithm_name": "Plain",
        "description": "full throttle",
        "requirements": ["hitl-gym"],
    }
    assert {name: dataset.storage.metadata[name] for name in wanted} == wanted
    assert dataset[0].actions.tolist() == [[2.0]] * 40
    with pytest.raises(ValueError, match="'author'"):
        export_minari(env, "plain-v1", autor="nobody")


def test_an_id_needs_its_version():
    with pytest.raises(ValueError, match="dataset_id must be like"):
        export_minari(short_drive(), "drive")


def test_an_agent_may_be_a_name_or_a_path_but_not_an_untrained_learner(tmp_path):
    env = gym.make("hitl/Reachability-v0", max_episode_steps=5)
    (lqr := make_agent("lqr", env)).save(tmp_path / "lqr.npz")
    for k, agent in enumerate(["lqr", tmp_path / "lqr.npz"]):
        episode = export_minari(env, f"hitl/lqr-v{k}", agent, episodes=1)[0]
        assert episode.actions == pytest.approx(lqr.predict(episode.observations[:-1])[0])
    with pytest.raises(ValueError, match="'ppo' has to be trained first"):
        export_minari(env, "hitl/ppo-v0", "ppo")
