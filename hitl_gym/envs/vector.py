"""The simulation as a `gymnasium.vector.VectorEnv`."""

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from hitl_gym.envs.base import (
    NO_TIME_LIMIT,
    RENDER_MODES,
    SimulationEnv,
    VectorStep,
    as_autoreset_mode,
    as_time_limit,
    checked_options,
    restart_ended,
)
from hitl_gym.envs.scenario import Scenario, build_scenario
from hitl_gym.envs.shards import Part, Shards, within
from hitl_gym.envs.simulation import NOT_FINITE, Simulation
from hitl_gym.plants.batch import Siblings
from hitl_gym.support.chain import is_compiled
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.limits import MAX_ENVIRONMENTS, MAX_WORKERS
from hitl_gym.support.threads import Threads

_SMALLEST_SHARD = 4096  # copies of a linear plant whose bare step is worth a thread


class SharedControlVectorEnv(SimulationEnv, VectorEnv[Array, Array, Array]):
    """`num_envs` copies of `SharedControlEnv`, stepped together.

    Copy i of a vector seeded s replays the single environment seeded s + i. By default a copy whose
    episode has ended spends its next step on a reset, with no reward and no cost, unless the option
    `reset_mask` resets it first. `autoreset_mode` chooses another of Gymnasium's modes, and
    `max_episode_steps=-1` lifts the time limit.

    A large vector and hitl-gym's wrappers of it use up to `threads` threads, with the same results
    as on one. By default there is one for each core that the process may use, within any
    `OMP_NUM_THREADS`, and just one in a worker process. Whatever runs as Python, such as a script,
    a reward function or a monitor's policy, stays on the calling thread with the rest of its step.
    """

    metadata = {"render_modes": RENDER_MODES, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        scenario: Scenario | str,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int | None = None,
        **arguments: Any,
    ) -> None:
        self.num_envs = as_count(num_envs, "num_envs", 1, MAX_ENVIRONMENTS)
        threads = None if threads is None else as_count(threads, "threads", 1, MAX_WORKERS)
        self.shards = Shards((self.num_envs,), 1, Threads(threads))
        self.max_episode_steps = as_time_limit(max_episode_steps)
        self.autoreset_mode = mode = as_autoreset_mode(autoreset_mode)
        self._driven = build_scenario(scenario, arguments)
        self._limit = self.max_episode_steps or NO_TIME_LIMIT
        super().__init__(self._simulate(self._driven, self.num_envs, self._limit), render_mode)
        self.metadata["autoreset_mode"] = mode
        self._same_step = mode is AutoresetMode.SAME_STEP
        self._disabled = mode is AutoresetMode.DISABLED
        self.single_observation_space, self.single_action_space = self._spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._names = ["cost", *self._shown, *([] if self._success is None else ["success"])]
        self._masks = [f"_{name}" for name in self._names]
        self._shown, self._success = {}, None  # or they would keep the unsplit arrays
        self._everywhere = np.ones(self.num_envs, np.bool_)
        self.wrappers = 0  # how many of ours have bound their stages to its simulations
        self._settle(scenario)
        if not self.split(_SMALLEST_SHARD // (2 if self.plant.linear is None else 1)):
            self._bind()

    @cached_property
    def simulation(self) -> Simulation:  # type: ignore[override]
        raise AttributeError("a vector that is split into shards has several `simulations`")

    @property
    def threads(self) -> int:
        """The most that a step may use."""
        return self.shards.threads.count

    def split(self, smallest: int) -> bool:
        """Make more shards if that helps and no episode has begun. Layers must then bind anew."""
        shards = Shards.of(self.num_envs, smallest, self.shards.threads)
        fresh = self._seeded_by is None and len(shards.sizes) > len(self.simulations)
        if not (fresh and is_compiled(self.simulations[0].step)):
            return False
        shown, self.shards = self.scenario, shards
        vars(self).pop("simulation", None)
        self.simulations.clear()
        for first in range(0, len(shards.sizes), shards.group):
            siblings = Siblings(self.num_envs, {})
            for size in shards.sizes[first : first + shards.group]:
                self.simulations.append(Simulation(self._driven, size, self._limit, siblings))
        self.present_as(shown)
        self._bind()
        return True

    def shard(self, number: int) -> Self:
        """What a wrapper's layer is shown of one shard: a vector of those copies, not to be run."""
        view, simulation = object.__new__(type(self)), self.simulations[number]
        vars(view).update(vars(self), simulation=simulation, simulations=[simulation], overlays=[])
        vars(view).update(num_envs=simulation.batch.size, closed=True)
        return view

    def _bind(self) -> None:
        steps, names = [], self.plant.machine_inputs
        for simulation in self.simulations:
            batch, named = simulation.batch, simulation.batch.named
            ends = (batch.terminated, simulation.truncated)
            by_copy = (simulation.observations, batch.reward, *ends, batch.cost)
            by_row = [named[name] for name in self._names[1:]]
            steps.append(Part(simulation.step, simulation.actions, by_copy, by_row))
        self._step = self.shards.bind(steps, names, _check_finite)
        still = [part._replace(stage=None, actions=None) for part in steps]
        self._show = self.shards.bind(still, names)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Array, dict[str, Any]]:
        """Start episodes. Options: `state`, one or (num_envs, n), and `reset_mask`."""
        options = checked_options(options, "state", "reset_mask")
        chosen = options.get("reset_mask")
        if chosen is not None:
            chosen = np.asarray(chosen)
            if chosen.dtype != np.bool_ or chosen.shape != (self.num_envs,):
                raise ValueError(f"reset_mask must be {self.num_envs} booleans; got {chosen!r:.60}")
            if self._seeded_by is None and not chosen.all():
                raise gymnasium.error.ResetNeeded("reset every copy once before using reset_mask")
        seeds, states = self._seeds(seed), options.get("state")
        if states is not None:
            states = self.simulations[0].as_starts(states, self.num_envs)

        def restart(shard: int, span: slice) -> None:
            own = seeds + span.start if isinstance(seeds, int) else seeds and seeds[span]
            self.simulations[shard].reset(own, within(chosen, span), within(states, span))

        observations, _, _, _, *shown = self._show.after(restart)
        self._seeded_by = self.np_random
        return observations, self._publish(shown, chosen)

    def _seeds(self, seed: Any) -> int | Sequence[int | None] | None:
        if seed is None or isinstance(seed, Integral):
            super().reset(seed=None if seed is None else as_count(seed, "seed", 0))
            return self._new_seed()
        if not isinstance(seed, Sequence | np.ndarray) or len(seed) != self.num_envs:
            raise ValueError(f"seed must be a whole number or a list of {self.num_envs}")
        first = self._new_seed()
        return [
            as_count(one, "seed", 0) if one is not None else None if first is None else first + i
            for i, one in enumerate(seed)
        ]

    def step(self, actions: Array) -> VectorStep:
        step = self.step_only(actions)
        return restart_ended(self, step) if self._same_step else step

    def step_only(self, actions: Array) -> VectorStep:
        """`step`, without the resets of `SAME_STEP`."""
        if self._seeded_by is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        if self._disabled and any(one.batch.idle.any() for one in self.simulations):
            raise gymnasium.error.ResetNeeded(
                "an episode has ended and autoreset is disabled; reset it through reset_mask"
            )
        observations, rewards, terminated, truncated, *shown = self._step(actions)
        return observations, rewards, terminated, truncated, self._publish(shown, None)

    def _publish(self, shown: list[Array], chosen: Array | None) -> dict[str, Any]:
        if self.render_mode == "human":
            self._frames()
        info = dict.fromkeys(self._masks, (self._everywhere if chosen is None else chosen).copy())
        info.update(zip(self._names, shown))  # noqa: B905
        if "success" in info:
            info["success"] = shown[-1][:, 0] > 0.0
        return info

    def render(self) -> Any:
        frames = self._frames()
        return frames and tuple(frames)

    def close_extras(self, **kwargs: Any) -> None:
        self._close_renderer()
        self.shards.threads.close()


class UnsplitVectorEnv(SharedControlVectorEnv):
    """A vector with one `simulation` at any size, for code that reads or writes its arrays."""

    def split(self, smallest: int) -> bool:
        return False


def _check_finite(actions: Array) -> None:
    if not np.isfinite(actions).all():
        raise ValueError(NOT_FINITE)
