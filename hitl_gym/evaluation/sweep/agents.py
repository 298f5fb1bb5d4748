"""The agents of a comparison: objects, saved files, and names that are yet to be trained."""

import contextlib
import copy
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hitl_gym.evaluation.agent_names import (
    HUMAN_ALONE,
    agent_class,
    forward_of,
    is_saved,
    load_agent,
    make_agent,
)
from hitl_gym.evaluation.env_factory import EnvFactory, Wrap
from hitl_gym.evaluation.sweep.conditions import labelled
from hitl_gym.support.actor import check_agent, portable
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.files import holding
from hitl_gym.support.snapshot import OURS

MACHINE_ALONE = "machine-alone"


@dataclass(frozen=True)
class Named:
    """An agent to make for each seed. One that `learns` is trained first."""

    name: str
    kind: type
    steps: int | None
    settings: Mapping[str, Any]

    @property
    def is_users(self) -> bool:
        return self.kind.__module__.partition(".")[0] not in OURS

    @property
    def learns(self) -> bool:
        return getattr(self.kind, "learns", hasattr(self.kind, "learn"))

    @property
    def interacts(self) -> bool:
        """Whether it learns by stepping the environment, so that each filter needs its own."""
        return getattr(self.kind, "interacts", False)


@dataclass(frozen=True)
class Saved:
    """The bytes of an agent's file, which reach a worker that does not share our disk."""

    content: bytes


@dataclass(frozen=True)
class NoInput:
    """The machine of the human-alone rows."""

    inputs: int
    opaque_wrappers = ()

    def plainly(self) -> "NoInput":
        return self

    def predict(self, observations: Array) -> Array:
        return np.zeros((len(observations), self.inputs), np.float32)


def as_agent_specs(
    agents: Any, factory: EnvFactory, seeds: Sequence[int], steps: Any, settings: Any
) -> dict[str, dict[int, Any]]:
    """For each label and seed, a `Named`, a `Saved` or an object. The human alone is the last."""
    given = labelled(agents, "agents")
    alone = given.pop(HUMAN_ALONE, HUMAN_ALONE)
    if MACHINE_ALONE in given or not isinstance(alone, str) or alone != HUMAN_ALONE:
        raise ValueError(f"{HUMAN_ALONE} and {MACHINE_ALONE} are added; give agents other labels")
    named = [label for label, agent in given.items() if _is_name(agent)]
    steps = steps if isinstance(steps, Mapping) else dict.fromkeys(named, steps)
    for label in (*steps, *settings):
        if label not in named:
            raise ValueError(
                f"{label!r} has steps or settings, but the agents to train are {named}"
            )
    agent_specs = {}
    for label, agent in given.items():
        if label in named:
            agent = _as_named(agent, steps.get(label), settings.get(label, {}))
            agent_specs[label] = dict.fromkeys(seeds, agent)
        elif isinstance(agent, list | tuple) and not hasattr(agent, "predict"):
            if len(agent) != len(seeds):
                raise ValueError(f"{label!r} lists {len(agent)} agents; give one for each seed")
            ready = [_as_ready(one, label, factory) for one in agent]
            agent_specs[label] = dict(zip(seeds, ready, strict=True))
        else:
            agent_specs[label] = dict.fromkeys(seeds, _as_ready(agent, label, factory))
    idle = NoInput(factory.scenario.plant.n_machine)
    return agent_specs | {HUMAN_ALONE: dict.fromkeys(seeds, idle)}


def _is_name(agent: Any) -> bool:
    return isinstance(agent, str) and not is_saved(agent)


def _as_named(name: str, steps: Any, settings: Mapping[str, Any]) -> Named:
    named = Named(name, agent_class(name), None, dict(settings))
    if named.learns and not hasattr(named.kind, "interacts"):
        raise ValueError(
            f"a sweep can train and keep {name!r} only if it subclasses hitl_agents.Agent; "
            "otherwise train it yourself and pass the object"
        )
    if steps is None or not named.interacts:
        return named
    return Named(name, named.kind, as_count(steps, "steps"), named.settings)


def _as_ready(agent: Any, label: str, factory: EnvFactory) -> Any:
    if isinstance(agent, str | os.PathLike):
        return Saved(_content(load_agent(agent, factory.single())))
    check_agent(agent, f"the agent {label!r}")
    task: Any = getattr(agent, "task", None)
    if hasattr(task, "difference"):
        bare = replace(task, action_wrappers=[])  # which filters may supply, as each cell checks
        if difference := bare.difference(task.of(factory.single())):
            raise ValueError(
                f"{label!r} is an agent for {difference}; make one for this environment"
            )
    return portable(agent, factory.single())


def train(
    factory: EnvFactory, named: Named, shield: Wrap | None, seed: int, folder: Path | None
) -> Saved:
    """Train behind `shield` with the nominal human. `folder` keeps the checkpoints."""
    agent = make_agent(named.name, factory.single(shield), seed, **named.settings)
    if folder is not None:
        with holding(folder, wait=True):  # a worker of a killed sweep may still be finishing it
            pass
    return Saved(_content(agent.learn(named.steps, folder=folder)))


def summon(agent_spec: Any, factory: EnvFactory, shield: Wrap | None, seed: int) -> Any:
    """An agent for one cell alone, so that nothing it remembers reaches another cell."""
    if isinstance(agent_spec, Named):
        return make_agent(agent_spec.name, factory.single(), seed, **agent_spec.settings)
    if isinstance(agent_spec, Saved):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "agent.npz")
            file.write_bytes(agent_spec.content)
            try:
                return load_agent(file, factory.single())
            except ValueError:  # it was trained behind a user's filter that is opaque to it
                return load_agent(file, factory.single(shield))
    if type(agent_spec).__module__.startswith("stable_baselines3.") and (
        quick := forward_of(agent_spec)
    ):
        return quick
    # An agent that holds a connection, or a tensor in mid-graph, cannot be copied.
    with contextlib.suppress(Exception):
        return copy.deepcopy(agent_spec)
    return agent_spec


def _content(agent: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "agent.npz")
        agent.save(file)
        return file.read_bytes()
