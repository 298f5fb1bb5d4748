"""A person plays episodes in a window, and each step goes to a log."""

import csv
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from hitl_gym.drawing.window import Window
from hitl_gym.envs.rendering.dashboard import SIZE
from hitl_gym.evaluation.handover import Handover
from hitl_gym.support.checks import as_count, as_positive
from hitl_gym.support.files import PathLike
from hitl_gym.support.limits import MAX_EPISODES
from hitl_gym.views.devices import Devices
from hitl_gym.views.person import Person
from hitl_gym.wrappers.base import simulation_env_of

_COUNTDOWN = 2.0  # seconds before each episode
_FRAME_RATE = 60.0  # at most; a faster plant takes several steps for each frame


@dataclass
class Played:
    """What was written. The files are None if no step was taken, and `plant` if it is nonlinear."""

    logs: Path | None
    plant: Path | None
    trials: int = 0
    steps: int = 0
    violations: int = 0
    interventions: int = 0


def play(
    env: Any,
    path: PathLike,
    agent: Any = None,
    episodes: int = 10,
    seed: int = 0,
    speed: float = 1.0,
) -> Played:
    """Let a person play `env`, which was made with `human=Person()`, and log it to the CSV `path`.

    `agent` drives the machine; without one it proposes nothing. `speed` scales the pace, not the
    logs. Each row is written at once, so closing the window or Ctrl-C loses nothing.
    """
    base, logs = simulation_env_of(env, "play"), Path(path)
    if not isinstance(base.human, Person) or isinstance(env, VectorEnv):
        raise ValueError("play needs a single environment that was made with human=Person()")
    count, pace = as_count(episodes, "episodes", 1, MAX_EPISODES), as_positive(speed, "speed")
    if logs.suffix.lower() != ".csv":
        raise ValueError(f"the logs are written as CSV; end the name {logs} in .csv")
    plant = base.plant
    played = Played(logs, logs.with_suffix(".toml") if plant.linear else None)
    for file in (played.logs, played.plant):
        if file is not None and file.exists():
            raise ValueError(f"{file} exists, and is not overwritten; choose another name")
    act = Handover(agent, env)
    logs.parent.mkdir(parents=True, exist_ok=True)

    with ExitStack() as stack, suppress(KeyboardInterrupt):
        cockpit = stack.enter_context(closing(_Cockpit(base, pace)))
        writer = csv.writer(stack.enter_context(logs.open("x", 1, "utf-8", newline="")))
        stack.callback(_remove_if_empty, played)
        if plant.linear:
            plant.linear.to_toml(logs.with_suffix(".toml"))
        inputs = [*plant.inputs, *plant.machine_inputs, *plant.disturbances]
        writer.writerow(["trial", "t", *plant.states, *inputs])
        for trial in range(count):
            for step, (state, info) in enumerate(_episode(env, act, cockpit, seed + trial)):
                applied = (info["human_input"], info["machine_input"], info.get("disturbance", []))
                values = np.concatenate([state, *applied]).tolist()
                played.trials, played.steps = trial + 1, played.steps + 1
                writer.writerow([trial, step / (1 / plant.dt), *values])
                played.violations += bool(info["cost"])
                played.interventions += bool(info.get("intervened", False))
            if cockpit.devices.quit:
                break
    return played


def _remove_if_empty(played: Played) -> None:
    if played.steps == 0:
        for file in (played.logs, played.plant):
            if file is not None:
                file.unlink(missing_ok=True)
        played.logs = played.plant = None


class _Cockpit:
    """The window and the devices of the person who plays `base`."""

    def __init__(self, base: Any, speed: float) -> None:
        self._person, dt = base.human, base.plant.dt
        self._renderer = base.new_renderer()
        self.steps_a_frame = math.ceil(speed / dt / _FRAME_RATE)
        self.seconds_a_frame = self.steps_a_frame * dt
        title = f"{base.scenario.name}: arrows, mouse (click) or gamepad; Space pauses; Esc ends"
        self._window = Window(title, SIZE, speed / self.seconds_a_frame)
        driver = self._window.pygame.display.get_driver()
        if driver in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
            self._window.close()
            raise OSError("there is no screen to play on; run this on a desktop")
        self.devices = Devices(self._window, base.plant.n_human)

    def show(self, notice: str = "") -> bool:
        """Show the present, and take the person's input once any pause is over. False ends play."""
        while True:
            paused = "paused; Space goes on" if self.devices.paused else ""
            self._window.show(self._renderer.frame(0, paused or notice))
            axes = self.devices.poll(self.seconds_a_frame)
            if self.devices.quit or not self.devices.paused:
                break
        for index, (axis, sign) in enumerate(self._renderer.picture.controls):
            self._person.deflection[index] = sign * axes[axis]
        return not self.devices.quit

    def wait(self, seconds: float, notice: str) -> bool:
        frames = math.ceil(seconds / self.seconds_a_frame)
        return all(self.show(notice) for _ in range(frames))

    def close(self) -> None:
        self.devices.close()
        self._window.close()


def _episode(env: Any, act: Handover, cockpit: _Cockpit, seed: int) -> Iterator[tuple[Any, Any]]:
    """The state before each step, and the step's `info`."""
    observation, info = env.reset(seed=seed)
    if not cockpit.wait(_COUNTDOWN, "get ready: arrows, mouse (click) or gamepad"):
        return
    act.restart()
    step, ended = 0, False
    while not ended:
        action = act(observation[None])[1][0]
        state = info["state"]
        observation, _, terminated, truncated, info = env.step(action)
        yield state, info
        step, ended = step + 1, terminated or truncated
        if step % cockpit.steps_a_frame == 0 and not cockpit.show():
            return
    cockpit.wait(_COUNTDOWN / 2, "the episode is over")
