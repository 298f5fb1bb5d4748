"""One piece of logic, a `Layer`, behind both a single and a vector wrapper."""

import gc
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any, ClassVar, cast

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from hitl_gym.envs.base import SimulationEnv, VectorStep, restart_ended
from hitl_gym.envs.scenario import Scenario
from hitl_gym.envs.shards import Part, locate, within
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.plants.base import Plant
from hitl_gym.safety.problem import Certificate
from hitl_gym.support.chain import Chain
from hitl_gym.support.checks import Array, load_into
from hitl_gym.support.kernels import Stage, in_order, joined_by
from hitl_gym.support.threads import Threads
from hitl_gym.wrappers.inner import watch_inner, wrappers_of

_TRUSTED = ("hitl_gym", "builtins", "numpy", "functools")
_COMPILED = (Plant, SafeSet, Certificate)  # with any functions of the user's that they hold


class Layer:
    """What a wrapper does. Its constructor takes the environment and the wrapper's arguments."""

    # To change actions: `before` turns `proposed` (batch, m) into `executed` (batch, m), float32.
    before: Stage | None = None
    proposed: Array
    executed: Array
    # Runs after each reset and step; after a partial reset, on the copies that were reset.
    after: Stage | None = None
    # For `info`: arrays (1, batch) that show as one number, and (k, batch) that show as a vector.
    numbers: Mapping[str, Array] = {}
    vectors: Mapping[str, Array] = {}
    # To change observations: one copy's new space. `observe` then has to be overridden.
    observation_space: gymnasium.spaces.Box | None = None
    # What it took from `Batch.memory`, which a copy needs in order to carry on from here.
    memories: Sequence[Array] = ()
    # The names of attributes that users reach on the wrapper. They may assign only to arrays.
    # An array has a row for each copy, and a method takes a copy's index first.
    exported: ClassVar[tuple[str, ...]] = ()
    # Arguments that spare the layers of further shards what this one had to build.
    built: Mapping[str, Any] = {}

    @staticmethod
    def smallest_shard(scenario: Scenario) -> int | None:
        """The fewest copies that are worth a thread, if it is far slower than the bare step."""
        return None

    def observe(self, observations: Array) -> Array:
        """Fresh observations (batch, k) from the wrapped ones."""
        return observations


def simulation_env_of(env: Any, wrapper: str) -> SimulationEnv:
    """The hitl-gym environment under `env`."""
    if not isinstance(getattr(env, "unwrapped", None), SimulationEnv):
        raise ValueError(
            f"{wrapper} needs a hitl-gym environment from gym.make or gym.make_vec; got "
            f"{env!r:.80}. Put any other in hitl_gym.WithHuman. In a sync or async vector of ours, "
            "wrap each copy through wrappers="
        )
    return env.unwrapped


def single_observation_space(env: Any) -> Any:
    """The observation space of one copy of a single or vector environment."""
    return env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space


def time_limit_of(env: Any) -> int | None:
    """The most steps in an episode, or None if there is no limit."""
    limits = [getattr(env.unwrapped, "max_episode_steps", None)]
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, gymnasium.wrappers.TimeLimit):
            limits.append(wrapper._max_episode_steps)
    return min(filter(None, limits), default=None)


class _Settled:
    """An assignment to one of a wrapper's settings takes effect, or raises."""

    layer: Any
    _settings: frozenset[str] = frozenset()

    def _settle(self, layer: Layer, rewrap: Callable[[Any], Any], bare: SimulationEnv) -> None:
        """Its settings are its arguments, what it exports, and those of the environment."""
        self.layer, self.rewrap, self._inputs = layer, rewrap, bare.plant.machine_inputs
        vars(self).update({name: getattr(layer, name) for name in layer.exported})
        inner = (name for name in dir(bare) if name[0] != "_" and not hasattr(type(self), name))
        arguments = inspect.signature(type(layer)).parameters
        self._settings = frozenset({"env", "layer", "rewrap", *layer.exported, *arguments, *inner})

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._settings:
            super().__setattr__(name, value)
        elif name in self.layer.exported and isinstance(shared := vars(self)[name], np.ndarray):
            shared[...] = value
        else:
            kind = getattr(self.rewrap, "func", type(self)).__name__
            raise AttributeError(
                f"{name} cannot be assigned on a {kind}; give it when you make the wrapper or its "
                "environment"
            )


