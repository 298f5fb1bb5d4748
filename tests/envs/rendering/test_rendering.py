import copy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pygame
import pytest
from PIL import Image

import hitl_gym as hg
from hitl_gym.drawing import palette
from hitl_gym.envs.registry import SCENARIOS
from hitl_gym.envs.rendering.dashboard import STAGE
from hitl_gym.humans.scripted import ConstantHuman


def own_env(n, m=1, safe_set=(-1, 1), gain=0.9, mode="rgb_array"):
    plant = hg.LinearPlant(gain * np.eye(n), np.full((n, m), 0.01))
    human = ConstantHuman(np.ones(m))
    return gym.make(
        "hitl/SharedControl-v0", plant=plant, human=human, safe_set=safe_set, render_mode=mode
    )


def count(pixels, colour):
    return int((pixels == colour).all(axis=2).sum())


def stage_of(frame):
    return frame[STAGE.top : STAGE.top + STAGE.height]


def frame_after(env, steps, action=0.0):
    env.reset(seed=0)
    for _ in range(steps):
        env.render()
        env.step(np.full(env.action_space.shape, action, np.float32))
    return env.render()


@pytest.mark.parametrize("name", [name for name in SCENARIOS if "SharedControl" not in name])
def test_a_frame_shows_the_safe_set_both_inputs_and_the_tube(name):
    env = gym.make(name, render_mode="rgb_array")
    bare = frame_after(env, 5, 0.2)
    assert (bare.shape, bare.dtype) == ((432, 768, 3), np.uint8)
    assert count(stage_of(bare), palette.UNSAFE_AREA) > 500
    below = bare[STAGE.top + STAGE.height :]
    assert min(count(below, palette.HUMAN), count(below, palette.MACHINE)) > 0
    assert np.array_equal(frame_after(env, 5, 0.2), bare)
    monitored = frame_after(hg.ReachabilityMonitor(env), 5, 0.2)
    assert (stage_of(monitored) != stage_of(bare)).any(axis=2).sum() > 100


@pytest.mark.parametrize(("n", "m"), [(1, 1), (3, 2), (7, 4), (12, 3), (20, 10)])
def test_a_plant_of_any_size_is_drawn(n, m):
    assert count(stage_of(frame_after(own_env(n, m), 2)), palette.UNSAFE_AREA) > 1000


def test_a_polytope_takes_its_share_of_the_plane():
    diamond = hg.Polytope([[1, 1], [1, -1], [-1, 1], [-1, -1]], np.ones(4))
    areas = [
        count(stage_of(frame_after(own_env(2, 1, region), 0))[:, :342], palette.SAFE_AREA)
        for region in (diamond, (-1, 1))
    ]
    assert areas[0] / areas[1] == pytest.approx(0.5, abs=0.02)


def test_a_runaway_state_is_drawn_as_a_violation():
    frame = frame_after(hg.ReachabilityMonitor(own_env(2, gain=1e20)), 20)
    assert count(frame[: STAGE.top, 680:], palette.UNSAFE) > 20


def test_drawing_changes_no_episode_and_the_environment_still_copies():
    drawn, plain = (
        hg.ReachabilityMonitor(gym.make("hitl/CarFollowing-v0", render_mode=mode))
        for mode in ("rgb_array", None)
    )
    for env in (drawn, plain):
        env.reset(seed=0)
    for _ in range(3):
        drawn.render()
        drawn = copy.deepcopy(drawn)
        assert np.array_equal(drawn.step([0.0])[0], plain.step([0.0])[0])


def test_each_copy_of_a_vector_is_drawn_as_its_single_environment():
    envs = gym.make_vec("hitl/LaneKeeping-v0", 2, render_mode="rgb_array")
    env = gym.make("hitl/LaneKeeping-v0", render_mode="rgb_array")
    envs.reset(seed=4)
    env.reset(seed=5)
    assert np.array_equal(envs.render()[1], env.render())


def test_the_window_shows_the_frame_and_closing_it_stops_nothing():
    env = own_env(2, mode="human")
    env.reset(seed=0)
    shown = pygame.surfarray.array3d(pygame.display.get_surface()).transpose(1, 0, 2)
    assert np.array_equal(shown, frame_after(own_env(2), 0))
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    env.step([0.0])
    assert env.render() is None
    assert pygame.display.get_surface() is None
    env.close()


def test_record_video_writes_each_frame(tmp_path):
    from moviepy import VideoFileClip

    env = gym.wrappers.RecordVideo(own_env(2), str(tmp_path / "videos"))
    frame_after(env, 0)
    for _ in range(8):
        env.step([0.0])
    env.close()
    with VideoFileClip(next(tmp_path.glob("videos/*.mp4"))) as clip:
        assert (clip.size, clip.fps) == ([768, 432], 10)
        assert clip.n_frames >= 9


def test_the_animation_script_runs_without_pygame(tmp_path):
    script = Path(__file__).parents[3] / "scripts" / "animate.py"
    program = (
        "import runpy, sys; sys.modules['pygame'] = None; sys.argv.pop(0); "
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    words = [script, "--frames", "3", "--out", tmp_path / "a.gif"]
    subprocess.run([sys.executable, "-c", program, *words], check=True)
    with Image.open(tmp_path / "a.gif") as animation:
        assert animation.n_frames == 3
