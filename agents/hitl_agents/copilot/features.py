"""Observations and commands in the network's own scale."""

import numpy as np

from hitl_agents.copilot.episodes import Episode
from hitl_agents.task import Task
from hitl_gym.envs.simulators.scenario import ONE_HOT
from hitl_gym.evaluation.metrics import reach_of
from hitl_gym.geometry.box import Box
from hitl_gym.support.checks import Array

_FARTHEST = 10.0  # standard deviations, at which a feature is clipped
_FREQUENCIES = np.array([2.0, 5.0], np.float32)  # radians for each standard deviation
_REPEAT = 1e-5  # of a half-range: a command that moves by less is the same, but for rounding


class Features:
    """Commands run from −1 to 1, or are one-hot. `scales` holds all that a file must keep."""

    def __init__(self, task: Task) -> None:
        self._task, size = task, task.observation_size
        # A person who acts second is known by their last command.
        self.part = next(filter(task.shows, (ONE_HOT, "human_choice")), "human_input")
        self._angles = [task.states.index(name) for name in task.free_angles]
        self.commands = m = task.read(np.zeros((1, size)), self.part).shape[1]
        self.size = size + 2 * (m + size * len(_FREQUENCIES) + len(self._angles))
        self.scales = {"middle": np.zeros(m), "half_range": np.ones(m)}
        self.scales |= {"mean": np.zeros(size), "deviation": np.ones(size), "step": np.zeros(size)}

    def scale_commands(self, limits: Box) -> None:
        bounded = np.isfinite(limits.half_widths) & (limits.half_widths > 0)
        low, high = np.where(bounded, [limits.low, limits.high], [[-1], [1]] * reach_of(limits))
        self.scales |= {"middle": (high + low) / 2, "half_range": (high - low) / 2}

    def scale_observations(self, episodes: list[Episode]) -> None:
        seen = np.vstack([episode.observations for episode in episodes])
        deviation = np.where(np.ptp(seen, axis=0) > 0, seen.std(axis=0), 1.0)
        self.scales |= {"mean": seen.mean(axis=0), "deviation": deviation}

    def of(self, observations: Array, previous: Array) -> tuple[Array, Array]:
        """The features and the commands that were asked, a row for each observation.

        Features are the observation, whether and how far its commands have moved, and waves: of
        each angle, and of each number, so that the network can tell near places apart.
        """
        scales, read = self.scales, self._task.read
        commands, half_range = read(observations, self.part), scales["half_range"]
        scaled = (observations - scales["mean"]) / scales["deviation"]
        moved = np.abs(commands - read(previous, self.part)) / half_range
        scaled = np.minimum(np.maximum(scaled, -_FARTHEST), _FARTHEST, dtype=np.float32)
        phases = (scaled[:, :, None] * _FREQUENCIES).reshape(len(scaled), -1)
        if self._angles:
            angles = read(observations).take(self._angles, axis=1)
            phases = np.concatenate([phases, angles], axis=1)
        parts = [scaled, moved < _REPEAT, 2 * np.sqrt(moved), np.cos(phases), np.sin(phases)]
        asked = (commands - scales["middle"]) / half_range
        return np.concatenate(parts, axis=1, dtype=np.float32), asked

    def acting(self, observations: Array) -> Array:
        """Which rows (k, 1) hold a command other than zero. A discrete action always is one."""
        sizes = np.abs(self._task.read(observations, self.part)) / self.scales["half_range"]
        return sizes.max(axis=1, keepdims=True) > _REPEAT

    def jumped(self, observations: Array, previous: Array) -> Array:
        """Which rows have moved by more than twice the largest step in training."""
        return (np.abs(observations - previous) > 2 * self.scales["step"]).any(axis=1)

    def labelled(self, episode: Episode, share: float) -> Array:
        """An episode for `Imitation`, with `share` of each slip mended. Notes its largest step."""
        observations, scales = episode.observations, self.scales
        steps = np.abs(np.diff(observations, axis=0))
        scales["step"] = np.vstack([scales["step"], steps]).max(axis=0)
        features, asked = self.of(observations, np.pad(observations[:-1], ((1, 0), (0, 0))))
        if choices := self._task.choices:
            meant = np.rint(asked.argmax(axis=1, keepdims=True) + episode.corrections)
            intended = meant == np.arange(choices)
        else:  # rounded, so that a limit is exactly ±1
            intended = (asked + share * episode.corrections / scales["half_range"]).round(5)
        return np.concatenate([features, asked, intended], axis=1, dtype=np.float32)