class VectorLayerWrapper(_Settled, VectorWrapper):
    """A `Layer` around each shard of a vector environment. `make` gives one for a shard.

    Unless they are `threaded`, the layers run in turn on the calling thread.
    """

    def __init__(
        self,
        env: VectorEnv,
        make: Callable[..., Layer],
        rewrap: Callable[[Any], Any],
        threaded: bool = False,
    ) -> None:
        super().__init__(env)
        self._make, self._threaded = make, threaded
        self._bind({}, rewrap)
        layer, bare = self.layer, cast(Any, env.unwrapped)
        bare.wrappers += 1
        self._names = [*layer.numbers, *layer.vectors]
        self._masks = [f"_{name}" for name in self._names]
        self._everywhere = np.ones(env.num_envs, np.bool_)
        self._same_step = env.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
        if layer.observation_space is not None:
            self.single_observation_space = layer.observation_space
            self.observation_space = batch_space(layer.observation_space, env.num_envs)

    def _bind(self, built: Mapping[str, Any], rewrap: Callable[[Any], Any]) -> None:
        bare, layers, overlays = cast(Any, self.env.unwrapped), [], []
        self._sizes = sizes = bare.shards.sizes
        threaded = self._threaded and len(sizes) > 1
        for number in range(len(sizes)):
            env = self.env if len(sizes) == 1 else _shard_of(self.env, number)
            with joined_by(partial(Chain, release=threaded)):
                layers.append(layer := self._make(env, **built))
            built = layer.built
            overlays.append(cast(Any, env.unwrapped).overlays)
        self.layers, self._settings = layers, frozenset()
        self._copied: list[tuple[Array, list[Array]]] = []  # an exported array, and its shards
        self._settle(layers[0], rewrap, bare)
        if len(sizes) > 1:
            bare.overlays += (
                partial(_on_copy, sizes, each) for each in zip(*overlays, strict=True)
            )
            self._export()
        shards = bare.shards if threaded else bare.shards._replace(threads=Threads(1))
        bind = partial(shards.bind, names=bare.plant.machine_inputs)
        shown = [[*one.numbers.values(), *one.vectors.values()] for one in layers]
        self._before = layer.before and bind(
            [Part(one.before, one.proposed, [one.executed]) for one in layers]
        )
        self._after = bind(
            [Part(one.after, by_row=rows) for one, rows in zip(layers, shown, strict=True)]
        )
        self._show = bind([Part(by_row=rows) for rows in shown])
        self._each = bind([Part()] * len(sizes))

    def _export(self) -> None:
        """What the layers hold for each copy, or answer for one, as if for the whole vector."""
        for name in self.layer.exported:
            each = [getattr(layer, name) for layer in self.layers]
            if isinstance(each[0], np.ndarray):
                vars(self)[name] = np.concatenate(each)
                self._copied.append((vars(self)[name], each))
            elif inspect.ismethod(each[0]):
                vars(self)[name] = partial(_on_copy, self._sizes, each)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        chosen = (options or {}).get("reset_mask")
        observations, info = self.env.reset(seed=seed, options=options)
        chosen = None if chosen is None else np.asarray(chosen)
        simulations = simulation_env_of(self, "a layer").simulations

        def follow(shard: int, span: slice) -> None:
            if (after := self.layers[shard].after) is not None:
                simulations[shard].batch.run_on(within(chosen, span), after)

        self._hand_down()
        self._publish(info, self._show.after(follow), chosen)
        return self._observe(observations), info

    def step(self, actions: Any) -> VectorStep:
        step = self.step_only(actions)
        return restart_ended(self, step) if self._same_step else step

    def step_only(self, actions: Any) -> VectorStep:
        """`step`, without the resets of `SAME_STEP`."""
        inner: Any = self.env
        if self._before is not None:
            (actions,) = self._before(actions)
        observations, rewards, terminated, truncated, info = (
            inner.step_only(actions) if self._same_step else inner.step(actions)
        )
        self._hand_down()
        self._publish(info, self._after(), None)
        return self._observe(observations), rewards, terminated, truncated, info

    def _hand_down(self) -> None:
        for whole, shards in self._copied:
            for rows in shards:
                rows[...], whole = whole[: len(rows)], whole[len(rows) :]

    def _observe(self, observations: Array) -> Array:
        if self.layer.observation_space is None or len(self.layers) == 1:
            return self.layer.observe(observations)
        space: Any = self.observation_space
        seen = np.empty(space.shape, space.dtype)

        def observe(shard: int, span: slice) -> None:
            seen[span] = self.layers[shard].observe(observations[span])

        self._each.after(observe)
        return seen

    def _publish(self, info: dict[str, Any], shown: list[Array], chosen: Array | None) -> None:
        mask = (self._everywhere if chosen is None else chosen).copy()
        for name in self._masks:
            info[name] = mask
        numbers = self.layer.numbers
        for name, values in zip(self._names, shown, strict=True):
            info[name] = values[:, 0] if name in numbers else values

    def __repr__(self) -> str:
        return f"<{getattr(self.rewrap, 'func', type(self)).__name__}, {self.env}>"


