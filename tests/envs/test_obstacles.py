"""Maps and level sets in an environment: between samples, at the start, and where they are NaN."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.drawing import palette
from hitl_gym.evaluation.sweep.fingerprint import fingerprint

ID, INF = "hitl/SharedControl-v0", np.inf
LIMITS = {"states": ["x", "y"], "human_limits": (-1, 1), "machine_limits": (-100, 100)}
POINT = hg.LinearPlant.from_continuous(np.zeros((2, 2)), np.eye(2), dt=0.1, **LIMITS)
HOPPER = hg.LinearPlant(np.eye(2), 0.1 * np.eye(2), dt=0.1, **LIMITS)


def corridor(**changes):
    """10 m by 1 m, with a wall from x = 5 to 5.05."""
    occupied = np.zeros((20, 200), bool)
    occupied[:, 100] = True
    return hg.OccupancyMap(occupied, **{"resolution": 0.05} | changes)


def task(safe_set, plant=POINT, **changes):
    return {"plant": plant, "human": hg.ConstantHuman(), "safe_set": safe_set} | changes


def walls(x):
    return abs(x[0] - 5.025) - 0.025, x[1]


@pytest.mark.parametrize("plant", [POINT, HOPPER])
@pytest.mark.parametrize("safe_set", [corridor(), hg.LevelSet(walls)])
def test_a_fast_robot_that_hugs_one_wall_does_not_tunnel_through_another(rng, plant, safe_set):
    starts, ends = rng.uniform(0.1, 4.9, (2, 300)) + rng.choice([0, 5], (2, 300))
    envs = gym.make_vec(ID, 300, **task(safe_set, plant, start=[1, 0.5]))
    envs.reset(options={"state": np.column_stack([starts, np.full(300, 0.002)])})
    info = envs.step(np.column_stack([(ends - starts) / 10, np.zeros(300)]))[4]
    assert info["state"][:, 0] == pytest.approx(ends, abs=1e-5)
    assert np.array_equal(info["cost"] > 0, (starts < 5) != (ends < 5))


@pytest.mark.parametrize("plant", [POINT, HOPPER])
def test_a_step_costs_when_the_disc_sweeps_a_square_or_leaves_the_box(rng, plant):
    occupied = rng.random((30, 30)) < 0.02
    room = hg.OccupancyMap(occupied, 0.1, radius=0.1) & hg.Box([-INF, 0.5], [INF, INF])
    starts = rng.uniform(0, 3, (900, 2))
    starts = starts[room.contains(starts)]
    envs = gym.make_vec(ID, len(starts), **task(room, plant))
    envs.reset(options={"state": starts})
    info = envs.step(rng.normal(0, 0.03, starts.shape))[4]
    x = np.linspace(starts, info["state"], 100)
    gaps = np.abs(x[..., None, :] - 0.1 * (np.argwhere(occupied)[:, ::-1] + 0.5)) - 0.05
    nearest = np.linalg.norm(gaps.clip(0), axis=-1).min(axis=-1)
    margins = np.min([nearest - 0.1, 1.4 - np.abs(x - 1.5).max(axis=-1), x[..., 1] - 0.5], (0, 1))
    assert (margins < 0).sum() > 100
    assert info["cost"][margins < 0].all()
    assert not info["cost"][margins > 0.02].any()


def test_an_obstacle_that_moves_is_a_state_that_a_disturbance_drives():
    plant = hg.LinearPlant.from_continuous(
        np.zeros((2, 2)), [1, 0], B_disturbance=[0, 1], disturbance_limits=(-9, 9), dt=0.1
    )
    apart = hg.LevelSet(lambda x: abs(x[0] - x[1]) - 0.05)
    env = gym.make(ID, **task(apart, plant, start=[0, 1], disturbance=hg.ConstantHuman([-4.0])))
    env.reset(seed=0)
    assert [env.step([0.0])[4]["cost"] for _ in range(4)] == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("safe_set", "start", "message"),
    [
        (corridor(), [5.02, 0.5], "inside an obstacle"),
        (corridor(radius=0.3), [4.8, 0.5], "0.2 from an obstacle, less than the radius"),
        (corridor(), [480, 50], r"off the map.*from \(0, 0\) to \(10, 1\).*units"),
        (corridor() & hg.Box([0, 0], [9, 1]), hg.Box([4, 0.4], [6, 0.6]), "inside an obstacle"),
        (hg.LevelSet(walls), [5.025, 1], r"walls\)'s margin\[0\] is -0.025"),
    ],
)
def test_a_start_in_an_obstacle_is_refused_with_its_cause(safe_set, start, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ID, **task(safe_set, start=start))


@pytest.mark.parametrize(("plant", "action"), [(POINT, -0.1), (HOPPER, -0.1), (POINT, -0.3)])
def test_a_margin_that_gives_nan_is_an_error_when_it_is_met(plant, action):
    env = gym.make(
        ID, **task(hg.LevelSet(lambda x: np.sqrt(x[0] ** 2 - 0.25)), plant, start=[1, 0])
    )
    with pytest.raises(ValueError, match=r"the start.*is NaN there.*negative where it is unsafe"):
        env.reset(options={"state": [0.1, 0.0]})
    env.reset(seed=0)
    with pytest.raises(ValueError, match=r"has reached the state.*is NaN there"):
        env.step([action, 0.0])


def test_an_environment_with_obstacles_pickles_and_a_sweep_tells_its_sets_apart():
    def given(radius=0.1, high=9.0, **changes):
        return corridor(radius=radius, **changes) & hg.LevelSet(walls) & hg.Box([0, 0], [high, 1])

    env = gym.make(ID, **task(given(), start=[4.0, 0.5]))
    twin = pickle.loads(pickle.dumps(env))
    twin.reset(seed=0)
    assert [twin.step([0.07, 0.0])[4]["cost"] for _ in range(3)] == [0, 1, 0]
    assert fingerprint(twin.unwrapped.safe_set) == fingerprint(env.unwrapped.safe_set)
    mirrored = hg.OccupancyMap(corridor().occupied[:, ::-1], 0.05)
    others = [given(0.2), given(high=8.0), given(origin=(0, 0, 0.1)), corridor(), mirrored]
    others += [hg.LevelSet(lambda x, k=k: x[0] - k) for k in range(2)]
    assert len({fingerprint(each) for each in (given(), given(), *others)}) == 1 + len(others)


def test_a_margin_that_reads_a_table_fails_only_where_the_plant_leaves_the_table():
    table = np.linspace(1, 2, 30)
    env = gym.make(ID, **task(hg.LevelSet(lambda x: table[int(10 * x[0])]), start=[1, 0]))
    env.reset(seed=0)
    assert env.step([0.1, 0.0])[4]["cost"] == 0
    with pytest.raises(ValueError, match=r"which was reached.*IndexError"):
        env.step([0.2, 0.0])


def chair_rate(x, u):
    return u[0] * np.cos(x[3]), 0.0, u[0] * np.sin(x[3]), u[1]


@pytest.fixture(scope="module")
def chair():
    """Its position is not its first two states."""
    names = {"states": ["x", "charge", "y", "heading"], "pose": ["x", "y", "heading"]}
    return hg.NonlinearPlant(chair_rate, inputs=["v", "w"], dt=0.1, human_limits=(-1, 1), **names)


def hall():
    """30 m square, with one post 2 m from its middle."""
    occupied = np.zeros((300, 300), bool)
    occupied[165:169, 160:164] = True
    return hg.OccupancyMap(occupied, 0.1, radius=0.3)


@pytest.mark.parametrize(("agent", "human"), [("idle", "edge"), ("hostile", "absent")])
def test_the_audit_steers_a_chair_into_the_nearest_obstacle(chair, agent, human):
    # The bound on the charge has the least margin, and no input can reach it.
    safe_set = hall() & hg.Box([-INF, -0.01, -INF, -INF], [INF] * 4)
    given = task(safe_set, chair, start=[15, 0, 15, -0.6])
    env = gym.make(ID, **given, max_episode_steps=80)
    found = hg.audit(env, lambda env: env, agent=agent, humans=human, episodes=100)
    assert found[human].counted_risk > 0.5


def test_the_picture_has_the_map_at_its_place_and_the_heading(chair):
    env = gym.make(ID, **task(hall(), chair, start=[15, 0, 15, np.pi]), render_mode="rgb_array")
    env.reset(seed=0)
    plane, pixels = env.render()[56:348, 30:322], 332 / (1.14 * 24)
    post, ink = ((plane == colour).all(axis=2) for colour in (palette.WALL, palette.INK))
    assert (np.argwhere(post).mean(axis=0) - 145.5) / pixels == pytest.approx([-1.7, 1.2], abs=0.1)
    assert np.argwhere(ink).min(axis=0) - 146 == pytest.approx([-5, -21], abs=2)


def test_the_report_draws_the_map_and_the_headings(chair, tmp_path):
    given = task(hall(), chair, start=[15, 0, 15, 0.96], human=hg.ConstantHuman([1.0, 0.0]))
    env = gym.make(ID, **given, max_episode_steps=30)
    sizes = {"seeds": 1, "episodes": 2, "probes": 4, "horizon": 3, "workers": 1}
    hg.evaluate(env, ["human-alone"], folder=tmp_path, **sizes).save(tmp_path / "saved.json")
    plane = hg.load_results(tmp_path / "saved.json").plane
    assert plane["states"] == ["x", "y", "heading"]
    post = np.array([point for point in plane["walls"] if np.hypot(*np.subtract(point, 15)) < 5])
    assert [*post.min(axis=0), *post.max(axis=0)] == pytest.approx([16, 16.5, 16.4, 16.9], abs=0.02)
    page = hg.write_report(tmp_path / "saved.json", tmp_path / "report.html").read_text("utf-8")
    assert 'alt="Phase portrait' in page
