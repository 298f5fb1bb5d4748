"""What every agent has: `learn`, `predict`, `save`, `load` and a `history`."""

import time
import zipfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from hitl_agents.folders import AGENT_FILE, claim_folder, conditions_of
from hitl_agents.statistics import restore_statistics, statistics_of, take_statistics
from hitl_agents.task import AnyEnv, Task
from hitl_gym.evaluation.agent_names import AGENTS, agent_class
from hitl_gym.evaluation.wrapping import Wrapping
from hitl_gym.support.checks import Array, as_count, as_points
from hitl_gym.support.files import PathLike, check_outputs, holding, open_archive, save_archive
from hitl_gym.support.immutable import Finishing

FORMAT, VERSION = "agent", 2
LARGEST_SEED = 2**63 - 1
_NOT_SAVED = "<code>"  # in the settings, for a user's function
_BUILT = {"model", "normaliser", "game"}  # from the settings, by one agent or another


class _Settings(dict[str, Any]):
    """What one of our agents was built from, which it does not read again."""

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError("an agent's settings cannot be changed; make another agent with them")

    __setitem__ = __delitem__ = __ior__ = update = pop = popitem = setdefault = clear = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class Agent(metaclass=Finishing):
    """Chooses the machine's action. `env` is a single or vector environment, wrapped or not.

    A subclass passes its further arguments, as plain values, to this constructor, and writes `act`.
    If it learns, it also writes `fit`, `arrays` and `restore`. `load` calls the constructor with
    the saved arguments and then `restore`, so the constructor should be quick. `act` sees unscaled
    values: `predict` undoes `NormalizeObservation` and `RescaleAction` for it.

    `history` has a row for each stage of learning: `steps`, `cpu_seconds`, `episodes` and
    `violations` (episodes with any) and `violating_steps`, all so far, and the `mean_return` of the
    stage's episodes, or None if it finished none.

    An agent undoes `RescaleAction`, `ClipAction` and `NormalizeObservation`, so the machine's input
    is the same with them and without. A learner learns through any other wrapper that changes
    observations or actions, and is then refused by an environment without it. LQR, MPC, the goal
    agent and the critic refuse such a wrapper.

    The statistics of `NormalizeObservation` are saved with the agent, and `load` needs `env` to put
    them back. A wrapper that is undone keeps the statistics that it has already gathered, and any
    other has them replaced. `predict` undoes those of the agent's own environment as they are at
    that moment. It reads a pandas row or table by its labels where the observation is the logs'
    columns unscaled, and otherwise refuses it.
    """

    # If False, the constructor takes a `Task` in place of `env`, and `load` needs no environment.
    needs_env: ClassVar[bool] = True
    # If False, `learn` does nothing, and `evaluate` need not save and load the agent.
    learns: ClassVar[bool] = True
    # Whether it learns by stepping the environment, so that the filter around that matters.
    interacts: ClassVar[bool] = False
    _kinds: ClassVar[dict[str, type["Agent"]]] = {}

    def __init_subclass__(cls) -> None:
        Agent._kinds[_kind_of(cls)] = cls

    def __init__(self, env: AnyEnv, seed: int = 0, **settings: Any) -> None:
        self.task = env if isinstance(env, Task) else Task.of(env)
        self.env: AnyEnv = None if isinstance(env, Task) else env
        self.wrapping = Wrapping() if self.env is None else Wrapping.of(env)
        self._rescales = self.wrapping.rescales
        self.seed = as_count(seed, "seed", 0, LARGEST_SEED)
        self.settings = settings
        self.history: list[dict[str, Any]] = []
        self._check_actions()

    @staticmethod
    def own(name: str, code: Any) -> str | None:
        """The settings' placeholder for a function, which `load` must be given again."""
        if isinstance(code, str) and code == _NOT_SAVED:
            raise ValueError(
                f"this agent was made with a {name} of yours, and a file holds no code; give it "
                f"again, as in Agent.load(path, env, {name}=...)"
            )
        return None if code is None else _NOT_SAVED

    def _after_init(self) -> None:
        fixed = {"task", "env", "seed", "wrapping"}
        if any(_kind_of(kind) in AGENTS for kind in type(self).__mro__):
            self.settings = _Settings(self.settings)
            fixed |= {"settings", *self.settings, *vars(self).keys() & _BUILT}
        self._fixed = fixed

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_fixed", ()):
            raise AttributeError(
                f"an agent's {name} cannot be changed; make another agent, or save this one and "
                "load it with another environment"
            )
        super().__setattr__(name, value)

    def _check_actions(self) -> None:
        if not self.interacts:
            self._refuse_action_wrappers()

    def _refuse_action_wrappers(self) -> None:
        if self.task.action_wrappers:
            raise ValueError(
                f"this agent computes the machine's input, which {self.task.action_wrappers[0]} "
                "would change; leave that wrapper off, or change the range by RescaleAction"
            )

    @property
    def opaque_wrappers(self) -> list[str]:
        """The wrappers that this agent cannot undo, and so needs wherever it acts."""
        return [*self.task.observation_wrappers, *self.task.action_wrappers]

    def plainly(self) -> Self:
        """This agent, or a copy that shares its arrays, for unscaled observations and actions."""
        if not (self._rescales or self.wrapping.normalisers):
            return self
        twin, unscaled = object.__new__(type(self)), Wrapping(observing=self.wrapping.observing)
        vars(twin).update(vars(self), env=None, wrapping=unscaled, _rescales=False)
        return twin

    @abstractmethod
    def act(
        self, observations: Array, state: Any, starts: Array, deterministic: bool
    ) -> tuple[Array, Any]:
        """Actions (k, m) for float64 observations (k, size), and the state for the next call.

        `starts` (k,) marks the episodes that begin here, which is all of them if `state` is None.
        """

    def fit(self, steps: int | None, progress: bool) -> None:
        """Learn from the model. A controller that is given its law has nothing to do."""

    def arrays(self) -> dict[str, Array]:
        """What was learned, for `save`."""
        return {}

    def restore(self, arrays: dict[str, Array]) -> None:
        """Take back what `arrays` gave."""

    def learn(
        self, steps: int | None = None, *, folder: PathLike | None = None, progress: bool = False
    ) -> Self:
        """Learn, for the agent's own default number of steps if none is given.

        With a `folder`, the agent is saved there as `agent.npz`.
        """
        steps = None if steps is None else as_count(steps, "steps")
        with self._file_in(folder) as file:
            started = time.process_time()
            self.fit(steps, progress)
            self.record(cpu_seconds=time.process_time() - started)
            if file is not None:
                self.save(file)
        return self

    @contextmanager
    def _file_in(self, folder: PathLike | None) -> Iterator[Path | None]:
        """Where to save in `folder`, which must be new or this very run's, and is kept locked."""
        if folder is None:
            yield None
            return
        run = {"agent": _kind_of(type(self)), "seed": self.seed, "settings": self.settings}
        run |= {"environment": self.task.name, "layout": self.task.layout}
        run |= {"action_limits": self.task.action_limits, "opaque_wrappers": self.opaque_wrappers}
        run |= {} if self.env is None else conditions_of(self.env)
        with holding(folder):
            claim_folder(Path(folder), run)
            check_outputs((file := Path(folder, AGENT_FILE), FORMAT))
            yield file

    @contextmanager
    def _resuming(self, folder: PathLike | None) -> Iterator[Path | None]:
        """`_file_in`, for learning from episodes. A checkpoint that is further on is taken up."""
        if self.env is None:
            raise ValueError("this agent was loaded without an environment; pass env= to load")
        with self._file_in(folder) as file:
            saved = self.load(file, self.env) if file is not None and file.exists() else None
            if saved is not None and saved._taken() >= self._taken():
                self.restore(saved.arrays())
                self.history = saved.history
            yield file

    def _taken(self) -> int:
        return self.history[-1]["steps"] if self.history else 0

    def record(self, mean_return: float | None = None, **added: float) -> None:
        """Add a row to `history`, whose counts are the last row's plus those `added`."""
        last = self.history[-1] if self.history else {}
        counts = ("steps", "cpu_seconds", "episodes", "violations", "violating_steps")
        row = {name: last.get(name, 0) + added.get(name, 0) for name in counts}
        self.history.append(row | {"mean_return": mean_return})

    def predict(
        self,
        observation: ArrayLike,
        state: Any = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[Array, Any]:
        """The float32 action for one observation, or for each of a batch, and the agent's state.

        A discrete action is a whole number. An agent with memory needs that state back at the next
        call, with `episode_start`.
        """
        ordered = self.task.ordered(observation, bool(self.wrapping.normalisers))
        points = as_points(ordered, "observation", self.task.observation_size)
        rows = self.wrapping.plain(points.reshape(-1, points.shape[-1]))
        starts = np.full(len(rows), state is None)
        if state is not None and episode_start is not None:
            if np.size(episode_start) != len(rows):
                raise ValueError(f"episode_start must be {len(rows)} booleans, one an observation")
            starts[:] = np.ravel(episode_start)
        actions, state = self.act(rows, state, starts, deterministic)
        if self.task.choices:
            return np.reshape(actions, points.shape[:-1]).astype(np.int64), state
        shape = (*points.shape[:-1], self.task.action_size)
        actions = np.minimum(np.maximum(actions, -1.0), 1.0, dtype=np.float32).reshape(shape)
        return self.wrapping.outer(actions) if self._rescales else actions, state

    def save(self, path: PathLike) -> None:
        """Write one NPZ file, which holds no pickle and says which environment it is for."""
        content = {
            "agent": _kind_of(type(self)),
            "task": asdict(self.task),
            "seed": self.seed,
            "settings": self.settings,
            "history": self.history,
            "action_range": [self.wrapping.centre, self.wrapping.radius],
        }
        statistics = {} if self.env is None else statistics_of(self.env)
        save_archive(path, FORMAT, VERSION, content, self.arrays() | statistics)

    @classmethod
    def load(cls, path: PathLike, env: AnyEnv = None, **code: Any) -> Self:
        """Read what `save` wrote, or a training folder. `Agent.load` reads any kind of agent.

        With `env`, the agent acts in that environment's terms, and a `NormalizeObservation` there
        gets the saved statistics. Without, it gives actions in the range that it gave before.
        `code` gives again the arguments that were your own functions, such as `policy`.

        An agent for another environment is refused, but the human, the reward and the filter are
        free to change. Agents that plan or blend need `env`, unless the file holds the
        environment's id and arguments. Loading imports none of your modules, so import your own
        class first.
        """
        path = Path(path) / AGENT_FILE if Path(path).is_dir() else path
        if _is_stable_baselines_file(path):
            raise ValueError(
                f"{path} is a Stable-Baselines3 file, which holds pickles and is not read here; "
                "load it in Python, as with stable_baselines3.PPO.load, and use the model itself"
            )
        with open_archive(path, FORMAT, VERSION) as (content, arrays):
            name, task = str(content["agent"]), Task(**content["task"])
            seed, settings, history = content["seed"], {**content["settings"]}, content["history"]
            if content["version"] == 1 and name == "mpc":  # it goes on acting as it did
                settings["centred"] = True
            statistics = take_statistics(arrays)
            centre, radius = np.array(content.get("action_range", (0, 1)), float)
            scaling = Wrapping(centre, radius)
        kind = _kind_named(name, cls, path)
        for argument in code:
            if settings.get(argument) != _NOT_SAVED:
                raise ValueError(f"{path} was made with no {argument} of yours; leave that out")
        if not issubclass(kind, cls):
            raise ValueError(
                f"{path} holds a {kind.__name__}, not a {cls.__name__}; use {kind.__name__}.load"
            )
        given = env is not None
        if not given and statistics:
            raise ValueError(
                f"{path} is an agent that was made under NormalizeObservation; pass env=, with "
                "that wrapper to give it the saved statistics, or without it to act on plain "
                "observations"
            )
        if (
            given
            and content["version"] == 1
            and "NormalizeObservation" in task.observation_wrappers
        ):
            raise ValueError(
                f"{path} was saved without the statistics of its NormalizeObservation; load it "
                "with no env= and give it observations that were scaled by those, or train it again"
            )
        if not given:
            env = task.make_env() if kind.needs_env else task
        elif difference := task.difference(Task.of(env)):
            raise ValueError(
                f"{path} is an agent for {difference}; load it with the environment that it was "
                "made for, or train one for this environment"
            )
        agent = None
        try:
            agent = kind(env, seed, **settings | code)
            agent.restore(arrays)
        except (LookupError, TypeError, ValueError) as error:
            if agent is None and isinstance(error, ValueError):
                raise  # the constructor's own word on the environment or a setting
            raise ValueError(f"{path} is damaged ({error!r:.200}); save it again") from error
        agent.history = history
        if given:
            restore_statistics(env, statistics)
        else:
            vars(agent).update(wrapping=scaling, _rescales=scaling.rescales)
        return agent


def _is_stable_baselines_file(path: PathLike) -> bool:
    try:
        return zipfile.Path(path, "policy.pth").exists()
    except (OSError, zipfile.BadZipFile):
        return False


def _kind_of(kind: type) -> str:
    """The short name of an agent of ours, which outlasts a move of its class, or module:Class."""
    path = f"{kind.__module__}:{kind.__qualname__}"
    return next((name for name, ours in AGENTS.items() if ours == path), path)


def _kind_named(name: str, asked: type[Agent], path: PathLike) -> type[Agent]:
    """A file can make us import our own agents, and nothing else."""
    if name in AGENTS:
        return agent_class(name)
    # A class that was saved from a script has another module once it is imported.
    if name.partition(":")[2] == asked.__qualname__ and asked is not Agent:
        return asked
    if name not in Agent._kinds:
        raise ValueError(f"{path} holds the agent {name}; import that class and call its load")
    return Agent._kinds[name]
