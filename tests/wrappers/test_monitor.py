import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import hitl_gym as hg

WALK = hg.LinearPlant([[1.0]], [1.0], machine_limits=(-1, 1))
GAUSSIAN = hg.Noisy(hg.ConstantHuman(), 1.0)
CALLS = []


def counted_noise(t, x, rng):
    CALLS.append(t)
    return rng.normal()


def counted_rest(t, x, rng):
    CALLS.append(t)
    return [0.0]


def walk(human, **more):
    return gym.make("hitl/SharedControl-v0", plant=WALK, human=human, safe_set=(-np.inf, 2), **more)


@pytest.fixture(scope="module")
def forgetful():
    return gym.make("hitl/Reachability-v0").unwrapped.human


@pytest.fixture(scope="module")
def persistent():
    return hg.fit_human(hg.paper_logs(kind="ar"), components=2, restarts=1)


@pytest.mark.parametrize("human", [GAUSSIAN, hg.ScriptedHuman(lambda t, x, rng: rng.normal())])
def test_the_risk_of_a_random_walk_is_its_first_passage_probability(human):
    env = hg.ReachabilityMonitor(walk(human), horizon=3, samples=8000)
    steps = np.arange(1, 4)
    exact = 1 - stats.multivariate_normal(cov=np.minimum.outer(steps, steps)).cdf([1.5] * 3)
    assert env.reset(seed=0, options={"state": [0.5]})[1]["risk"] == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize(("action", "risks"), [(0.1, [0, 0, 0]), (0.35, [0, 1, 1])])
def test_the_last_action_is_taken_to_be_held(action, risks):
    env = hg.ReachabilityMonitor(walk(hg.ConstantHuman()), horizon=4)
    env.reset()
    assert [env.step([action])[-1]["risk"] for _ in range(3)] == risks


@pytest.mark.parametrize("case", ["tabulated", "with memory", "as a model", "nonlinear"])
def test_the_stated_risk_is_the_counted_one(case, forgetful, persistent):
    if case == "nonlinear":
        human = hg.Noisy(hg.ConstantHuman(), 3.0)
        envs = gym.make_vec(
            "hitl/SharedControl-v0",
            1500,
            plant=hg.ControlAffinePlant(lambda x: (np.sin(x[0]),), [1], states=1, dt=0.1),
            human=human,
            safe_set=(-2, 2),
            human_first=True,
        )
    else:
        human = forgetful if case == "tabulated" else persistent
        envs = gym.make_vec("hitl/Reachability-v0", 1500, human=human)
    envs = hg.ReachabilityMonitor(envs, model=human if case == "as a model" else None)
    # Against the mean input of the first second, so that the outcome is open.
    action = np.tile([-0.12, 0.2] if case != "nonlinear" else [0.0], (1500, 1))
    envs.wanted[:] = False
    envs.reset(seed=0)
    for step in range(4):
        envs.wanted[:] = step == 3
        risk = envs.step(action)[-1]["risk"]
    envs.wanted[:] = False
    left = np.max([envs.step(action)[-1]["cost"] for _ in range(10)], axis=0)
    assert 0.1 < left.mean() < 0.9
    for part in np.array_split(np.argsort(risk, kind="stable"), 3):
        assert left[part].mean() == pytest.approx(risk[part].mean(), abs=0.07)


def test_a_rare_sudden_move_is_counted_without_bias_although_most_steps_are_settled():
    # Nothing in the spread of the other futures warns of it.
    human = hg.Distracted(hg.ConstantHuman(), 0.05, 0.1, meanwhile=5.0)
    task = {"plant": WALK.replace(A=[[0.0]]), "human": human, "safe_set": (-np.inf, 2)}
    envs = hg.ReachabilityMonitor(gym.make_vec("hitl/SharedControl-v0", 3000, **task), horizon=1)
    envs.reset(seed=0)
    risks = np.array([envs.step(np.zeros((3000, 1)))[-1]["risk"] for _ in range(5)])
    assert risks.mean() == pytest.approx(0.005 / 1.005, rel=0.06)


def test_futures_are_sampled_only_as_far_as_the_outcome_is_open():
    def futures(plant, edge, script=counted_noise):
        task = {"plant": plant, "human": hg.ScriptedHuman(script), "safe_set": (-99, edge)}
        env = hg.ReachabilityMonitor(gym.make("hitl/SharedControl-v0", **task), horizon=1)
        env.reset(seed=0)
        CALLS.clear()
        env.step([0])
        return len(CALLS) - 1

    assert futures(WALK, 0.5) == 128
    assert futures(WALK, 50) == 128  # a script that draws may do anything
    assert futures(WALK, 50, counted_rest) == 16
    assert futures(WALK.replace(human_limits=(-1, 1)), 50) == 0


