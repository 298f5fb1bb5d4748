"""The agents of a comparison: objects, saved files, and names that are yet to be trained."""

import contextlib
import copy
import inspect
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from hitl_gym.evaluation.env_factory import EnvFactory, Wrap
from hitl_gym.evaluation.sweep.conditions import labelled
from hitl_gym.support.actor import check_agent, portable
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.files import PathLike, holding

HUMAN_ALONE = "human-alone"
AGENTS = {
    HUMAN_ALONE: "hitl_agents.no_input:NoInputAgent",
    "lqr": "hitl_agents.lqr:LQRAgent",
    "mpc": "hitl_agents.mpc.agent:MPCAgent",
    "critic": "hitl_agents.critic:CriticAgent",
    "goal": "hitl_agents.goal:GoalAgent",
    "ppo": "hitl_agents.sb3.ppo:PPOAgent",
    "ppo-lagrangian": "hitl_agents.sb3.ppo:LagrangianPPOAgent",
    "sac": "hitl_agents.sb3.off_policy:SACAgent",
    "td3": "hitl_agents.sb3.off_policy:TD3Agent",
}


def agent_class(name: str) -> Any:
    """The class with one of the names in `AGENTS`, or a user's own, written `module:Class`."""
    if name in AGENTS:
        return resolve_name(AGENTS[name])
    if ":" not in name:
        raise ValueError(
            f"there is no agent {name!r}; choose one of {', '.join(AGENTS)}, or give your own "
            "class as module:Class"
        )
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"the agent {name!r} cannot be imported ({error}); write it as module:Class, with the "
            "module installed or its folder in PYTHONPATH"
        ) from error


def make_agent(name: str, env: Any, seed: int = 0, **settings: Any) -> Any:
    """A new agent for `env`, which has yet to `learn`."""
    kind = agent_class(name)
    try:
        inspect.signature(kind).bind(env, seed=seed, **settings)
    except TypeError as error:
        takes = ", ".join(inspect.signature(kind).parameters) if callable(kind) else "nothing"
        raise ValueError(f"the agent {name!r} cannot be made: {error}; it takes {takes}") from None
    return kind(env, seed=seed, **settings)


def load_agent(path: PathLike, env: Any = None) -> Any:
    """The agent in a saved file or a training folder, checked against `env` if that is given."""
    return resolve_name("hitl_agents.base:Agent").load(path, env)


def ready_agent(agent: str | PathLike, env: Any, seed: int = 0) -> Any:
    """A saved agent, or one by name that needs no episodes to learn from."""
    if is_saved(agent):
        return load_agent(agent, env)
    if getattr(agent_class(str(agent)), "interacts", False):
        raise ValueError(
            f"{agent!r} has to be trained first, as by hitl-gym train --agent {agent}; then give "
            "the path of the saved agent"
        )
    return make_agent(str(agent), env, seed)


def forward_of(model: Any) -> Any:
    """A quicker agent with the same actions as a model of Stable-Baselines3's, or None."""
    return resolve_name("hitl_agents.sb3.forward:forward_of")(model)


def is_saved(agent: str | PathLike) -> bool:
    """Whether `agent` is the path of a saved agent, and not the name of one to make."""
    if isinstance(agent, os.PathLike):
        return True
    return agent not in AGENTS and (agent.endswith(".npz") or Path(agent).exists())


MACHINE_ALONE = "machine-alone"


@dataclass(frozen=True)
class Named:
    """An agent to make for each seed. One that `learns` is trained first."""

    name: str
    kind: type
    steps: int | None
    settings: Mapping[str, Any]

    @property
    def learns(self) -> bool:
        return hasattr(self.kind, "learn")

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
    return portable(agent)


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
