"""A human who follows a policy, such as a trained network or a hand-written controller."""

from __future__ import annotations

import copy
import inspect
from types import FunctionType
from typing import Any

import numpy as np

from hitl_gym.humans.base import Human, InputChannel
from hitl_gym.humans.hidden_memory import watched
from hitl_gym.humans.own_copies import OwnCopies
from hitl_gym.support.actor import Actor, check_agent, portable
from hitl_gym.support.checks import Array, load_into
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage
from hitl_gym.support.noise import KEY_STRIDE
from hitl_gym.support.portable import Portable

_STRIDE, _KEYS = int(KEY_STRIDE), 1 << 64
_NUMBERS = frozenset((int, float, np.int64, np.float32, np.float64))


class PolicyHuman(Immutable, Human):
    """A human whose input is `policy(x)` for one state x, or what `policy.predict` gives for rows.

    The state is the observation of an environment in `WithHuman`, and the input is its action.
    `predict` is called as an agent's is, deterministically. Each episode has its own recurrent
    state, or its own copy of a callable object. The modifiers add randomness.
    """

    def __init__(self, policy: Any) -> None:
        self._policy: Any
        if hasattr(policy, "predict"):
            check_agent(policy, "the policy")
            self._policy = portable(policy)
            return
        self._policy = Portable(policy, "a policy without predict", live=True)
        try:
            inspect.signature(policy).bind("x")
        except TypeError:
            raise ValueError(
                "the policy must take one argument, the observation; for script(t, x, rng) use "
                "ScriptedHuman"
            ) from None

    def bind(self, seat: InputChannel) -> Stage:
        if isinstance(self._policy, Portable):
            each, remedy = _EachCopy(self._policy, seat), "keep it on a callable object"
            return watched(each, self._policy, each.rehearse, remedy)
        return _AllCopies(self._policy, seat)

    def for_rollouts(self) -> PolicyHuman:
        twin = copy.copy(self)
        if isinstance(self._policy, Portable):
            twin._policy = self._policy.separated()
        return twin


def _choices_of(channel: InputChannel) -> frozenset[int]:
    """The discrete actions that this channel takes, if any."""
    plant = channel.batch.plant
    if not plant.choices or channel.limits is not plant.human_limits:
        return frozenset()
    first = int(channel.limits.low.item())
    return frozenset(range(first, first + plant.choices))


def _check_choice(stray: float, choices: frozenset[int]) -> None:
    """A fraction is rounded to the nearest action, but a whole number names one."""
    if stray.is_integer():
        raise ValueError(
            f"the policy chose {stray:g}, but the environment's actions are {min(choices)} to "
            f"{max(choices)}; return one of those"
        )


class _EachCopy:
    """Calls each episode's own copy of `policy` on that episode's states."""

    def __init__(self, policy: Portable, channel: InputChannel) -> None:
        self._copies, self._batch = OwnCopies(policy, channel), channel.batch
        self._out, self._names, self._dtype = channel.out, channel.names, channel.batch.plant.dtype
        self._remembers = not isinstance(policy.function, FunctionType)
        self._due = [-1] * channel.batch.size  # the key that each is to see next
        self._choices = _choices_of(channel)

    def __call__(self) -> None:
        batch, held, out = self._batch, self._copies.held, self._out
        for i, idle in enumerate(batch.idle.tolist()):
            if idle:
                continue
            if self._remembers or i == 0:
                self._renew_if_due(i)
            chosen = held[i].function(batch.state[:, i].astype(self._dtype))
            if type(chosen) in _NUMBERS and len(out) == 1:
                out[0, i] = chosen
            elif type(chosen) is np.ndarray and chosen.shape == (len(out),):
                out[:, i] = chosen
            else:
                load_into(out[:, i], chosen, "the policy's result", self._names)
            if self._choices and (choice := out.item(i)) not in self._choices:
                _check_choice(choice, self._choices)

    def _renew_if_due(self, i: int) -> None:
        key = self._batch.keys.item(i)
        if key != self._due[i] or self._copies.at_each_step:  # a new episode, or a new future
            self._copies.renew(i)
        self._due[i] = (key + _STRIDE) % _KEYS

    def rehearse(self) -> Array:
        out, policy = np.empty(len(self._out)), copy.deepcopy(self._copies.held[0])
        chosen = policy.function(self._batch.state[:, 0].astype(self._dtype))
        load_into(out, chosen, "the policy's result", self._names)
        return out


class _AllCopies:
    """One call of `predict` for all copies, unless it turns out to keep a recurrent state.

    Copies begin and pause apart, and the layout of that state is the policy's own affair.
    """

    def __init__(self, policy: Any, channel: InputChannel) -> None:
        self._batch, self._out, self._choices = channel.batch, channel.out, _choices_of(channel)
        self._actor = Actor(policy, channel.out.shape[::-1], channel.names)
        recurrent = _Recurrent(Actor(policy, (1, len(channel.names)), channel.names), policy)
        self._each_copy = _EachCopy(Portable(recurrent, live=True), channel)

    def __call__(self) -> None:
        actor, batch = self._actor, self._batch
        if actor.state is None:
            actor.episode_start = batch.steps == 0
            self._out[:] = actor(batch.state.T.astype(batch.plant.dtype, order="C")).T
            if self._choices:
                for choice in set(self._out[0].tolist()) - self._choices:
                    _check_choice(choice, self._choices)
        if actor.state is not None:
            self._each_copy()


class _Recurrent:
    """A copy has its own recurrent state, and shares the policy."""

    def __init__(self, actor: Actor, policy: Any) -> None:
        self._actor, self._policy = actor, policy

    def __call__(self, x: Array) -> Array:
        return self._actor(x[None])[0]

    def __deepcopy__(self, memo: dict[int, Any]) -> _Recurrent:
        return _Recurrent(
            copy.deepcopy(self._actor, {id(self._policy): self._policy}), self._policy
        )