def test_a_partial_reset_samples_only_the_copies_that_it_resets():
    task = {"plant": WALK, "human": hg.ScriptedHuman(counted_noise), "safe_set": (-99, 0.5)}
    envs = hg.ReachabilityMonitor(gym.make_vec("hitl/SharedControl-v0", 8, **task), horizon=1)
    envs.reset(seed=0)
    before = envs.step(np.zeros((8, 1)))[-1]["risk"]
    CALLS.clear()
    after = envs.reset(options={"reset_mask": np.arange(8) < 2})[1]["risk"]
    assert len(CALLS) == 2 * 128
    assert after[:2] == pytest.approx(stats.norm.sf([0.5, 0.5]), abs=0.15)
    assert (after[2:] == before[2:]).all()


def test_a_monitor_leaves_the_episode_as_it_was():
    calls = []

    def script(t, x, rng):
        calls.append(t)
        return rng.normal()

    episodes = []
    for wrap in (lambda env: env, hg.ReachabilityMonitor):
        env = wrap(walk(hg.ScriptedHuman(script)))
        env.reset(seed=1)
        episodes.append([env.step([0])[0] for _ in range(3)])
    np.testing.assert_array_equal(*episodes)
    assert len(calls) == 6


def test_a_person_unlike_the_model_raises_the_misfit_signal(forgetful):
    alarms = []
    for human in (forgetful, hg.Biased(forgetful, [0.15, 0.0])):
        envs = gym.make_vec("hitl/Reachability-v0", 500, human=human)
        envs = hg.ReachabilityMonitor(envs, model=forgetful)
        envs.reset(seed=0)
        *_, info = [envs.step(np.zeros((500, 2)))[-1] for _ in range(100)]
        assert np.array_equal(info["misfit"], info["risk_status"] == hg.Status.MISFIT)
        alarms.append(info["misfit"].mean())
    assert alarms[0] <= 0.02 and alarms[1] >= 0.95


def test_the_risk_can_be_observed_and_its_tube_drawn():
    env = hg.ReachabilityMonitor(gym.make("hitl/Reachability-v0"), in_observation=True)
    observation, info = env.reset(seed=0)
    assert observation[-1] == info["risk"] > 0 and observation in env.observation_space
    assert env.tube().at(10).contains(env.paths()[:, 10]).mean() == pytest.approx(0.96, abs=0.015)


def test_a_far_state_is_certain_to_violate():
    env = hg.ReachabilityMonitor(gym.make("hitl/Reachability-v0"))
    assert env.reset(options={"state": [1e200, -1e200]})[1]["risk"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 10**6}, "past the limit"),
        ({"horizon": 1000, "samples": 100_000}, "samples × horizon × states"),
        ({"predictor": "file.npz"}, "load_predictor"),
        ({"model": hg.ConstantHuman([1.0])}, "number of inputs"),
    ],
)
def test_bad_options_name_their_fault(options, message):
    with pytest.raises(ValueError, match=message):
        hg.ReachabilityMonitor(gym.make("hitl/Reachability-v0"), **options)


def test_a_foreign_environment_is_refused():
    with pytest.raises(ValueError, match="needs a hitl-gym environment"):
        hg.ReachabilityMonitor(gym.make("Pendulum-v1"))


@pytest.mark.parametrize("kind", ["script", "policy"])
@pytest.mark.parametrize("options", [{}, {"policy": lambda observation: [0.0]}])
def test_futures_follow_a_later_change_to_a_closure(kind, options):
    setting, log = {"push": 0.0}, []

    def push(*seen):
        log.append(seen[0])
        return setting["push"]

    human = hg.ScriptedHuman(push) if kind == "script" else hg.PolicyHuman(push)
    env = hg.ReachabilityMonitor(walk(human), samples=4, **options)
    assert env.reset(seed=0)[1]["risk"] == env.step([0])[-1]["risk"] == 0
    setting["push"] = 0.5
    assert env.step([0])[-1]["risk"] == 1 and len(log) == 2


def first_risks(task, copies, **options):
    envs = gym.make_vec("hitl/SharedControl-v0", copies, **task)
    return hg.ReachabilityMonitor(envs, **options).reset(seed=0)[1]["risk"]


@pytest.mark.parametrize(("kept", "edge"), [(1.0, 6.93), (0.0, 3.54)])
def test_a_risk_of_a_thousandth_is_unbiased_and_mostly_within_a_factor_of_two(kept, edge):
    # A walk leaves mostly at the end, and white noise at any step.
    task = {"plant": WALK.replace(A=[[kept]]), "human": GAUSSIAN, "safe_set": (-99, edge)}
    steps = np.arange(1, 6)
    walked = stats.multivariate_normal(cov=np.minimum.outer(steps, steps), seed=0)
    walked.abseps = 1e-6
    exact = 1 - (walked.cdf([edge] * 5) if kept else stats.norm.cdf(edge) ** 5)
    risks = first_risks(task, 2000, horizon=5, rare=True)
    assert exact == pytest.approx(0.001, rel=0.2)
    assert risks.mean() == pytest.approx(exact, rel=0.04)
    assert (np.abs(np.log2(risks.clip(1e-9) / exact)) < 1).mean() > 0.8
    tubes = (hg.propagate(task["plant"], GAUSSIAN, [0], horizon=5, seed=k) for k in range(20))
    risks = np.array([tube.risk(hg.Box([-99], [edge])) for tube in tubes])
    assert risks.mean() == pytest.approx(exact, rel=0.06) and risks.std() < 0.15 * exact


