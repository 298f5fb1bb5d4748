"""What a user's Gymnasium wrappers do to observations and actions, and how to undo it.

Agents work in plain terms: observations before `NormalizeObservation`, and actions in [-1, 1].
Wrappers that only change the scale are undone at the agent's edge, so it acts alike with them and
without. Any other is opaque: an agent that learned under one needs it wherever it goes.
"""

import copy
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv, VectorEnv

from hitl_gym.support.checks import Array
from hitl_gym.wrappers.base import single_observation_space
from hitl_gym.wrappers.inner import wrappers_of

_NORMALISING = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)
_FLATTENING = (wrappers.FlattenObservation, wrappers.vector.FlattenObservation)
_OBSERVING = (gymnasium.ObservationWrapper, gymnasium.vector.VectorObservationWrapper)
_ACTING = (gymnasium.ActionWrapper, gymnasium.vector.VectorActionWrapper)
_STATELESS = (
    wrappers.TransformAction,
    wrappers.vector.TransformAction,
    wrappers.vector.VectorizeTransformAction,
)
_PROBES = np.array([-1.0, -0.71, -0.23, 0.0, 0.37, 0.83, 1.0])  # of a range's half-width


@dataclass(frozen=True)
class Wrapping:
    """The environment takes the action `centre` + `radius`·a for the plain action a."""

    centre: Any = 0.0
    radius: Any = 1.0
    # The `NormalizeObservation` that is undone: one, none, or one for each copy of a sync vector.
    normalisers: tuple[Any, ...] = ()
    # The opaque wrappers, outermost first.
    observing: tuple[Any, ...] = ()
    acting: tuple[Any, ...] = ()

    @classmethod
    def of(cls, env: Any) -> "Wrapping":
        copies = env.unwrapped.envs if isinstance(env.unwrapped, SyncVectorEnv) else [env.unwrapped]
        stacks = [[*wrappers_of(env), *wrappers_of(one)] for one in copies]
        observing = [_observing(stack) for stack in stacks]
        normalised = bool(observing[0]) and isinstance(observing[0][0], _NORMALISING)
        normalisers = tuple(dict.fromkeys(stack[0] for stack in observing)) if normalised else ()

        acting = list(filter(_alters_actions, stacks[0]))
        centre: Any = 0.0
        radius: Any = 1.0
        scalings = [_scaling_of(wrapper) for wrapper in acting]
        undone = next((k for k, found in enumerate(scalings) if found is None), len(acting))
        if opaque := acting[undone:]:
            centre, radius = _range_of(opaque[0], opaque[0])
        for slope, intercept in filter(None, reversed(scalings[:undone])):
            centre, radius = (centre - intercept) / slope, radius / slope
        return cls(centre, radius, normalisers, observing[0][normalised:], tuple(opaque))

    @property
    def rescales(self) -> bool:
        return bool(np.any(self.centre != 0) or np.any(self.radius != 1))

    @property
    def observation_wrappers(self) -> list[str]:
        return [kind_of_wrapper(wrapper).__name__ for wrapper in self.observing]

    @property
    def action_wrappers(self) -> list[str]:
        """Their names, with what tells one function of the action from another."""
        return [
            f"{type(wrapper).__name__} to {(_probe(wrapper)[1][1].round(4) + 0.0).tolist()}"
            if isinstance(wrapper, _STATELESS)
            else type(wrapper).__name__
            for wrapper in self.acting
        ]

    @property
    def opaque(self) -> list[str]:
        return [*self.observation_wrappers, *self.action_wrappers]

    @property
    def buried_statistics(self) -> list[float]:
        """The means of each `NormalizeObservation` that is opaque, being inside another wrapper."""
        buried = [wrapper for wrapper in self.observing if isinstance(wrapper, _NORMALISING)]
        return [mean for wrapper in buried for mean in wrapper.obs_rms.mean.ravel().tolist()]

    def plain(self, observations: Array) -> Array:
        """The plain observations, from the latest that the environment gave."""
        if not self.normalisers:
            return observations
        mean, deviation = self._moments()
        return observations * deviation + mean

    def shown(self, observations: Array) -> Array:
        """The inverse of `plain`."""
        if not self.normalisers:
            return observations
        mean, deviation = self._moments()
        return ((observations - mean) / deviation).astype(np.float32)

    def _moments(self) -> Array:
        each = [(n.obs_rms.mean, np.sqrt(n.obs_rms.var + n.epsilon)) for n in self.normalisers]
        return np.array(each[0] if len(each) == 1 else list(zip(*each, strict=True)), np.float64)

    def outer(self, actions: Array) -> Array:
        """The environment's action for each plain one."""
        return (self.centre + self.radius * np.clip(actions, -1, 1)).astype(np.float32)

    def inner(self, actions: Array) -> Array:
        """The inverse of `outer`."""
        return ((actions - self.centre) / self.radius).clip(-1, 1).astype(np.float32)

    def check_idle(self) -> None:
        """Raise unless the plain action 0 gets through the opaque wrappers as no input."""
        if self.acting:
            action = _range_of(self.acting[0], self.acting[0])[0]
            for wrapper in self.acting:
                action = _act(wrapper, action) if isinstance(wrapper, _ACTING) else action + np.nan
            if not (np.abs(action) <= 1e-6).all():
                raise ValueError(
                    f"no action is known to give no input under {self.action_wrappers[0]}; leave "
                    "that wrapper off, or change the range of actions by RescaleAction"
                )

    def snapshot(self) -> "Wrapping":
        """The scaling as it is now, with no hold on the environment."""
        kept = [
            SimpleNamespace(obs_rms=copy.deepcopy(one.obs_rms), epsilon=one.epsilon)
            for one in self.normalisers[:1]
        ]
        return replace(self, normalisers=tuple(kept), observing=(), acting=())


