"""What the single and the vector environment share, and how a vector follows an episode's end."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from hitl_gym.envs.actions import ActionScale
from hitl_gym.envs.observation import LARGEST_OBSERVATION
from hitl_gym.envs.scenario import Scenario, arguments_of
from hitl_gym.envs.simulation import Simulation
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.humans.base import Human
from hitl_gym.plants.base import Plant
from hitl_gym.support.checks import Array, as_choice, as_count
from hitl_gym.support.portable import Portable

if TYPE_CHECKING:
    from hitl_gym.envs.rendering.renderer import Renderer

RENDER_MODES = ["rgb_array", "human"]
NO_TIME_LIMIT = 2**31 - 1
_BUILT_IN = (
    *("simulation", "dt", "start", "max_episode_steps", "num_envs", "autoreset_mode"),
    *("simulations", "threads"),
    *("observation_space", "action_space", "single_observation_space", "single_action_space"),
)


class _Arguments(dict[str, Any]):
    """A dictionary that pickles even if it holds a lambda, such as a reward."""

    def __reduce__(self) -> tuple[Any, ...]:
        held = {key: Portable(v, live=True) for key, v in self.items() if inspect.isfunction(v)}
        nested = {key: _Arguments(v) for key, v in self.items() if type(v) is dict}
        return _restored, ({**self, **nested, **held}, list(held))


def _restored(values: dict[str, Any], held: list[str]) -> _Arguments:
    return _Arguments(values | {key: values[key].function for key in held})


class SimulationEnv:
    """What `env.unwrapped` is, single or vector.

    Agents, evaluation and play need only `reset`, `step`, `info` and the public members here.
    `simulation` is for the wrappers, whose stages share its arrays. A large vector has no such one,
    but several `simulations`.
    """

    metadata: dict[str, Any]
    render_mode: str | None
    np_random: Any
    np_random_seed: Any
    # The generator that the running episodes descend from. None until the first reset.
    _seeded_by: np.random.Generator | None = None
    _renderer: Any = None
    _settings: frozenset[str] = frozenset()

    def __init__(self, simulation: Simulation, render_mode: str | None) -> None:
        self.simulation, self.simulations = simulation, [simulation]
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": max(1, round(1 / self.plant.dt))}
        # Each takes a copy's index and gives paths (k, steps, n) to draw ahead of its state.
        self.overlays: list[Callable[[int], Array]] = []
        names = ["state", "human_input", "machine_input"]
        names += ["disturbance"] if self.plant.n_disturbances else []
        names += ["context"] if self.scenario.context.columns else []
        names += ["command"] if self.scenario.sharing == "residual" else []
        named = simulation.batch.named
        names += ["measurement"] if "measurement" in named else []
        self._success = named.get("success")
        self._shown = {name: named[name] for name in (*names, *self.scenario.info)}
        self._shown.pop("success", None)  # which is shown as a bool

    def _simulate(self, scenario: Scenario, size: int, time_limit: int | None) -> Simulation:
        return Simulation(scenario, size, time_limit)

    def _settle(self, scenario: Scenario | str) -> None:
        """From now on, refuse assignments that would change nothing in the simulation."""
        described = (*vars(self.scenario), *self.simulation.batch.named, *arguments_of(scenario))
        self._settings = frozenset((*_BUILT_IN, *described))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "render_mode":
            value = value and as_choice(value, "render_mode", RENDER_MODES)
            self._close_renderer()
        elif name == "spec" and value is not None:  # Gymnasium keeps the arguments there
            value.kwargs = _Arguments(value.kwargs)
        elif name in self._settings:
            raise AttributeError(
                f"an environment's {name} cannot be assigned; give it when you make the "
                "environment, or a state as reset(options={'state': ...})"
            )
        super().__setattr__(name, value)

    @property
    def scenario(self) -> Scenario:
        return self.simulations[0].scenario

    @property
    def plant(self) -> Plant:
        return self.scenario.plant

    @property
    def human(self) -> Human:
        return self.scenario.human

    @property
    def safe_set(self) -> SafeSet:
        return self.scenario.safe_set

    @property
    def game(self) -> Any:
        """The cooperative game that this environment's reward comes from."""
        if self.scenario.game is None:
            raise AttributeError(f"{self.scenario.name} has no game; build one with hitl_gym.Game")
        return self.scenario.game

    @property
    def action_scale(self) -> ActionScale:
        """Converts between actions and the machine's inputs in plant units."""
        return self.simulations[0].action_scale

    @property
    def observation_layout(self) -> list[tuple[str, int, float]]:
        """The name, size and scale of each part of an observation, in order."""
        named, parts = self.simulations[0].batch.named, self.scenario.observation
        return [(name, len(named[name]), float(scale)) for name, scale in parts.items()]

    @property
    def intended_input(self) -> Array:
        """What the human inside all modifiers last chose, (copies, m), which no agent observes.

        A human who acts first has chosen the coming step's.
        """
        chosen = [one.bound_humans[-1].channel.intended for one in self.simulations]
        return self.plant.human_limits.clip(np.hstack(chosen).T)

    def present_as(self, scenario: Scenario) -> None:
        """Go on as before, but show `scenario` to wrappers and agents, to hide who really acts."""
        for simulation in self.simulations:
            simulation.scenario = scenario

    def new_renderer(self, mode: str = "rgb_array") -> "Renderer":
        """Draws this environment, whatever its own `render_mode`."""
        from hitl_gym.envs.rendering.renderer import Renderer

        return Renderer(self.simulations, mode, self.overlays)

    def _spaces(self) -> tuple[spaces.Box, Any]:
        """The observation and action spaces of one copy."""
        seen = self.simulation.observations
        return (
            spaces.Box(-LARGEST_OBSERVATION, LARGEST_OBSERVATION, seen.shape[1:], seen.dtype.type),
            spaces.Box(-1.0, 1.0, (self.plant.n_machine,), np.float32),
        )

    def _new_seed(self) -> int | None:
        """The seed of `np_random` if that was made or replaced since the last reset."""
        if self.np_random is self._seeded_by:
            return None
        seed = self.np_random_seed
        return int(self.np_random.integers(1 << 63)) if seed == -1 else seed

    def _frames(self) -> list[Array] | None:
        """A picture of each copy. In the mode "human" the first goes to a window instead."""
        if self.render_mode is None:
            return None
        if self._seeded_by is None:
            raise gymnasium.error.ResetNeeded("call reset before render")
        if self._renderer is None:
            self._renderer = self.new_renderer(self.render_mode)
        return self._renderer.render()

    def _close_renderer(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_renderer": None}


def as_time_limit(steps: int | None) -> int | None:
    """`max_episode_steps`. None and, as in `gymnasium.make`, −1 are no limit."""
    return None if steps in (None, -1) else as_count(steps, "max_episode_steps", 1, NO_TIME_LIMIT)


def checked_options(options: dict[str, Any] | None, *known: str) -> dict[str, Any]:
    """The options of a reset, none of which may be misspelt."""
    for name in options or {}:
        as_choice(name, "an option of reset", known)
    return options or {}


VectorStep = tuple[Array, Array, Array, Array, dict[str, Any]]


def as_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    if isinstance(mode, AutoresetMode):
        return mode
    return AutoresetMode(as_choice(mode, "autoreset_mode", [one.value for one in AutoresetMode]))


def restart_ended(envs: VectorEnv[Any, Any, Any], step: VectorStep) -> VectorStep:
    """`SAME_STEP`: reset the copies that `step` ended, and keep what it showed of them in `info`.

    The outermost of our wrappers calls this, so each layer sees the last step and then the reset.
    """
    last, rewards, terminated, truncated, last_info = step
    ended = terminated | truncated
    if not ended.any():
        return step
    observations, info = envs.reset(options={"reset_mask": ended})
    final = np.full(len(ended), None, object)
    for i in np.flatnonzero(ended).tolist():
        final[i] = last[i]
    for name in last_info:
        if name.startswith("_"):
            if name in info:
                info[name] = np.where(ended, info[name], last_info[name])
            last_info[name] = ended & last_info[name]
    info.update(final_obs=final, _final_obs=ended, final_info=last_info, _final_info=ended)
    return observations, rewards, terminated, truncated, info
