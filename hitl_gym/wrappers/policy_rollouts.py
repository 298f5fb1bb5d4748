"""Sampled futures of a whole wrapped environment, in which a policy chooses the actions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hitl_gym.envs.simulation import Simulation
from hitl_gym.envs.vector import UnsplitVectorEnv
from hitl_gym.reach.monte_carlo.rollouts import RiskQuery, bind_fork
from hitl_gym.support.checks import Array
from hitl_gym.wrappers.base import time_limit_of
from hitl_gym.wrappers.policy import Policy

_SEEN = ("reading", "measurement", "previous_measurement", "state", "previous_state")


class PolicyRollouts:
    """`paths` futures from each of `width` copies of `env`, behind copies of its `wrappers`.

    A future starts with all that the simulation and the wrappers remember, such as a belief or a
    filter's budget, and stops where its episode ends. It knows the true state and hardware only
    as the plant states them and the readings show them.
    """

    def __init__(
        self,
        env: Any,
        wrappers: Sequence[Any],
        query: RiskQuery,
        policy: Policy,
        shape: tuple[int, int],
    ) -> None:
        (self.width, self._paths), self._horizon = shape, query.horizon
        self._source, self._policy = env.unwrapped.simulation, policy
        scenario = self._source.scenario
        *disturbance, human = (bound.human.for_rollouts() for bound in query.bound_humans)
        driven = replace(
            scenario,
            human=human,
            disturbance=next(iter(disturbance), None),
            context=scenario.context.for_rollouts(),
            hardware=None,
        )
        envs: Any = UnsplitVectorEnv(driven, self.width * self._paths, time_limit_of(env))
        self._twin = twin = envs.simulation
        envs.present_as(scenario)  # a filter trusts the same model as it does outside
        twin.may_differ = self._source.may_differ
        targets = _own_memories(twin)
        sources = _own_memories(self._source)[: len(targets)]
        if [a.shape[:-1] for a in sources] != [a.shape[:-1] for a in targets]:
            raise ValueError(
                "this task's observations read the memory of its own human, which the model lacks; "
                "with policy=, give a model of the same kind, or none"
            )
        for ours, theirs in zip(query.bound_humans, twin.bound_humans, strict=True):
            sources, targets = [*sources, *ours.memories], [*targets, *theirs.memories]
        self._layers = []
        for wrapper in wrappers:
            envs = wrapper.rewrap(envs, **wrapper.layer.built)
            self._layers.append(envs.layer)
            sources, targets = [*sources, *wrapper.layer.memories], [*targets, *envs.layer.memories]
        envs.reset(seed=0)
        self._envs, self._chosen = envs, np.zeros(self.width, np.int64)
        pairs = zip(sources, targets, strict=True)
        # The measurement comes last, so it takes the place of the true state.
        seen = [(getattr(query.batch, name), getattr(twin.batch, name)) for name in _SEEN]
        self._fork = bind_fork(self._chosen, query.batch, twin.batch, [*pairs, *seen])
        self._fork += [query.doubt.bind_draw(self._chosen, twin.batch)] if query.doubt else []

    def risks(self, copies: Array) -> Array:
        """The share of futures that leave the safe set, for each of up to `width` copies."""
        left = np.zeros(self._twin.batch.size, np.bool_)
        for running in self._run(copies):
            left |= running & (self._twin.batch.cost > 0)
        return left.reshape(self.width, -1)[: len(copies)].mean(axis=1)

    def sample(self, index: int) -> Array:
        """The futures of one copy, (paths, horizon + 1, n). One that has ended stays put."""
        states: list[Array] = []
        for running in self._run(np.array([index])):
            states = states or [self._start]
            states.append(np.where(running[:, None], self._twin.batch.state.T, states[-1]))
        return np.stack(states, axis=1)[: self._paths]

    def _run(self, copies: Array) -> Iterator[Array]:
        """After each step, which futures took it within their episode."""
        self._chosen[:] = np.resize(copies, self.width)
        for run in self._fork:
            run()
        self._twin.batch.idle[:], self._start = False, self._twin.batch.state.T.copy()
        parents = self._chosen.repeat(self._paths)
        observations = self._source.observations[parents]
        for layer in self._layers:
            observations = layer.observe(observations)
        act, running = self._policy.actor(parents), np.ones(len(parents), np.bool_)
        for _ in range(self._horizon):
            observations, _, terminated, truncated, _ = self._envs.step(act(observations))
            yield running
            running = running & ~(terminated | truncated)


def _own_memories(simulation: Simulation) -> list[Array]:
    """The batch's memories in the order of their making, less its humans' and its hardware's."""
    theirs = {id(array) for bound in simulation.bound_humans for array in bound.memories[1:]}
    theirs |= set(map(id, simulation.batch.unseen))
    return [array for array in simulation.batch.memories if id(array) not in theirs]
