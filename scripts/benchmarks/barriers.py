"""The peer `cbfpy`, set up for each plant as a careful user would."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from cbfpy import CBF, CBFConfig

from hitl_gym.plants.multirotor import ANGLE_GAIN, GRAVITY, RATE_GAIN


class LinearBarriers(CBFConfig):
    """The safe box, with ẋ = (x⁺ − x)/dt. α(h) = h/dt then asks that the next state be in it."""

    def __init__(self, env, allowance):
        self.plant, (self.H, self.heights) = env.plant, env.safe_set.halfspaces()
        pushed = np.abs(self.H @ env.plant.B_human) @ env.plant.human_limits.half_widths
        self.heights = self.heights - allowance * (pushed + 1e-3)  # and the solver's tolerance
        super().__init__(**settings(env.plant))

    def f(self, z, human):
        return (self.plant.A @ z - z) / self.plant.dt

    def g(self, z, human):
        return jnp.asarray(self.plant.B_machine / self.plant.dt)

    def h_1(self, z, human):
        return self.heights - self.H @ z

    def alpha(self, h, human):
        return h / self.plant.dt


class MotionBarriers(CBFConfig):
    """A box of positions and then their rates, as barriers of second and of first order."""

    def __init__(self, env, allowance):
        box, self.half = env.safe_set, env.plant.n_states // 2
        self.low, self.high = box.low + 0.05 * allowance, box.high - 0.05 * allowance
        super().__init__(**settings(env.plant))

    def h_1(self, z, human):
        return jnp.concatenate([(z - self.low)[self.half :], (self.high - z)[self.half :]])

    def h_2(self, z, human):
        return jnp.concatenate([(z - self.low)[: self.half], (self.high - z)[: self.half]])

    def alpha(self, h, human):
        return 20.0 * h

    def alpha_2(self, h, human):
        return 10.0 * h


class GameBarriers(MotionBarriers):
    def f(self, z, human):
        g_h, g_m = jnp.cos(2 * z[0]) + 2, self.g(z, human)[1, 0]
        return jnp.array([z[1], -z[1] - z[0] / 2 + z[1] * (g_h**2 + g_m**2) / 4 + g_h * human[0]])

    def g(self, z, human):
        return jnp.array([[0.0], [jnp.sin(4 * z[0] ** 2) + 2]])


class MultirotorBarriers(MotionBarriers):
    def f(self, z, human):
        passive = jnp.array([*z[3:], 0.0, -GRAVITY, -RATE_GAIN * (ANGLE_GAIN * z[2] + z[5])])
        return passive + self.g(z, human) @ (human + jnp.array([GRAVITY, 0.0]))

    def g(self, z, human):
        rates = [[jnp.sin(z[2]), 0.0], [jnp.cos(z[2]), 0.0], [0.0, RATE_GAIN * ANGLE_GAIN]]
        return jnp.array([[0.0, 0.0]] * 3 + rates)


def settings(plant):
    """Its fastest solver, with the tolerance that it asks for."""
    return {
        "n": plant.n_states,
        "m": plant.n_machine,
        "u_min": plant.machine_limits.low,
        "u_max": plant.machine_limits.high,
        "backend": "elastiqp",
        "solver_tol": 1e-5,
        "init_args": (np.zeros(plant.n_human),),
    }


def barrier_filter(env, allowance=True):
    """`cbfpy`'s filter(x, u, human). `allowance` shrinks its box by what one step can add."""
    nonlinear = {"CooperativeGame": GameBarriers, "Multirotor": MultirotorBarriers}
    barriers = nonlinear.get(env.scenario.name, LinearBarriers)
    return CBF.from_config(barriers(env, allowance)).safety_filter


class BarrierFilter(gym.vector.VectorActionWrapper):
    """That filter around a vector environment, for `hg.audit`."""

    def __init__(self, env, allowance):
        super().__init__(env)
        with jax.enable_x64():
            self._filter = jax.jit(jax.vmap(barrier_filter(env.unwrapped, allowance)))

    def actions(self, actions):
        simulation = self.unwrapped.simulation
        batch, scale, limits = (
            simulation.batch,
            simulation.action_scale,
            simulation.scenario.plant.human_limits,
        )
        with jax.enable_x64():
            safe = self._filter(
                batch.state.T, scale.to_input(actions), limits.clip(batch.human_choice.T)
            )
        return scale.to_action(np.asarray(safe))
