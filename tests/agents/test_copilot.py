import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from hitl_agents import Agent, CopilotAgent
from hitl_agents.copilot import network
from hitl_agents.copilot.imitation import Imitation
from hitl_agents.copilot.outcomes import share_to_mend
from hitl_agents.copilot.people import Fickle, OtherPlan
from hitl_agents.copilot.soap import Soap

import hitl_gym as hg
from hitl_gym.evaluation.episodes import run_episodes

GOALS = [[-1.0], [1.0]]
SEEKER = hg.GoalHuman([[0.5]], GOALS, 0.0)
SMALL = {"width": 16, "passes": 8, "learning_rate": 0.02}


def slider(human=SEEKER, sharing="residual", make=gym.make, **more):
    """x moves by a fifth of the command, to one of two goals that no observation shows."""
    plant = hg.LinearPlant([[1.0]], [0.2], dt=1.0, human_limits=(-1, 1), machine_limits=(-2, 2))
    task = {"plant": plant, "human": human, "safe_set": (-3, 3), "sharing": sharing}
    return make("hitl/SharedControl-v0", start=[0.0], max_episode_steps=48, **task | more)


@pytest.fixture(scope="module")
def trained():
    # With SMALL, what it learns depends on the seed, and so on the processor's rounding.
    return CopilotAgent(slider(), width=32, passes=6, learning_rate=0.01).learn(120_000)


def steps_of(env, predict, seed):
    """Each step's intended command and info."""
    observation, ended, steps = env.reset(seed=seed)[0], False, []
    while not ended:
        intended = env.unwrapped.intended_input[0]
        observation, _, terminated, truncated, info = env.step(predict(observation))
        steps.append((intended, info))
        ended = terminated or truncated
    return steps


def with_state(agent):
    state = [None]

    def predict(observation):
        action, state[0] = agent.predict(observation, state[0])
        return action

    return predict


def error(human, predict_of):
    env = slider(human)
    steps = [step for seed in range(20) for step in steps_of(env, predict_of(), seed)]
    return np.mean([abs(info["command"] - intended) for intended, info in steps])


@pytest.mark.parametrize("human", [hg.Erratic(SEEKER, 0.3), hg.Noisy(SEEKER, 0.4)])
def test_it_gives_what_was_meant_though_its_own_human_made_no_errors(trained, human):
    alone = error(human, lambda: lambda observation: np.zeros(1))
    assert error(human, lambda: with_state(trained)) < alone / 4


def test_a_steady_persons_commands_are_passed_on_exactly(trained):
    steps = [step for seed in range(10) for step in steps_of(slider(), with_state(trained), seed)]
    assert np.mean([info["machine_input"].any() for _, info in steps]) < 0.1


def test_it_waits_for_the_persons_first_command(trained):
    late = hg.ScriptedHuman(lambda t, x, rng: [0.0] if t < 20 else rng.uniform(-1, 1, 1))
    steps = steps_of(slider(late), with_state(trained), 0)
    changed = [info["machine_input"].any() for _, info in steps]
    assert not any(changed[:20]) and any(changed[20:])


def test_it_follows_a_person_who_changes_their_mind(trained):
    fickle = hg.ScriptedHuman(lambda t, x, rng: 0.5 * ((1 if t < 12 else -1) - x))
    env = slider(hg.Erratic(fickle, 0.3))
    ends = [steps_of(env, with_state(trained), seed)[-1][1]["state"] for seed in range(10)]
    assert np.max(ends) < -0.5  # nearer to the second goal than to the start


def test_a_plain_loop_remembers_and_starts_afresh_after_a_reset(trained):
    env = slider(hg.Erratic(SEEKER, 0.3))
    plain = copy.deepcopy(trained)
    for seed in range(4):
        found = steps_of(env, lambda observation: plain.predict(observation)[0], seed)
        np.testing.assert_equal(found, steps_of(env, with_state(trained), seed))
    forgetful = steps_of(env, lambda observation: trained.predict(observation, None)[0], seed)
    assert any(a[1]["command"] != b[1]["command"] for a, b in zip(found, forgetful, strict=True))


