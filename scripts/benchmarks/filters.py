"""One call of a `Shield`, and building it, against `cbfpy`."""

import gymnasium as gym
import jax
import numpy as np
from benchmarks.barriers import barrier_filter
from benchmarks.driving import against_pendulum
from benchmarks.tasks import CAR, CHAIR, GAME, NATIVE, OWN, ROTOR, short
from benchmarks.timing import compare, worst_of
from filter_reach import shared_task

import hitl_gym as hg
from hitl_gym.safety.certify import _built

PLANTS = ("cart", "cart-pole", "springs-6", "dense-8", "dense-12", "springs-12", "quadrotor")
CALLS = 200


def uniform(steps, shape):
    return np.random.default_rng(0).uniform(-1, 1, (steps, *shape))


def held(steps, shape):
    """Full inputs, each held for 20 steps, so that most need a correction."""
    return np.random.default_rng(0).choice([-1.0, 1.0], (steps // 20, *shape)).repeat(20, axis=0)


def shield_of(face):
    return hg.Shield(face.plant, face.safe_set, human_first=face.scenario.human_first)


def recorded(env, actions):
    """Calls from filtered episodes: each a state, a proposal and the human's input."""
    face, calls = env.unwrapped, []
    _, info = env.reset(seed=0)
    for action in actions:
        human = face.plant.human_limits.clip(face.simulation.batch.human_choice[:, 0])
        calls.append((info["state"], face.simulation.action_scale.to_input(action), human))
        *_, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            _, info = env.reset()
    return calls


def full(steps, shape):
    return np.tile([-1.0, 1.0][-shape[0] :], (steps, 1))


def calls_of(name, env, proposals, target=2):
    env = hg.SafetyFilter(env)
    shield = shield_of(env.unwrapped)
    with jax.enable_x64():
        peer = jax.jit(barrier_filter(env.unwrapped))
    for make in proposals:
        calls = recorded(env, make(CALLS, env.action_space.shape))
        with jax.enable_x64():
            # It is spared the copies to and from numpy, which would double its time.
            placed = jax.device_put(calls)
            row = compare(
                f"{name}, {make.__name__} inputs",
                lambda calls=calls: [shield(*call) for call in calls],
                "`cbfpy`",
                lambda placed=placed: [peer(*call).block_until_ready() for call in placed],
                target,
                rounds=5,
                units=(CALLS, CALLS),
            )
        yield row


def building(name, env):
    """From the plant to the first filtered input. Our kernels are compiled already."""
    face = env.unwrapped
    call = (
        env.reset(seed=0)[1]["state"],
        np.zeros(face.plant.n_machine),
        np.zeros(face.plant.n_human),
    )

    def ours():
        _built.clear()
        shield_of(face)(*call)

    def theirs():
        with jax.enable_x64():
            barrier_filter(face)(*call).block_until_ready()

    return compare(name, ours, "`cbfpy`, which certifies nothing", theirs, None, rounds=1)


def rows():
    apart = (GAME, CAR, ROTOR, CHAIR)  # obstacles.py has a chair
    linear = {short(name): gym.make(name) for name in NATIVE if name not in apart}
    linear |= {name: gym.make(OWN, **shared_task(name)) for name in PLANTS}
    cases = [row for name, env in linear.items() for row in calls_of(name, env, (uniform, held))]
    yield worst_of("a filter call on a linear plant of 2 to 12 states", cases)
    for name, target in ((GAME, 2), (CAR, 2), (ROTOR, 1)):
        cases = calls_of(short(name), gym.make(name), (uniform, held, full), target)
        yield worst_of(f"a filter call on `{name}`", cases)
    built = linear | {short(name): gym.make(name) for name in (GAME, CAR, ROTOR)}
    yield worst_of("building those filters", (building(*case) for case in built.items()))
    cases = (against_pendulum(short(name), hg.SafetyFilter(gym.make(name)), 1) for name in NATIVE)
    yield worst_of("a step of each native environment, filtered", cases)
