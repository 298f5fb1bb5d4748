"""An environment taken apart, to be built again at any size and with any human."""

import importlib
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from pkgutil import resolve_name
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from hitl_gym.envs.base import SimulationEnv
from hitl_gym.envs.registry import IDS
from hitl_gym.envs.scenario import Scenario
from hitl_gym.envs.simulators.forms import SimulatorEnv, SimulatorVectorEnv
from hitl_gym.envs.simulators.simulator import NoCopiesError
from hitl_gym.envs.simulators.with_human import WithHuman
from hitl_gym.envs.single import SharedControlEnv
from hitl_gym.envs.vector import SharedControlVectorEnv, UnsplitVectorEnv
from hitl_gym.humans.base import Human
from hitl_gym.support.limits import MAX_EPISODE_STEPS
from hitl_gym.wrappers.base import LayerWrapper, simulation_env_of, time_limit_of
from hitl_gym.wrappers.inner import rebuildable, wrappers_of
from hitl_gym.wrappers.monitor import ReachabilityMonitor
from hitl_gym.wrappers.safety_filter import SafetyFilter

_MOST_SIMULATORS, _MOST_KEPT = 64, 256  # copies that run at once

Wrap = Callable[[Any], Any]
"""Puts a wrapper around a single or vector environment."""


@dataclass(frozen=True)
class EnvFactory:
    """`scenario.human` is the nominal human: the one that agents and filters are told about."""

    scenario: Scenario
    time_limit: int
    spec: EnvSpec | None
    wrappers: tuple[Wrap, ...]  # those that an agent sees through, innermost first
    filter: Any  # the one that the environment came in, or None
    monitor: Any  # the one that it came in, or the default

    @classmethod
    def of(cls, env: Any, who: str = "evaluate") -> "EnvFactory":
        scenario, limit = simulation_env_of(env, who).scenario, time_limit_of(env)
        if limit is None:
            raise ValueError("the environment has no time limit; make it with max_episode_steps")
        remedy = " around a batch of environments; leave it off"
        if who == "evaluate":
            remedy += ", and give a function that wraps a vector environment in filters="
        layers = [wrapper.rewrap for wrapper in rebuildable(env, who, remedy)]
        own = {layer.func: layer for layer in layers}
        others = tuple(layer for layer in layers if _shapes_observations(layer))
        apart = (own.get(SafetyFilter), own.get(ReachabilityMonitor, ReachabilityMonitor))
        return cls(scenario, limit, env.unwrapped.spec, others, *apart)

    @property
    def name(self) -> str:
        return self.spec.id if self.spec else self.scenario.name

    def single(self, shield: Wrap | None = None) -> Any:
        """One environment with the nominal human, behind `shield`."""
        env = single_of(self.scenario)
        env.spec = self.spec
        return self.wrap(wrappers.TimeLimit(env, self.time_limit), shield)

    def bare(self, size: int, human: Human | None) -> VectorEnv:
        """`size` unwrapped copies, which `human` drives while they claim the nominal human.

        So a wrapper that models `env.unwrapped.human` learns nothing of a held-out one. None is
        the nominal human.
        """
        driven = self.scenario if human is None else replace(self.scenario, human=human)
        envs = vector_of(driven, size, self.time_limit)
        envs.present_as(self.scenario)
        return envs

    def wrap(self, env: Any, shield: Wrap | None) -> Any:
        for wrap in (*self.wrappers, *filter(None, [shield])):
            env = wrapped_by(wrap, env)
        return env


def single_of(scenario: Scenario) -> Any:
    """A new environment, with no time limit."""
    return (SharedControlEnv if scenario.plant.equations else SimulatorEnv)(scenario)


def vector_of(scenario: Scenario, size: int, time_limit: int | None) -> Any:
    kind = UnsplitVectorEnv if scenario.plant.equations else SimulatorVectorEnv
    return kind(scenario, size, time_limit)


def batch_size(scenario: Scenario, episodes: int, most: int) -> int:
    """Of equal batches for `episodes`. A simulator's copies may be large, and gain little."""
    most = max(1, most if scenario.plant.equations else min(most, _MOST_SIMULATORS))
    return math.ceil(episodes / math.ceil(episodes / most))