def kind_of_wrapper(wrapper: Any) -> type:
    """The class that a wrapper was made by, which is the same around one copy and many."""
    return wrapper.rewrap.func if "rewrap" in vars(wrapper) else type(wrapper)


def normalisers_of(env: Any) -> list[Any]:
    """Each `NormalizeObservation` around `env`, outermost first."""
    return [wrapper for wrapper in wrappers_of(env) if isinstance(wrapper, _NORMALISING)]


def _observing(stack: list[Any]) -> tuple[Any, ...]:
    """The wrappers that alter observations. Those of a bare environment are flat already."""
    found = list(filter(_alters_observations, stack))
    while found and isinstance(found[-1], _FLATTENING):
        found.pop()
    return tuple(found)


def _alters_observations(layer: Any) -> bool:
    changed = single_observation_space(layer) is not single_observation_space(layer.env)
    return changed or isinstance(layer, _OBSERVING)


def _alters_actions(layer: Any) -> bool:
    """An action that sticks is a fault of the environment, as a filter is a part of it."""
    declared = isinstance(layer, _ACTING) and not isinstance(layer, wrappers.StickyAction)
    return declared or single_action_space(layer) is not single_action_space(layer.env)


def single_action_space(env: Any) -> Any:
    return env.single_action_space if isinstance(env, VectorEnv) else env.action_space


def _range_of(layer: Any, wrapper: Any) -> tuple[Array, Array]:
    """The middle and half-width of a layer's actions, with ±1 where they have no bound."""
    space = single_action_space(layer)
    if not isinstance(space, Box) or space.shape != single_action_space(wrapper.unwrapped).shape:
        raise ValueError(
            f"{type(wrapper).__name__} makes the actions {space}, but this agent gives one number "
            "for each of the machine's inputs; leave that wrapper off"
        )
    bounded = space.bounded_below & space.bounded_above
    low, high = np.where(bounded, [space.low, space.high], [[-1.0], [1.0]]).astype(np.float64)
    return (high + low) / 2, (high - low) / 2


def _act(wrapper: Any, action: Array) -> Array:
    if isinstance(wrapper, VectorEnv):
        actions = np.tile(action, (wrapper.num_envs, 1))
        return np.asarray(wrapper.actions(actions), np.float64)[0]  # type: ignore[attr-defined]
    return np.asarray(wrapper.action(action.copy()), np.float64)


def _probe(wrapper: Any) -> tuple[Array, Array]:
    """Some actions (k, m), and what the wrapper makes of them."""
    bounded = single_action_space(wrapper).is_bounded()
    centre, radius = _range_of(wrapper if bounded else wrapper.env, wrapper)
    shares = np.column_stack([np.roll(_PROBES, k) for k in range(len(centre))])
    actions = centre + radius * shares
    return actions, np.array([_act(wrapper, action) for action in actions])


def _scaling_of(wrapper: Any) -> tuple[Array, Array] | None:
    """The slope and intercept of a wrapper that only gives the same actions another range."""
    if not isinstance(wrapper, _STATELESS) or not isinstance(single_action_space(wrapper), Box):
        return None
    actions, passed = _probe(wrapper)
    centre, radius = _range_of(wrapper.env, wrapper)
    slope = 2 * radius / np.ptp(actions, axis=0)
    intercept = centre - radius - slope * actions.min(axis=0)
    fits = (np.abs(passed - slope * actions - intercept) <= 1e-4 * radius).all()
    return (slope, intercept) if fits else None
