from dataclasses import replace

import control
import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.game.game import paper_game
from hitl_gym.plants.examples import game_plant, reachability_plant


def started(human, size):
    env = gym.make_vec("hitl/CooperativeGame-v0", size, human=human, threads=1)
    env.reset(seed=0)
    return env, env.simulation.batch, np.zeros(env.action_space.shape)


def test_a_high_level_plays_the_humans_part_of_the_optimum():
    _, batch, _ = started(hg.LevelKHuman(5), 500)
    best = hg.solve_game(paper_game()).critic.inputs(batch.state.T.copy())[:, 0]
    assert np.quantile(np.abs(batch.human_choice[0] - best), 0.95) < 0.03


def test_level_zero_on_a_linear_plant_is_the_regulator_of_a_human_alone():
    plant, x = reachability_plant(), np.array([0.2, -0.5])
    K = control.dlqr(plant.A, plant.B_human, np.eye(2), np.eye(2))[0]
    env = gym.make("hitl/Reachability-v0", human=hg.LevelKHuman(0))
    env.reset(options={"state": x})
    np.testing.assert_allclose(env.step([0, 0])[4]["human_input"], -K @ x, rtol=1e-6)


def test_the_mixture_draws_by_the_softmax_and_holds_each_level_for_its_dwell():
    human = hg.LevelKHuman(temperature=0.02, dwell=0.06)
    env, batch, rest = started(human, 16_000)
    env.reset(seed=0, options={"state": [0.0, 0.0]})
    levels = [batch.named["level"][0].copy()]
    for _ in range(3):
        env.step(rest)
        levels.append(batch.named["level"][0].copy())
    chances = human.probabilities(env.plant)
    assert chances[0] == 0 and chances[1] < 0.1 * chances[5]
    np.testing.assert_allclose(np.bincount(levels[0].astype(int)) / 16_000, chances, atol=0.01)
    assert (levels[0] == levels[2]).all()
    assert (levels[2] == levels[3]).mean() == pytest.approx(chances @ chances, abs=0.015)


def test_the_forecast_is_the_mixture_at_a_draw_and_exact_between_draws():
    env, batch, rest = started(hg.LevelKHuman(), 200)
    forecast = env.human.forecast(batch)
    forecast.update()
    np.testing.assert_allclose(forecast.weights[:, 0], env.human.probabilities(env.plant))
    for _ in range(4):
        env.step(rest)
        forecast.update()
    told = np.abs(batch.human_input[0]) < 5  # a saturated input fits several levels
    expected = np.einsum("hi,hi->i", forecast.weights, forecast.means[:, 0])
    np.testing.assert_allclose(expected[told], batch.human_choice[0, told], atol=1e-6)
    assert told.sum() > 100


def test_the_belief_finds_the_level_of_a_noisy_human():
    env, batch, rest = started(hg.Noisy(hg.LevelKHuman(0), 0.1), 200)
    update = hg.LevelKHuman(3).belief(env.plant, noise=0.1)(batch)
    update()
    for _ in range(10):
        env.step(rest)
        update()
    assert np.median(batch.named["belief"][0]) > 0.99


def test_a_scenario_shows_the_belief_among_its_observers_in_info():
    task = gym.make("hitl/CooperativeGame-v0", level=0).unwrapped.scenario
    belief = task.human.belief(task.plant, noise=0.1)
    env = hg.SharedControlEnv(replace(task, observers=(*task.observers, belief), info=("belief",)))
    env.reset(seed=0, options={"state": [-0.5, -1.0]})
    assert [env.step([0.0])[-1] for _ in range(10)][-1]["belief"][0] > 0.99


def test_the_papers_ladder_is_its_quadratic_critics():
    plant, x = game_plant(), np.array([[-0.5, -0.5], [0.2, 0.1]])
    alone = hg.solve_game(paper_game(), "paper", machine=lambda x: 0 * x[:, :1])
    found = hg.LevelKHuman(0, critic="paper").mean_input(plant, x)
    np.testing.assert_allclose(found, alone.human_input(x), rtol=0.02)


def test_a_level_that_cannot_be_solved_is_refused():
    plant = hg.LinearPlant([[1.1, 0], [0, 0.5]], [0, 1], [1, 0])
    with pytest.raises(ValueError, match="level 0 diverged"):
        hg.LevelKHuman(0, hg.Game(plant))
    assert hg.LevelKHuman(1, hg.Game(plant)).probabilities(plant)[1] == 1


@pytest.mark.parametrize("setting", [{"level": -1}, {"dwell": 0}, {"temperature": 0}, {"game": 1}])
def test_bad_settings_are_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        hg.LevelKHuman(**setting)