def wrapped_by(wrap: Wrap, env: Any) -> Any:
    """What a user's `wrap` makes of `env`, which has to be an environment too."""
    if not hasattr(wrapped := wrap(env), "step"):
        raise ValueError(
            f"a function that wraps an environment must return the wrapped one; got {wrapped!r:.60}"
        )
    return wrapped


def make_by_id(name: str, arguments: Mapping[str, Any]) -> Any:
    """`gymnasium.make`, with a `ValueError` that lists our ids where this one is unknown.

    An environment that has no human of its own goes into `WithHuman`, with that one's arguments.
    """
    outer = {}
    try:
        if "human" in arguments and not _takes_human(name):
            outer = {
                k: v for k, v in arguments.items() if k in inspect.signature(WithHuman).parameters
            }
        env = gymnasium.make(name, **{k: v for k, v in arguments.items() if k not in outer})
    except gymnasium.error.Error as error:
        raise ValueError(f"{name!r} cannot be made: {error} Ids: {', '.join(IDS)}") from None
    if isinstance(env.unwrapped, SimulationEnv):
        return env
    if "human" not in outer:
        raise ValueError(
            f"{name!r} is not a hitl-gym environment, so give it a human, as human= or --human. "
            f"Ids: {', '.join(IDS)}"
        )
    return WithHuman(env, **outer)


def _takes_human(name: str) -> bool:
    """Whether the id is registered for an environment of ours, or a function with `human`."""
    module, _, name = name.rpartition(":")
    if module:
        importlib.import_module(module)
    if (spec := gymnasium.registry.get(name)) is None:  # with no version, or unknown
        return name.startswith("hitl/")
    make: Any = spec.entry_point
    make = resolve_name(make) if isinstance(make, str) else make
    return not {"human", "scenario"}.isdisjoint([*inspect.signature(make).parameters, *spec.kwargs])


def arguments_of(name: str) -> list[str] | None:
    """What a built-in environment takes, or None for any other id."""
    if (name := name.removeprefix("hitl_gym:")) not in IDS:
        return None
    scenario = resolve_name(gymnasium.spec(name).kwargs["scenario"])
    return [*inspect.signature(scenario).parameters, "max_episode_steps"]


def _shapes_observations(layer: Any) -> bool:
    if layer.func is ReachabilityMonitor:
        return layer.keywords.get("in_observation", False)
    return layer.func is not SafetyFilter


BUILT_IN = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
"""The wrappers that `gymnasium.make` adds, which a native vector does without."""


def fixed_copies_of(env: Any) -> int | None:
    """How many copies `env` has to be used with, or None if any number can be made of it."""
    if isinstance(env, VectorEnv):
        return env.num_envs
    ours = all(isinstance(layer, (LayerWrapper, *BUILT_IN)) for layer in wrappers_of(env))
    return None if ours and isinstance(env.unwrapped, SimulationEnv) else 1


def vectorised(env: Any, copies: int) -> VectorEnv:
    """`env` as a native vector of `copies`, or of its fixed number as it is."""
    if isinstance(env, VectorEnv):
        return env
    if fixed_copies_of(env) is not None:
        return SyncVectorEnv([partial(_itself, env)])
    envs: Any = vector_of(env.unwrapped.scenario, copies, time_limit_of(env))
    for layer in reversed(list(wrappers_of(env))):
        if not isinstance(layer, BUILT_IN):
            envs = layer.rewrap(envs)
    return envs


@contextmanager
def running(env: Any, episodes: int) -> Iterator[VectorEnv]:
    """A vector for these `episodes`, with all their steps kept: copies of `env`, or else itself."""
    mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    if isinstance(env.unwrapped, SharedControlVectorEnv) and mode != AutoresetMode.NEXT_STEP:
        layers = rebuildable(env, "running episodes", "; use NEXT_STEP autoreset")
        with closing(vector_of(env.unwrapped.scenario, env.num_envs, time_limit_of(env))) as envs:
            yield reduce(lambda inner, layer: layer.rewrap(inner), layers, envs)
        return
    if fixed_copies_of(env) is not None:
        yield vectorised(env, 1)
        return
    most = min(_MOST_KEPT, MAX_EPISODE_STEPS // (time_limit_of(env) or 1))
    try:
        envs = vectorised(env, batch_size(env.unwrapped.scenario, episodes, most))
    except NoCopiesError:
        yield SyncVectorEnv([partial(_itself, env)])
        return
    with closing(envs):
        yield envs


def _itself(env: Any) -> Any:
    return env
