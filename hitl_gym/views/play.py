"""A person plays episodes in a window, and each step goes to a log."""

import csv
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from hitl_gym.drawing.window import Window
from hitl_gym.envs.rendering.dashboard import SIZE
from hitl_gym.evaluation.handover import Handover
from hitl_gym.evaluation.metrics import correction
from hitl_gym.evaluation.record import outcomes_of
from hitl_gym.evaluation.wrapping import Wrapping
from hitl_gym.support.checks import as_count, as_positive
from hitl_gym.support.files import PathLike
from hitl_gym.support.limits import MAX_EPISODES
from hitl_gym.views.devices import Devices
from hitl_gym.views.person import Person
from hitl_gym.views.steering import Steering
from hitl_gym.wrappers.base import simulation_env_of

_COUNTDOWN = 2.0  # seconds before each episode
_DEVICES = "arrows, mouse (click) or gamepad"
_FRAME_RATE = 60.0  # at most; a faster plant takes several steps for each frame


@dataclass
class Played:
    """What was written. The files are None if no step was taken, and `plant` if it is code."""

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
    controls: Sequence[str] | None = None,
) -> Played:
    """Let a person play `env`, which was made with `human=Person()`, and log it to the CSV `path`.

    `agent` drives the machine; without one it proposes nothing. `speed` scales the pace, not the
    logs. Each row is written at once, so closing the window or Ctrl-C loses nothing. `controls`
    has a direction, such as "up", for each input or each discrete action, where "none" is no key.

    The directions are "right", "left", "up", "down", and the second stick's "d", "a", "w" and "s".
    Continuous inputs get right, up, d and w by default. Two discrete actions get left and right,
    and three get left, none and right. More get none, left, up, right, down, a, w, d and s.

    A held key reaches the limit in 0.3 s. After a click, the mouse gives its distance from the
    window's centre. A gamepad gives its two sticks, by SDL's mapping. A device that SDL does not
    know gives its first four axes, and a pedal counts from where it rested when play began. The
    device that was used last is in control.
    """
    base, logs = simulation_env_of(env, "play"), Path(path)
    if not isinstance(base.human, Person) or isinstance(env, VectorEnv):
        raise ValueError("play needs a single environment that was made with human=Person()")
    count, pace = as_count(episodes, "episodes", 1, MAX_EPISODES), as_positive(speed, "speed")
    if logs.suffix.lower() != ".csv":
        raise ValueError(f"the logs are written as CSV; end the name {logs} in .csv")
    plant = base.plant
    kept = logs.with_suffix(".toml" if plant.linear else ".json")
    played = Played(logs, kept if plant.to_json() else None)
    for file in (played.logs, played.plant):
        if file is not None and file.exists():
            raise ValueError(f"{file} exists, and is not overwritten; choose another name")
    act = Handover(agent, env)
    logs.parent.mkdir(parents=True, exist_ok=True)

    with ExitStack() as stack, suppress(KeyboardInterrupt):
        cockpit = _Cockpit(base, pace, controls, stack)
        writer = csv.writer(stack.enter_context(logs.open("x", 1, "utf-8", newline="")))
        stack.callback(_remove_if_empty, played)
        if plant.linear:
            plant.linear.to_toml(kept)
        elif played.plant:
            plant.save(kept)
        inputs = [*plant.inputs, *plant.machine_inputs, *plant.disturbances]
        outcomes = outcomes_of(base.scenario, "success" in base.simulation.batch.named)
        context = [*base.scenario.context.columns, *outcomes]
        writer.writerow(["trial", "t", *plant.states, *inputs, *context])
        for trial in range(count):
            for step, (before, info) in enumerate(_episode(env, act, cockpit, seed + trial)):
                applied = (info["human_input"], correction(info), info.get("disturbance", []))
                after = [info[name] for name in outcomes]
                values = np.hstack([before["state"], *applied, before.get("context", []), after])
                played.trials, played.steps = trial + 1, played.steps + 1
                writer.writerow([trial, step / (1 / plant.dt), *values.tolist()])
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

    def __init__(self, base: Any, speed: float, controls: Any, stack: ExitStack) -> None:
        self._base, plant, size = base, base.plant, SIZE
        self._own_frames = not plant.equations and "rgb_array" in base.env.metadata["render_modes"]
        self._renderer = None if self._own_frames else base.new_renderer()
        if controls is None and not plant.equations:
            controls = base.env.metadata.get("controls")
        self._steering = Steering(plant, controls, self._renderer and self._renderer.picture)
        if self._own_frames:
            stack.callback(setattr, base, "render_mode", base.render_mode)
            base.render_mode = "rgb_array"
            base.reset()
            size = base.render().shape[1::-1]
        self.steps_a_frame = math.ceil(speed / plant.dt / _FRAME_RATE)
        self.seconds_a_frame = self.steps_a_frame * plant.dt
        self._title = f"{base.scenario.name}: {_DEVICES}; Space pauses; Esc ends"
        self._window = Window(self._title, size, speed / self.seconds_a_frame)
        stack.callback(self._window.close)
        driver = self._window.pygame.display.get_driver()
        if driver in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
            raise OSError("there is no screen to play on; run this on a desktop")
        self.devices = Devices(self._window, self._steering.axes, not plant.choices)
        stack.callback(self.devices.close)

    def show(self, notice: str = "") -> bool:
        """Show the present, and take the person's input once any pause is over. False ends play."""
        while True:
            self._draw("paused; Space goes on" if self.devices.paused else notice)
            axes = self.devices.poll(self.seconds_a_frame)
            if self.devices.quit or not self.devices.paused:
                break
        self._steering.deflect(axes, self._base.human.deflection)
        return not self.devices.quit

    def _draw(self, notice: str) -> None:
        if self._renderer:
            self._window.show(self._renderer.frame(0, notice))
        else:
            self._window.pygame.display.set_caption(notice or self._title)
            self._window.show(np.ascontiguousarray(self._base.render()))

    def wait(self, seconds: float, notice: str) -> bool:
        frames = math.ceil(seconds / self.seconds_a_frame)
        return all(self.show(notice) for _ in range(frames))


def _episode(env: Any, act: Handover, cockpit: _Cockpit, seed: int) -> Iterator[tuple[Any, Any]]:
    """The `info` before each step, and after it with the reward."""
    observation, info = env.reset(seed=seed)
    if not cockpit.wait(_COUNTDOWN, f"get ready: {_DEVICES}"):
        return
    act.restart()
    step, ended, simulation = 0, False, env.unwrapped.simulation
    # A person who acts first was asked before this frame was drawn, and would be a step late.
    # Under a wrapper that changes observations they have to be, as the agent must see their choice.
    wrapping = Wrapping.of(env)
    renewed = simulation.scenario.human_first and not (wrapping.observing or wrapping.normalisers)
    while not ended:
        if renewed:
            simulation.choose_again()
            observation = simulation.observations[0].copy()
        before, action = info, act(observation[None])[1][0]
        observation, reward, terminated, truncated, info = env.step(action)
        yield before, info | {"reward": reward}
        step, ended = step + 1, terminated or truncated
        if step % cockpit.steps_a_frame == 0 and not cockpit.show():
            return
    cockpit.wait(_COUNTDOWN / 2, "the episode is over")
