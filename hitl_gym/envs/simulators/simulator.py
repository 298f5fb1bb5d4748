"""A user's environment, the functions that judge its steps, and how to get more of both."""

import io
import pickle
from collections.abc import Callable
from dataclasses import replace
from types import GeneratorType
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.vector import VectorEnv

from hitl_gym.envs.base import SimulationEnv

Judge = Callable[[Any, float, bool, dict[str, Any]], Any]
"""True or false, from a step's observation, reward, `terminated` and `info`."""

Outcome = tuple[float, float, float, float, float]
REWARD, VIOLATED, SUCCEEDED, TERMINATED, TRUNCATED = range(5)  # its entries

UNPICKLABLE = (TypeError, ValueError, RuntimeError, AttributeError, pickle.PicklingError)
_REMEDY = "give WithHuman a function that makes a single environment, in place of the environment"


class NoCopiesError(ValueError):
    """Episodes can run only on the user's own environment."""


class Simulator:
    """`env` is a single or vector environment. `make`, if there is one, made it.

    It pickles in one piece, so a judge that reads the environment reads its own copy's.
    """

    _pickling = False
    gave_cost = False  # whether a step was judged by a "cost" in the environment's own info

    def __init__(
        self, env: Any, violation: Judge | None, success: Judge | None, make: Any = None
    ) -> None:
        self.env, self.violation, self.success, self.make = env, violation, success, make

    @property
    def spaces(self) -> tuple[Any, Any]:
        """Those of one copy's observations and actions."""
        if isinstance(env := self.env, VectorEnv):
            return env.single_observation_space, env.single_action_space
        return env.observation_space, env.action_space

    def step(self, action: Any) -> tuple[Any, Outcome, dict[str, Any]]:
        """A single environment's observation, outcome and `info`."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, self.judge(observation, reward, terminated, truncated, info), info

    def judge(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: dict[str, Any]
    ) -> Outcome:
        violation, success = self.violation or self._has_cost, self.success
        wrong = violation(observation, reward, terminated, info)
        done = success and success(observation, reward, terminated, info)
        try:
            violated, succeeded = 1.0 if wrong else 0.0, 1.0 if done else 0.0
        except ValueError:
            raise ValueError(
                f"violation and success must each give one true or false; got {wrong!r:.60} and "
                f"{done!r:.60}. Reduce an array with .any() or .all()"
            ) from None
        return float(reward), violated, succeeded, float(terminated), float(truncated)

    def _has_cost(self, observation: Any, reward: Any, ended: Any, info: dict[str, Any]) -> Any:
        self.gave_cost |= "cost" in info
        return info.get("cost", 0) > 0

    @property
    def time_limit(self) -> int | None:
        if not isinstance(env := self.env, VectorEnv):
            limited = env.has_wrapper_attr("_max_episode_steps")
            return env.get_wrapper_attr("_max_episode_steps") if limited else None
        if not hasattr(bare := env.unwrapped, "call"):
            return getattr(bare, "max_episode_steps", None)
        limited = all(bare.call("has_wrapper_attr", "_max_episode_steps"))
        return max(bare.call("get_wrapper_attr", "_max_episode_steps")) if limited else None

    def copies(self, count: int) -> list["Simulator"]:
        """Single environments like this one, or like this vector's, that share nothing with it."""
        if makers := self._makers():
            made = (makers[i % len(makers)]() for i in range(count))
            return [Simulator(env, self.violation, self.success) for env in made]
        try:
            content = self._dumps()
        except UNPICKLABLE as error:
            raise NoCopiesError(f"{self.env} cannot be copied ({error}); {_REMEDY}") from error
        return [pickle.loads(content) for _ in range(count)]

    def _makers(self) -> list[Callable[[], Any]]:
        env, spec = self.env, self.env.unwrapped.spec
        if self.make is not None or not isinstance(env, VectorEnv):
            return [self.make] if self.make else []
        if env is env.unwrapped and (makers := list(getattr(env, "env_fns", ()))):
            return makers
        if env is not env.unwrapped or spec is None:
            raise ValueError(f"no more copies can be made of the vector {env}; {_REMEDY}")
        of_vectors = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
        arguments = {name: value for name, value in spec.kwargs.items() if name not in of_vectors}

        def make() -> Any:
            single = gymnasium.make(replace(spec, kwargs={}), **arguments)
            for wrap in spec.kwargs.get("wrappers", ()):
                single = wrap(single)
            return single

        return [make]

    @property
    def parts(self) -> tuple[Any, ...]:
        """All that it is made of.

        Box2D and MuJoCo environments pickle as their constructor's arguments, which would lose a
        setting that was assigned later, so their plain attributes go along.
        """
        bare = self.env.unwrapped
        settings = {k: v for k, v in vars(bare).items() if isinstance(v, int | float | str)}
        return self.env, self.violation, self.success, self.make, settings

    def __setstate__(self, parts: tuple[Any, ...]) -> None:
        self.env, self.violation, self.success, self.make, settings = parts
        vars(self.env.unwrapped).update(settings)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._pickling:
            return object.__new__, (Simulator,), self.parts
        return pickle.loads, (self._dumps(),)

    def _dumps(self) -> bytes:
        self._pickling = True
        try:
            EnvPickler(content := io.BytesIO(), self.env).dump(self)
        finally:
            self._pickling = False
        return content.getvalue()


class EnvPickler(cloudpickle.Pickler):
    """Leaves out pygame's surfaces and clocks, which an environment makes again when it draws.

    A function that holds the `WithHuman` around `env` gets the bare one, which it reads through.
    """

    def __init__(self, file: io.BytesIO, env: Any) -> None:
        super().__init__(file)
        self.env = env

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, SimulationEnv) and getattr(value, "env", None) is self.env:
            return getattr, (self.env, "unwrapped")
        if type(value).__module__.startswith("pygame"):
            return type(None), ()
        if type(value) is GeneratorType and value is getattr(self.env.unwrapped, "env_fns", None):
            return tuple, ()  # a sync vector has used it up; `make_vec` gave one before 1.4
        return super().reducer_override(value)