def test_each_row_has_its_own_memory_which_episode_start_clears(trained):
    first, second = np.random.default_rng(0).uniform(-1, 1, (2, 3, 2))
    state = trained.predict(first, None)[1]
    before = state.copy()
    found = trained.predict(second, state, [False, True, False])[0]
    states = [trained.predict(first[0], None)[1], None, trained.predict(first[2], None)[1]]
    expected = [trained.predict(*pair)[0] for pair in zip(second, states, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(state, before)
    with pytest.raises(ValueError, match="what predict returned"):
        trained.predict(second[:2], state)


def test_the_network_acts_as_it_was_trained(rng):
    weights = network.initial_weights(network.shapes_of(5, 8, 2), rng)
    imitation = Imitation(weights, 0, rng)
    count = imitation._memory.shape[2]
    rows = rng.normal(size=(6, count, 7)).astype(np.float32)
    expected = imitation.estimates(*torch.from_numpy(rows).split([5, 2], -1))[0].detach()
    memory = np.zeros((count, 16), np.float32)
    found = [network.step(weights, row[:, :5], row[:, 5:], memory) for row in rows]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_file_a_pickle_and_a_scaled_environment_give_the_same_commands(trained, tmp_path):
    def commands(agent, env):
        return [info["command"] for _, info in steps_of(env, with_state(agent), 0)]

    trained.save(file := tmp_path / "a.npz")
    env = slider(human := hg.Sticky(SEEKER, 0.8))
    expected = commands(trained, env)
    for twin in (Agent.load(file), pickle.loads(pickle.dumps(trained))):
        np.testing.assert_array_equal(commands(twin, env), expected)
    scaled = gym.wrappers.NormalizeObservation(gym.wrappers.RescaleAction(slider(human), 0, 4))
    np.testing.assert_allclose(commands(Agent.load(file, scaled), scaled), expected, atol=1e-3)


def test_a_seed_repeats_training_on_one_environment_or_many_and_a_folder_keeps_it(tmp_path):
    generator = torch.get_rng_state()
    one = CopilotAgent(slider(), width=4).learn(500, folder=tmp_path)
    many = CopilotAgent(slider(make=gym.make_vec, num_envs=3), width=4).learn(500)
    again = CopilotAgent(slider(), width=4).learn(500, folder=tmp_path)
    np.testing.assert_equal(many.arrays(), one.arrays())
    assert again.history == one.history and torch.equal(generator, torch.get_rng_state())
    assert Agent.load(tmp_path, slider()).learn(100).history[-1]["steps"] > one.history[-1]["steps"]


def test_it_learns_behind_the_filter():
    def violations(wrap):
        env = wrap(slider(safe_set=(-0.5, 0.5)))
        return CopilotAgent(env, width=4).learn(400).history[-1]["violations"]

    assert violations(hg.SafetyFilter) == 0 < violations(lambda env: env)


def test_where_the_machine_acts_first_it_cancels_a_steady_bias():
    env = slider(hg.Biased(SEEKER, 0.3), "add")
    agent = CopilotAgent(env, **SMALL).learn(30_000)
    ends = [steps_of(env, with_state(agent), seed)[-1][1]["state"] for seed in range(6)]
    np.testing.assert_allclose(np.abs(ends), 1, atol=0.25)  # alone, 0.6 off


def test_it_keeps_a_pole_up_for_a_person_who_presses_wrong_keys():
    person = hg.Erratic(hg.PolicyHuman(lambda x: int(x[2] + 0.5 * x[3] > 0)), 0.8)
    envs = hg.WithHuman(gym.make_vec("CartPole-v1", 16, "sync", max_episode_steps=100), person)
    agent = CopilotAgent(envs, **SMALL).learn(15_000)
    assert run_episodes(envs, None, 16)["steps"].mean() < 60
    assert run_episodes(envs, agent, 16)["steps"].mean() > 95


@pytest.mark.parametrize("name", ["Lander", "Wheelchair", "HiddenGoal"])
def test_evaluate_trains_it_by_name(name):
    sizes = {"seeds": 1, "episodes": 2, "probes": 0, "workers": 1, "progress": False}
    found = hg.evaluate(f"hitl/{name}-v0", "copilot", steps=50, max_episode_steps=20, **sizes)
    assert "copilot" in [row["agent"] for row in found.rows]


def test_it_refuses_where_it_cannot_correct_the_command():
    with pytest.raises(ValueError, match="sharing='residual'"):
        CopilotAgent(gym.make("hitl/CooperativeGame-v0"))
    with pytest.raises(ValueError, match="TransformAction"):
        CopilotAgent(gym.wrappers.TransformAction(slider(), lambda a: a**3, None))


def test_a_person_with_another_plan_intends_it():
    env = slider(hg.Noisy(OtherPlan(hg.ConstantHuman([0.0]), np.array([0.3])), 0.0))
    steps = steps_of(env, lambda observation: np.zeros(1), 0)
    np.testing.assert_array_equal([s[0] for s in steps], [s[1]["human_input"] for s in steps])
    assert np.ptp([intended for intended, _ in steps]) > 0


def test_a_fickle_person_wants_one_goal_and_then_another():
    def goals(chance, seed):
        steps = steps_of(slider(Fickle(SEEKER, chance)), lambda observation: np.zeros(1), seed)
        return {np.sign(intended.item()) for intended, _ in steps}

    assert max(len(goals(0.0, seed)) for seed in range(6)) == 1
    assert max(len(goals(0.2, seed)) for seed in range(6)) == 2


@pytest.mark.parametrize(
    ("weight", "price", "edge", "share"),
    [(1, 0.0, 3, 1.0), (1, 0.2, 3, 0.5), (1, 1e3, 3, 0.0), (0, 1.0, 3, 1.0), (1, 1e3, 0.1, 1.0)],
)
def test_only_a_share_that_pays_is_mended_unless_safety_needs_more(weight, price, edge, share):
    """Noise of variance v costs (1 − s)²·v·0.2²/(1 − 0.9²) at the share s, and its price s²·v."""
    person = hg.Noisy(hg.GoalHuman([[0.5]], [[0.0]], 0.0), 0.3)
    reward = hg.QuadraticReward(state=weight, machine=1.5 * price)
    env = slider(person, reward=reward, safe_set=(-edge, edge))
    assert share_to_mend(env, person, 48, CopilotAgent(env)._mend) == share


def test_it_does_not_lower_a_return_that_charges_for_its_force():
    seeker = gym.make("hitl/HiddenGoal-v0").unwrapped.human
    envs = gym.make_vec("hitl/HiddenGoal-v0", 64, human=hg.Noisy(seeker, 1.0))
    alone = run_episodes(envs, None, 64)["return"].mean()
    helped = run_episodes(envs, CopilotAgent(envs, **SMALL).learn(8_000), 64)["return"].mean()
    assert helped > 1.01 * alone  # to cancel all the noise would give 1.6 times


def test_soap_solves_an_ill_conditioned_regression(rng):
    mixing = np.linalg.qr(rng.normal(size=(4, 4)))[0] * [[1], [0.3], [0.1], [0.03]]
    inputs = torch.tensor(rng.normal(size=(64, 4)) @ mixing, dtype=torch.float32)
    weight, bias = torch.zeros(1, 4, requires_grad=True), torch.zeros(1, requires_grad=True)
    soap, wanted = Soap(weight, bias), torch.tensor([[0.5, -0.3, 0.2, 0.4]])
    for k in range(300):
        (inputs @ (weight - wanted).T + bias - 0.1).square().mean().backward()
        soap.step(0.02 * (1 - k / 300))
    np.testing.assert_allclose(weight.detach(), wanted, atol=1e-3)  # Adam is off by about 0.1


def test_a_file_for_other_actions_says_so(tmp_path):
    def lander(continuous):
        return hg.WithHuman(gym.make("LunarLander-v3", continuous=continuous), hg.ConstantHuman())

    CopilotAgent(lander(True), width=2).save(file := tmp_path / "a.npz")
    with pytest.raises(ValueError, match="with continuous actions, not 4 discrete ones"):
        Agent.load(file, lander(False))