def _shard_of(env: Any, number: int) -> Any:
    """`env` and its wrappers, as the layer of one shard is to see them. They are never run."""
    if env is env.unwrapped:
        return env.shard(number)
    view = object.__new__(type(env))
    vars(view).update(vars(env), env=_shard_of(env.env, number))
    if isinstance(env, VectorLayerWrapper):
        vars(view)["layer"] = env.layers[number]
    return view


def _on_copy(
    sizes: Sequence[int],
    methods: Sequence[Callable[..., Any]],
    index: int = 0,
    *rest: Any,
    **options: Any,
) -> Any:
    shard, place = locate(sizes, index)
    return methods[shard](place, *rest, **options)


def _split_for(env: Any, smallest: int) -> None:
    """Split the vector further for a slow layer, if `env` has all the layers bound to it."""
    ours = [one for one in wrappers_of(env) if isinstance(one, VectorLayerWrapper)]
    if len(ours) == env.unwrapped.wrappers and env.unwrapped.split(smallest):
        env.unwrapped.overlays.clear()
        for wrapper in reversed(ours):
            wrapper._bind(wrapper.layer.built, wrapper.rewrap)


def _holds_users_code(value: Any, seen: set[int]) -> bool:
    """Whether an argument leads to another's class or function, which may not be thread-safe."""
    if id(value) in seen or isinstance(value, _COMPILED):
        return False
    seen.add(id(value))
    named = value if isinstance(value, type | FunctionType) else type(value)
    if (named.__module__ or "").partition(".")[0] not in _TRUSTED:
        return True
    inside = () if named is value or inspect.ismodule(value) else gc.get_referents(value)
    return any(_holds_users_code(part, seen) for part in inside)


class LayerWrapper(_Settled, gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """A `Layer` around a single environment. Given a vector one, it makes a `VectorLayerWrapper`.

    A public wrapper is a subclass that sets `layer_type` and has a docstring. Either kind has
    `rewrap(env)`, which wraps another environment with the same arguments.
    """

    layer_type: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        cls.__signature__ = inspect.signature(cls.layer_type)  # type: ignore[attr-defined]

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Any:
        if isinstance(env, VectorEnv):
            given = cls._by_name(arguments, options)
            bare: Any = simulation_env_of(env, cls.__name__)
            threaded = not _holds_users_code(given, set())
            if threaded and (smallest := cls.layer_type.smallest_shard(bare.scenario)):
                _split_for(env, smallest)
            make = partial(cls._layer_on, **given)
            return VectorLayerWrapper(env, make, partial(cls, **given), threaded)
        return super().__new__(cls)

    @classmethod
    def _by_name(cls, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
        given = inspect.signature(cls.layer_type).bind(None, *arguments, **options).arguments
        return dict(list(given.items())[1:])

    @classmethod
    def _layer_on(cls, env: Any, **given: Any) -> Any:
        memories = simulation_env_of(env, cls.__name__).simulation.batch.memories
        earlier = len(memories)
        layer = cls.layer_type(env, **given)
        layer.memories = memories[earlier:]
        check = watch_inner(env, cls.__name__, layer.before and layer.executed)
        if check is not None and (layer.before or layer.after):
            layer.after = in_order(check, *filter(None, [layer.after]))
        return layer

    def __init__(self, env: Any, *arguments: Any, **options: Any) -> None:
        given = self._by_name(arguments, options)
        with joined_by(partial(Chain, release=False)):
            layer = self._layer_on(env, **given)
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **given)
        gymnasium.Wrapper.__init__(self, env)
        self._settle(layer, partial(type(self), **given), env.unwrapped)
        if layer.observation_space is not None:
            self.observation_space = layer.observation_space
        self._take_views()

    def _take_views(self) -> None:
        layer = self.layer
        self._actions = layer.before and (layer.proposed[0], layer.executed[0])
        self._numbers = list(layer.numbers.items())
        self._columns = [(name, rows[:, 0]) for name, rows in layer.vectors.items()]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._take_views()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._finish(observation, info), info

    def step(self, action: Any) -> Any:
        if self._actions:
            proposed, executed = self._actions
            load_into(proposed, action, "the action", self._inputs)
            self.layer.before()
            action = executed.copy()
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._finish(observation, info), reward, terminated, truncated, info

    def _finish(self, observation: Array, info: dict[str, Any]) -> Array:
        layer = self.layer
        if layer.after is not None:
            layer.after()
        for name, rows in self._numbers:
            info[name] = rows.item()
        for name, column in self._columns:
            info[name] = column.copy()
        if layer.observation_space is None:
            return observation
        return layer.observe(observation[None])[0]