def test_a_rare_distraction_is_sought_out():
    human = hg.Distracted(hg.Noisy(hg.ConstantHuman(), 0.1), 0.002, 0.1, meanwhile=5.0)
    task = {"plant": WALK.replace(A=[[0.0]]), "human": human, "safe_set": (-99, 2)}
    risks = first_risks(task, 200, horizon=5)
    assert np.median(risks) == pytest.approx(1 - 1.0002**-5, rel=0.1)


def test_a_rare_slip_raises_no_false_alarm():
    # A slip leaves with a chance of 1 in 4, so most futures with one do not warn of it.
    plant = WALK.replace(A=[[0.0]], human_limits=(-4, 4))
    human = hg.Erratic(hg.Noisy(hg.ConstantHuman(), 0.1), 0.004)
    task = {"plant": plant, "human": human, "safe_set": (-99, 2)}
    envs = hg.ReachabilityMonitor(gym.make_vec("hitl/SharedControl-v0", 500, **task), horizon=5)
    risks, exact = [envs.reset(seed=0)[1]["risk"]], 1 - 0.999**5
    risks += [envs.step(np.zeros((500, 1)))[-1]["risk"] for _ in range(3)]
    assert np.mean(risks) == pytest.approx(exact, rel=0.05)
    assert np.max(risks) < 5 * exact


def steadying(noise):
    return hg.FeedbackHuman([[2.0, 1.5]], noise=noise)


def fitted_to(task, human):
    env = gym.make("hitl/SharedControl-v0", 100, human=human, **task)
    return hg.fit_human(hg.record(env, episodes=60), restarts=1)


@pytest.mark.filterwarnings("ignore:Rollouts of this human")
@pytest.mark.parametrize(
    ("person", "speed"),
    [
        (lambda task: fitted_to(task, hg.Erratic(steadying(0.1), 0.005)), 0.17),
        (lambda task: hg.Distracted(steadying(0.5), 0.1, 1.0), 0.6),
    ],
    ids=["a fitted jerk", "a held draw"],
)
def test_rare_large_moves_are_counted_as_well_as_by_plain_futures(person, speed):
    cart = hg.LinearPlant.from_continuous([[0, 1], [0, -0.5]], [0, 1], dt=0.1, human_limits=(-3, 3))
    task = {"plant": cart, "safe_set": hg.Box([-9, -speed], [9, speed]), "start": [0, 0]}
    task["human"] = person(task)

    def risks(samples):
        envs = gym.make_vec("hitl/SharedControl-v0", 50, **task)
        envs = hg.ReachabilityMonitor(envs, horizon=10, samples=samples)
        envs.reset(seed=0)
        return np.array([envs.step(np.zeros((50, 1)))[-1]["risk"] for _ in range(20)])

    stated, true = risks(128), risks(4096)
    assert stated.mean() == pytest.approx(true.mean(), rel=0.1)
    assert ((stated - true) ** 2).mean() < 2 * (true * (1 - true)).mean() / 128


class Slamming(hg.Human):
    def bind(self, seat):
        noise = seat.noise()
        return lambda: np.copyto(seat.out, 3.0 * (noise() > stats.norm.isf(0.01)))


@pytest.mark.parametrize(
    "human",
    [hg.ScriptedHuman(lambda t, x, rng: [3.0 * (rng.random() < 0.01)]), Slamming()],
    ids=["a script", "a subclass"],
)
def test_a_rare_move_of_ones_own_human_is_counted_as_well_as_by_plain_futures(human):
    task = {"plant": WALK.replace(A=[[0.0]]), "human": human, "safe_set": (-2, 2), "start": [0]}
    envs = hg.ReachabilityMonitor(gym.make_vec("hitl/SharedControl-v0", 20, **task), horizon=10)
    envs.reset(seed=0)
    infos = [envs.step(np.zeros((20, 1)))[-1] for _ in range(10)]
    risks, exact = np.array([info["risk"] for info in infos]), 1 - 0.99**10
    assert ((risks - exact) ** 2).mean() < 2 * exact * (1 - exact) / 128


def test_guided_futures_are_closer_than_as_many_plain_ones_and_equal_in_a_vector(persistent):
    task = {"plant": gym.make("hitl/Reachability-v0").unwrapped.plant, "human": persistent}
    task["safe_set"] = hg.Box([-0.8, -9], [9, 9])
    risks = first_risks(task, 300, horizon=5)
    plain = hg.ReachabilityMonitor(gym.make("hitl/SharedControl-v0", **task), 5, samples=40_000)
    plain.reset(seed=0)
    counted = (plain.paths()[:, :, 0] < -0.8).any(axis=1).mean()
    assert 0.1 < counted < 0.9 and risks.mean() == pytest.approx(counted, abs=0.01)
    assert risks.std() < np.sqrt(counted * (1 - counted) / 128)
    single = hg.ReachabilityMonitor(gym.make("hitl/SharedControl-v0", **task), 5)
    assert [single.reset(seed=k)[1]["risk"] for k in range(20)] == risks[:20].tolist()
