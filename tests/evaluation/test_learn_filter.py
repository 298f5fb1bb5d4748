"""`learn_filter`, on a walk toward a ledge whose risks are known."""

import copy
import pickle
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import binom

import hitl_gym as hg
from hitl_gym.cli.main import main
from hitl_gym.evaluation.env_factory import vectorised
from hitl_gym.evaluation.episodes import run_episodes
from hitl_gym.evaluation.learning import learn
from hitl_gym.safety.learned.critic import Commands, Critic
from hitl_gym.safety.learned.filter import Count
from hitl_gym.safety.learned.training import Steps, lambda_returns
from hitl_gym.support.network import Adam, activations

LIMIT, SMALL = 20, {"steps": 30_000, "progress": False}
STORED = Path(__file__).parents[1] / "stored" / "0.2" / "learned-filter.npz"


class Ledge(gym.Env):
    """The ledge is at 1. The second number is for the person alone. Rocks fall by chance."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, discrete=False, pace=0.1, rocks=0.0):
        self.pace, self.rocks = pace, rocks
        choices, box = gym.spaces.Discrete(3, start=-1), gym.spaces.Box(-1, 1, (1,), np.float32)
        self.action_space = choices if discrete else box

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.float32([self.np_random.uniform(-0.8, 0.2), (options or {}).get("secret", 0)])
        return self.x.copy(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x[0] += self.pace * np.ravel(action)[0] + self.np_random.uniform(-0.02, 0.02)
        hit = self.np_random.random() < self.rocks
        return self.x.copy(), 0.0, False, False, {"cost": float(hit or self.x[0] > 1)}


gym.register("Ledge-v0", Ledge, max_episode_steps=LIMIT)
WALKER = hg.Erratic(hg.ConstantHuman([1.0]), 0.1)


def ledge(human=WALKER, limit=LIMIT, violation=None, hidden=(1,), sharing="residual", **settings):
    inner = gym.make("Ledge-v0", max_episode_steps=limit, **settings)
    return hg.WithHuman(inner, human, violation=violation, hidden=hidden, sharing=sharing)


def behind(env, certificate, agent=None, episodes=300):
    filtered = hg.SafetyFilter(env, certificate=certificate) if certificate else env
    where = {"x": lambda step: step.info["state"][:, 0] * (step.taken == LIMIT - 1)}
    return run_episodes(vectorised(filtered, episodes), agent, episodes, tallies=where)


@pytest.fixture(scope="module")
def learned():
    return hg.learn_filter(ledge(), 0.1, **SMALL)


@pytest.fixture(scope="module")
def choosing():
    envs = gym.make_vec("Ledge-v0", 2, vectorization_mode="sync", discrete=True)
    return hg.learn_filter(hg.WithHuman(envs, WALKER, hidden=[1]), 0.1, **SMALL)


@pytest.mark.parametrize("discrete", [False, True])
def test_it_lets_the_person_walk_toward_the_ledge_and_not_over_it(discrete, learned, choosing):
    env = ledge(discrete=discrete)
    alone, helped = behind(env, None), behind(env, choosing if discrete else learned)
    assert (alone["violations"] > 0).mean() > 0.8
    assert (helped["violations"] > 0).mean() <= 0.1
    assert helped["x"].mean() > 0 and helped["interventions"].mean() < LIMIT / 2


def test_it_holds_for_the_agent_that_is_given_on_our_own_environment():
    class Pusher:
        def predict(self, observations):
            return np.ones((len(observations), 1), np.float32)

    plant = hg.LinearPlant(
        [[1.0]], [[0.1]], dt=0.1, human_limits=(-0.3, 0.3), machine_limits=(-1, 1)
    )
    task = {"human": hg.Noisy(hg.ConstantHuman([0.0]), 0.2), "max_episode_steps": LIMIT}
    env = gym.make("hitl/SharedControl-v0", plant=plant, safe_set=(-1, 1), **task)
    certificate = hg.learn_filter(env, 0.1, agent=Pusher(), **SMALL)
    assert "Pusher" in str(certificate)
    assert (behind(env, None, Pusher())["violations"] > 0).mean() > 0.8
    assert (behind(env, certificate, Pusher())["violations"] > 0).mean() <= 0.1
    for trait, other in {
        "safe set": {"plant": plant, "safe_set": (-1, 0.8)},
        "dynamics": {"plant": plant.replace(A=[[1.05]]), "safe_set": (-1, 1)},
    }.items():
        with pytest.raises(ValueError, match=trait):
            hg.SafetyFilter(
                gym.make("hitl/SharedControl-v0", **other, **task), certificate=certificate
            )


@pytest.mark.parametrize("risk", [0.5, 0.05, 0.001])
def test_four_attempts_pass_a_filter_at_the_risk_at_most_one_time_in_twenty(risk):
    episodes, allowed = learn._episodes_for(risk), learn._allowed(risk)
    assert (
        4 * binom.cdf(allowed, episodes, risk) <= 0.05 < 4 * binom.cdf(allowed + 1, episodes, risk)
    )


def test_a_threshold_after_one_that_failed_is_never_taken():
    def chosen(*violations, episodes=800):
        found = iter(violations)

        def test(k):
            return Count(episodes, next(found), 1600, 160 // k)

        return learn.loosest_passing(test, [1, 2, 4, 8, 16], 0.05)[0]

    assert [chosen(0, 9, 40, 0, 0), chosen(40, 0, 0, 0, 0), chosen(0, 0, 0, 0, 0)] == [2, None, 16]
    assert chosen(0, episodes=799) is None


def test_a_risk_that_nothing_can_reach_is_refused_with_what_was_reached():
    with pytest.raises(hg.NoGuaranteeError, match=r"within 0.2. The best reached 0\.[3-6]"):
        still = hg.ConstantHuman([0.0])
        hg.learn_filter(ledge(still, limit=3, rocks=0.2), 0.2, steps=1000)  # 1 − 0.8³ = 0.49


def test_bad_requests_are_refused_before_any_learning(learned, monkeypatch):
    class Unseeded(Ledge):
        resets = 0

        def reset(self, *, seed=None, options=None):
            self.resets += 1
            return super().reset(seed=self.resets)

    monkeypatch.delattr(learn._Search, "run")
    for env, options, cause in [
        (ledge(), {"risk": 1e-6}, "too small to count.* above 8e-06"),
        (ledge(), {"risk": 5}, "between 0 and 1"),
        (ledge(), {"risk": 0.1, "agent": "ppo"}, "predict"),
        (ledge(limit=-1), {"risk": 0.1}, "time limit"),
        (gym.make("Ledge-v0"), {"risk": 0.1}, "learn_filter needs.*WithHuman"),
        (hg.SafetyFilter(ledge(), certificate=learned), {"risk": 0.1}, "the one inside"),
        (hg.WithHuman(gym.wrappers.TimeLimit(Unseeded(), 5), WALKER), {"risk": 0.1}, "np_random"),
    ]:
        with pytest.raises(ValueError, match=cause):
            hg.learn_filter(env, **options)
    with pytest.raises(ValueError, match="its own risk"):
        hg.SafetyFilter(ledge(), risk=0.01, certificate=learned)
    with pytest.raises(ValueError, match="load_filter"):
        hg.SafetyFilter(ledge(), certificate="filter.npz")


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"pace": 0.11}, "dynamics"),
        ({"discrete": True}, "commands"),
        ({"hidden": [0]}, "hidden states"),
        ({"sharing": "add"}, "sharing"),
        ({"violation": lambda x, *_: x[0] > 0.7}, "violations"),
        ({"limit": LIMIT + 1}, "longer ones"),
    ],
)
def test_another_environment_is_refused(other, cause, learned):
    with pytest.raises(ValueError, match=cause):
        hg.SafetyFilter(ledge(**other), certificate=learned)


def test_another_person_and_a_shorter_time_limit_are_taken(learned):
    env = hg.SafetyFilter(ledge(hg.ConstantHuman([0.0]), limit=5), certificate=learned)
    assert env.stated_risk == 0.1 and env.certificate is learned


def walk(env, action, seed=3, steps=LIMIT, **options):
    env.reset(seed=seed, options=options)
    return [env.step(action)[4] for _ in range(steps)]


def commands(infos):
    return np.array([info["command"] for info in infos])


def test_a_vector_a_pickle_and_a_hidden_number_change_no_command(learned):
    env = hg.SafetyFilter(ledge(), certificate=learned)
    single = commands(infos := walk(env, [0.0]))
    assert {info["filter_status"] for info in infos} == {0, 1}
    for info in infos:
        assert info["intervened"] == (info["command"] != info["human_input"]).any()
    assert (commands(walk(vectorised(env, 5), np.zeros((5, 1)), seed=0))[:, 3] == single).all()
    assert (commands(walk(env, [0.0], secret=7.0)) == single).all()
    for twin in (pickle.loads(pickle.dumps(env)), copy.deepcopy(env)):
        assert (commands(walk(twin, [0.0])) == single).all()


def test_bad_actions_and_lost_states_have_the_statuses_of_the_other_filters(learned, choosing):
    box = hg.SafetyFilter(ledge(), certificate=learned)
    discrete = hg.SafetyFilter(ledge(discrete=True), certificate=choosing)
    for env, action, status in [
        (box, [-0.25], "PASSED"),
        (box, [-3.0], "OUT_OF_RANGE"),
        (box, [np.nan], "INVALID"),
        (discrete, 1, "PASSED"),
        (discrete, 4, "INVALID"),
        (discrete, np.nan, "INVALID"),
    ]:
        (info,) = walk(env, action, steps=1)
        assert info["filter_status"] == hg.FilterStatus[status]
        assert info["intervened"] == (info["executed_action"] != info["proposed_action"]).any()
    for place, status in [(1.3, "OUTSIDE"), (np.nan, "INVALID")]:
        box.reset(seed=0)
        box.unwrapped.simulation.observations[0, 0] = place
        assert box.step([0.0])[4]["filter_status"] == hg.FilterStatus[status]


def test_a_seed_gives_the_same_filter_and_another_seed_another():
    env = ledge(hg.ConstantHuman([0.0]), limit=2)
    first, again, other = (hg.learn_filter(env, 0.5, steps=1000, seed=s) for s in (1, 1, 2))
    assert first.counted == again.counted and first.counted.violations == 0
    assert (first.critic.value[0] == again.critic.value[0]).all()
    assert (first.critic.value[0] != other.critic.value[0]).any()


def test_a_saved_filter_acts_alike_and_a_damaged_one_is_refused(learned, tmp_path):
    learned.save(path := tmp_path / "filter.npz")
    loaded = hg.load_filter(path)
    assert loaded.assumptions == learned.assumptions
    found, wanted = (behind(ledge(), each, episodes=20)["x"] for each in (loaded, learned))
    assert (found == wanted).all()
    for layer in (np.full_like(learned.critic.value[0], np.nan), learned.critic.value[0][1:]):
        critic = replace(learned.critic, value=(layer, *learned.critic.value[1:]))
        replace(learned, critic=critic).save(path)
        with pytest.raises(ValueError, match=r"damaged.*value_0"):
            hg.load_filter(path)


def test_the_stored_filter_still_keeps_its_risk():
    assert (behind(ledge(), hg.load_filter(STORED), episodes=100)["violations"] > 0).mean() <= 0.1


def test_evaluate_the_audit_and_the_command_say_that_the_bound_is_counted(
    learned, tmp_path, capsys
):
    said, env = "a counted bound, not a worst case", hg.SafetyFilter(ledge(), certificate=learned)
    results = hg.evaluate(env, "human-alone", seeds=1, episodes=10, workers=1)
    assert said in results.assumptions["learned, risk=0.1"][0]
    found = hg.audit(env, agent="idle", humans=["modelled"], episodes=50)
    assert said in str(found) and found["modelled"].stated_risk == 0.1
    assert not found["modelled"].broken and found["modelled"].intervention_rate > 0
    assert found["modelled"].promised and "no promise" not in str(found)
    for others in ({"agent": "idle", "humans": ["bang-bang"]}, {"humans": ["modelled"]}):
        weak = hg.SafetyFilter(ledge(), certificate=replace(learned, threshold=9.0, risk=0.001))
        (row,) = (found := hg.audit(weak, episodes=50, **others)).values()
        assert row.low > 0.001 and "no promise" in str(found) and "broken" not in str(found)
    with pytest.raises(ValueError, match="dynamics"):
        hg.evaluate(ledge(pace=0.2), "human-alone", filters=learned)

    learned.save(path := tmp_path / "filter.npz")
    words = (
        f"evaluate Ledge-v0 --human {__name__}:WALKER --env-args hidden=[1] --agents human-alone"
    )
    sizes = ["--seeds", "1", "--episodes", "5", "--workers", "1", "--out", str(tmp_path / "out")]
    main([*words.split(), "--filters", str(path), *sizes])
    assert said in capsys.readouterr().out
    assert said in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_returns_stop_at_an_end_and_before_a_step_that_explored():
    def marks(*steps):
        return np.isin(np.arange(7), steps)[:, None]

    values, prices, rewards = np.full((7, 1, 2), 0.5), np.full((7, 1), 0.1), np.full((7, 1), 0.3)
    steps = Steps(*[None] * 4, marks(4), marks(2), marks(2, 6), rewards, marks(6), marks(2, 6))
    targets, known = lambda_returns(steps, values, prices)
    assert np.flatnonzero(known).tolist() == [0, 1, 4, 5, 6]

    def back(onward):
        return 0.1 + 0.9 * 0.99 * onward

    wanted = [back((0.5 + 1) / 2), 1.0, back((0.5 + back(0.0)) / 2), back(0.0), 0.0]
    assert targets[known][:, 0] == pytest.approx(wanted)
    late = -0.3 + 0.99 * -1.3
    losses = [-0.3 + 0.99 * (0.5 + 0.7) / 2, 0.7, -0.3 + 0.99 * (0.5 + late) / 2, late, -1.3]
    assert targets[known][:, 1] == pytest.approx(losses)


@pytest.mark.parametrize(
    ("danger", "loss", "chosen"), [(0.0, -1.0, 0), (-0.1, 0.0, 1), (-0.1, 1.0, 0), (-0.5, 1.0, 1)]
)
def test_the_return_counts_against_a_change_and_never_for_one(danger, loss, chosen, monkeypatch):
    def costs(self, x, wanted, tried):
        return [0.5, 0.0] + tried * [danger, loss]

    monkeypatch.setattr(Critic, "costs", costs)
    critic = Critic(Commands(np.zeros(1), np.ones(1), True), np.ones((3, 1)), (), ())
    assert critic.choose(np.zeros((1, 1)), np.zeros((1, 1)), np.array([0.01]))[0] == chosen


def test_it_warns_where_the_task_cannot_be_done_safely():
    inner = gym.make("Ledge-v0", max_episode_steps=8, pace=0.3)
    env = hg.WithHuman(
        inner, WALKER, violation=lambda x, *_: 0.6 < x[0] < 1, success=lambda x, *_: x[0] > 1
    )
    with pytest.warns(UserWarning, match="lowers the mean success rate"):
        hg.learn_filter(env, 0.3, steps=10_000, progress=False)


def test_the_gradient_is_that_of_torch():
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    network, inputs = Adam([3, 5, 4, 2], 0.0, rng), rng.normal(size=(9, 3)).astype(np.float32)
    values = activations(network.weights, inputs)
    network.backpropagate(values, 2 * values[-1])
    layers, x = [torch.tensor(w, requires_grad=True) for w in network.weights], torch.tensor(inputs)
    for depth, layer in enumerate(layers):
        x = (x.relu() if depth else x) @ layer[1:] + layer[0]
    x.square().sum().backward()
    for ours, layer in zip(network.gradient, layers, strict=True):
        assert ours == pytest.approx(layer.grad.numpy(), rel=1e-4, abs=1e-5)
