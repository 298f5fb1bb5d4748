"""Stepping through `gym.make` and `gym.make_vec`, with random actions and resets included."""

import time

import envpool
import gymnasium as gym
import gymnax
import jax
from benchmarks.driving import STEPS, random_actions, single, vector
from benchmarks.timing import compare, worst_of

import hitl_gym as hg
from hitl_gym.envs.registry import SCENARIOS

LINEAR = "hitl/Reachability-v0"
SHIPPED = [name for name in SCENARIOS if name != "hitl/SharedControl-v0"]
SIZES = (16, 256, 4096)


def short(name):
    return name.removeprefix("hitl/").removesuffix("-v0")


def against_pendulum(work, env, target):
    peer = single(gym.make("Pendulum-v1"))
    return compare(work, single(env), "`Pendulum-v1`", peer, target, units=(STEPS, STEPS))


def against_vector(work, envs, peer_name, peer, target, peer_steps=None, **timing):
    size = envs.num_envs
    steps = 100 if size <= 256 else 20
    ours = vector(envs, envs.action_space.shape, steps)
    theirs = vector(peer, (size, 1), peer_steps or steps)
    units = (steps * size, (peer_steps or steps) * size)
    return compare(work, ours, peer_name, theirs, target, units=units, **{"rounds": 5} | timing)


def against_envpool(work, envs, target, threads=1, **timing):
    # One worker is EnvPool's cheapest setting in CPU time.
    pool = envpool.make("Pendulum-v1", "gymnasium", num_envs=envs.num_envs, num_threads=threads)
    return against_vector(work, envs, "EnvPool", pool, target, **timing)


def two_agents(name):
    env = hg.parallel_env(name)
    shapes = [env.action_space(agent).shape for agent in env.possible_agents]
    pairs = zip(*map(random_actions, shapes), strict=True)
    actions = [{"human": -human, "machine": machine} for human, machine in pairs]
    env.reset(seed=0)

    def run():
        for action in actions:
            env.step(action)
            if not env.agents:
                env.reset()

    peer = single(gym.make("Pendulum-v1"))
    return compare(short(name), run, "`Pendulum-v1`", peer, 2, units=(STEPS, STEPS))


def stacked(name):
    """Under the wrappers that CleanRL's PPO uses, on both sides."""

    def wrapped(env):
        stock = gym.wrappers
        env = stock.ClipAction(stock.RecordEpisodeStatistics(env))
        return single(stock.NormalizeReward(stock.NormalizeObservation(env)))

    ours, peer = wrapped(gym.make(name)), wrapped(gym.make("Pendulum-v1"))
    return compare(short(name), ours, "the same on `Pendulum-v1`", peer, 1, units=(STEPS, STEPS))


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


def vectors(sizes, target, made=None, **timing):
    for name in SHIPPED:
        for size in sizes:
            envs = gym.make_vec(name, size, **made or {})
            yield against_envpool(f"{short(name)}, {size:,}", envs, target, **timing)


def rows():
    cases = (against_pendulum(short(name), gym.make(name), 2) for name in SHIPPED)
    yield worst_of("each shipped environment, `gym.make`", cases)
    monitored = hg.ReachabilityMonitor(gym.make(LINEAR))
    yield against_pendulum("the linear one, monitored", monitored, 1)
    both = hg.ReachabilityMonitor(hg.SafetyFilter(gym.make(LINEAR)))
    yield against_pendulum("the linear one, filtered and monitored", both, 1)
    yield against_pendulum(
        "the linear one under `BarrierObservation`", hg.BarrierObservation(gym.make(LINEAR)), 1
    )
    yield worst_of("each under four of Gymnasium's wrappers", map(stacked, SHIPPED))
    yield worst_of("each through PettingZoo, with two agents", map(two_agents, SHIPPED))

    yield worst_of("each, `make_vec` of 16 to 4,096", vectors(SIZES, 2))
    yield worst_of("each, `make_vec` of 1 and 16,384", vectors((1, 16_384), 2, rounds=3))
    cases = vectors((256, 4096), 2, threads=2, clock=time.perf_counter, rounds=3)
    yield worst_of("each, `make_vec`, by the wall clock with both cores for the peer", cases)
    cases = vectors((256,), 2, made={"autoreset_mode": "SameStep"}, rounds=3)
    yield worst_of("each, `make_vec` with `SAME_STEP` autoreset", cases)

    size = 4096
    work, envs = "the linear one, 4,096 copies", gym.make_vec(LINEAR, size)
    yield against_envpool(work, envs, 4)
    sync = gym.make_vec("Pendulum-v1", size, vectorization_mode="sync")
    yield against_vector(work, envs, "`SyncVectorEnv`", sync, 50, peer_steps=2, rounds=3)
    ours, scan = vector(envs, envs.action_space.shape, 100), gymnax_scan(size)
    clocks = {"CPU time": time.process_time, "wall clock": time.perf_counter}
    cases = (
        compare(name, ours, "gymnax in `scan`", scan, 2, clock=clock, units=(100 * size,) * 2)
        for name, clock in clocks.items()
    )
    yield worst_of(work, cases)
