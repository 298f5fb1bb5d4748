"""Solving the paper's game, against hj-reachability. Both policies are judged in closed loop."""

import functools
import sys

import hj_reachability as hj
import jax.numpy as jnp
import numpy as np
from benchmarks.timing import compare
from scipy.interpolate import RegularGridInterpolator

import hitl_gym as hg
from hitl_gym.game.closed_loop import play
from hitl_gym.game.game import PAPER_BOX, paper_game
from hitl_gym.game.greedy import greedy_inputs
from hitl_gym.game.problem import ControlProblem

STARTS = [(-1, -3), (-0.5, -2), (-1, 0), (0.3, 0.3), (0, -1)]
OPTIMA = np.array([39.03, 7.196, 9.828, 1.120, 1.052])  # by direct collocation, with no limits
LOW, HIGH = PAPER_BOX.low, PAPER_BOX.high
WEIGHTS, LIMITS = np.array([2.0, 1.0]), np.array([5.0, 20.0])
# Nodes, scheme, exit penalty and horizon: about the quickest that reaches 1.03x.
PEER = ((111, 71), "medium", 55.0, 1.5)


class PaperGame(hj.Dynamics):
    """The game as a Hamiltonian, with the least dissipation that keeps the scheme stable."""

    def __init__(self):
        super().__init__("min", "max", None, None)

    def gains(self, x):
        return jnp.array([jnp.cos(2 * x[0]) + 2, jnp.sin(4 * x[0] ** 2) + 2])

    def __call__(self, x, u, disturbance, time):
        gains = self.gains(x)
        return jnp.array([x[1], x[1] * (gains @ gains / 4 - 1) - x[0] / 2 + gains @ u])

    def optimal_control_and_disturbance(self, x, time, gradient):
        return jnp.clip(-self.gains(x) * gradient[1] / (2 * WEIGHTS), -LIMITS, LIMITS), None

    def hamiltonian(self, x, time, value, gradient):
        u = self.optimal_control(x, time, gradient)
        s = jnp.log(jnp.maximum(1 - x / LOW, 1e-4) / jnp.maximum(1 - x / HIGH, 1e-4))
        return s @ s + WEIGHTS @ u**2 + gradient @ self(x, u, None, time)

    def partial_max_magnitudes(self, x, time, value, box):
        ends = [self(x, self.optimal_control(x, time, p), None, time) for p in (box.lo, box.hi)]
        return jnp.maximum(jnp.abs(ends[0]), jnp.abs(ends[1]))


DYNAMICS = PaperGame()


@functools.cache
def peer_problem(nodes, accuracy, penalty):
    grid = hj.Grid.from_lattice_parameters_and_boundary_conditions(hj.sets.Box(LOW, HIGH), nodes)
    edge = np.pad(np.zeros(np.subtract(nodes, 2), bool), 1, constant_values=True)
    # Only where the flow leaves the box is its edge worth the penalty.
    edge[0] &= np.asarray(grid.coordinate_vectors[1]) <= 0
    edge[-1] &= np.asarray(grid.coordinate_vectors[1]) >= 0
    edge[:, [0, -1]] = False
    settings = hj.SolverSettings.with_accuracy(
        accuracy,
        artificial_dissipation_scheme=hj.artificial_dissipation.local_local_lax_friedrichs,
        value_postprocessor=lambda _, v: jnp.where(edge, penalty, jnp.minimum(v, penalty)),
    )
    return settings, grid


def peer_values(nodes, accuracy, penalty, horizon):
    settings, grid = peer_problem(nodes, accuracy, penalty)
    last = jnp.zeros(nodes)
    return np.asarray(hj.step(settings, DYNAMICS, grid, 0.0, last, -horizon, progress_bar=False))


def peer_policy(game, values):
    axes = [np.linspace(*ends) for ends in zip(LOW, HIGH, values.shape, strict=True)]
    slopes = RegularGridInterpolator(axes, np.stack(np.gradient(values, *axes), -1))
    problem = ControlProblem(game)

    def inputs(x):
        u = greedy_inputs(problem.effort, problem.terms(x).gain, slopes(PAPER_BOX.clip(x)))
        return u[:, :1], u[:, 1:]

    return inputs


def cost_ratios(game, inputs):
    paths = play(game, inputs, STARTS, 400)
    return np.where(paths.safe, paths.cost / OPTIMA, np.inf)


def rows():
    game = paper_game()
    for name, inputs in (
        ("hitl-gym", hg.solve_game(game).inputs),
        ("hj-reachability", peer_policy(game, peer_values(*PEER))),
    ):
        ratios = cost_ratios(game, inputs)
        print(f"{name} pays {ratios.round(3).tolist()} times the optima", file=sys.stderr)
        if ratios.max() > 1.03:
            raise RuntimeError(f"{name} misses the accuracy at which the two are compared")
    yield compare(
        "solve the game to within 1.03x of the optimum",
        lambda: hg.solve_game(game),
        "hj-reachability",
        lambda: peer_values(*PEER),
        2.0,
        rounds=3,
    )
