"""Stepping through `gym.make` and `gym.make_vec`, against other libraries' Pendulum."""

import envpool
import gymnasium as gym
import gymnax
import jax
from benchmarks import tasks
from benchmarks.driving import against_pendulum, random_actions, vector
from benchmarks.tasks import LINEAR, NATIVE, OWN, short
from benchmarks.timing import compare, worst_of

SIZES = (16, 256, 4096)


def against_envpool(work, envs):
    size = envs.num_envs
    steps = 100 if size <= 256 else 20
    # One worker is EnvPool's cheapest setting in CPU time.
    pool = envpool.make("Pendulum-v1", "gymnasium", num_envs=size, num_threads=1)
    ours, theirs = vector(envs, envs.action_space.shape, steps), vector(pool, (size, 1), steps)
    return compare(work, ours, "EnvPool", theirs, 2, 3, units=(steps * size,) * 2)


def gymnax_scan(size):
    env, parameters = gymnax.make("Pendulum-v1")
    step = jax.vmap(env.step, (0, 0, 0, None))
    key = jax.random.key(0)
    _, start = jax.vmap(env.reset, (0, None))(jax.random.split(key, size), parameters)
    # Keys are split beforehand, which spares the peer that time.
    inputs = (jax.random.split(key, (100, size)), jax.numpy.array(random_actions((size, 1), 100)))

    def advance(state, given):
        observation, state, reward, *_ = step(given[0], state, given[1], parameters)
        return state, (observation, reward)

    scan = jax.jit(lambda state, inputs: jax.lax.scan(advance, state, inputs))
    return lambda: jax.block_until_ready(scan(start, inputs))


def sweep(what, environments):
    """`environments` holds a label, an id and its arguments for each case."""
    cases = (
        against_pendulum(label, gym.make(name, **made), 2) for label, name, made in environments
    )
    yield worst_of(f"a step of {what}", cases)
    cases = (
        against_envpool(f"{label}, {size:,} copies", gym.make_vec(name, size, threads=1, **made))
        for label, name, made in environments
        for size in SIZES
    )
    yield worst_of("the same in a vector", cases)


def rows():
    yield from sweep("each native environment", [(short(name), name, {}) for name in NATIVE])
    for kind, cases in (
        ("linear", [*tasks.tasks_on(tasks.linear)]),
        ("nonlinear", [*tasks.tasks_on(tasks.pendulums), ("a unicycle", tasks.driven_unicycle())]),
    ):
        yield from sweep(f"your {kind} plant", [(label, OWN, made) for label, made in cases])
    size = SIZES[-1]
    envs = gym.make_vec(LINEAR, size, threads=1)
    ours, units = vector(envs, envs.action_space.shape, 100), (100 * size,) * 2
    work = f"{short(LINEAR)}, {size:,} copies"
    yield compare(work, ours, "gymnax in `scan`", gymnax_scan(size), 2, units=units)
