"""Compare `solve_game` with the exact optima of random linear games whose inputs are limited."""

import argparse
import time
import warnings

import daqp
import numpy as np
from scipy.linalg import block_diag, solve_discrete_are

import hitl_gym as hg
from hitl_gym.game.closed_loop import play

KINDS = ("chain", "oscillator", "unstable", "dense")
STEPS = 150


def optimum(game, start, steps=STEPS):
    """The least cost, as a quadratic programme over `steps` inputs that ends on Riccati's value.

    It is NaN if no plan is safe, or if the regulator would still pass a limit where the plan ends.
    """
    plant, R = game.plant, block_diag(game.R_human, game.R_machine)
    A, B = plant.A, np.hstack([plant.B_human, plant.B_machine])
    (n, m), P = B.shape, solve_discrete_are(A, B, game.Q, R)
    K = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
    # With u = −Kx + v the cost is xᵀPx + Σ vᵀ(R + BᵀPB)v, which stays well conditioned.
    x = np.column_stack([start, np.zeros((n, steps * m))])
    rows, (normals, offsets) = [], game.safe_set.halfspaces()
    for step in range(steps):
        u = -K @ x + np.eye(m, 1 + steps * m, 1 + step * m)
        x = A @ x + B @ u
        rows.append(np.vstack([u, normals @ x]))
    rows, limits = np.vstack(rows), (plant.human_limits, plant.machine_limits)
    high = np.tile(np.concatenate([*(box.high for box in limits), offsets]), steps)
    low = np.tile(np.concatenate([*(box.low for box in limits), offsets - 1e20]), steps)
    H = np.kron(np.eye(steps), (R + B.T @ P @ B) / np.trace(R + B.T @ P @ B))
    bounds = high - rows[:, 0], low - rows[:, 0]
    v, _, flag, _ = daqp.solve(H, np.zeros(len(H)), rows[:, 1:].copy(), *bounds, iter_limit=20_000)
    if flag < 1 or np.abs(v[-10 * m :]).max() > 1e-6:
        return np.nan
    return start @ P @ start + v @ H @ v * np.trace(R + B.T @ P @ B)


def random_game(kind, n, rng):
    """Weights span six orders of magnitude. Every other game has a box."""
    A, B = np.eye(n, k=1), np.eye(n)[:, -1:] * rng.uniform(0.5, 2)
    if kind == "dense":
        A, B = 0.5 * rng.normal(size=(n, n)) - 0.3 * np.eye(n), rng.normal(size=(n, 1))
    elif kind == "chain":
        A[-1, -1] = -rng.choice([0, rng.uniform(0, 2)])
    else:
        A[-1, max(n - 2, 0)] = rng.uniform(0.1, 0.5) if kind == "unstable" else -rng.uniform(1, 9)
    human, machine = ((-size, size) for size in rng.uniform(0.3, 2, 2))
    plant = hg.LinearPlant.from_continuous(
        A, B, dt=rng.choice([0.05, 0.1, 0.2]), human_limits=human, machine_limits=machine
    )
    box = (-rng.uniform(4, 12, n), rng.uniform(4, 12, n)) if rng.random() < 0.5 else None
    return hg.Game(plant, box, 10 ** rng.uniform(-1, 4, n), *10 ** rng.uniform(-1, 0.5, 2), "state")


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=24)
    parser.add_argument("--states", type=int, default=2)
    parser.add_argument("--starts", type=int, default=12, help="of each game")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(words)
    rng, found, converged = np.random.default_rng(arguments.seed), [], 0
    for number in range(arguments.games):
        game = random_game(kind := KINDS[number % len(KINDS)], arguments.states, rng)
        began, solution = time.process_time(), hg.solve_game(game)
        seconds, converged = time.process_time() - began, converged + solution.converged
        shape = (arguments.starts, arguments.states)
        starts = rng.uniform(-1, 1, shape) * 10 ** rng.uniform(-1, 1, (shape[0], 1))
        starts = starts[game.safe_set.contains(starts)]
        optima = np.array([optimum(game, x) for x in starts])
        starts, optima = starts[np.isfinite(optima)], optima[np.isfinite(optima)]
        if len(starts):
            with warnings.catch_warnings(action="ignore"):
                values = solution.value(starts) / optima
            paths = play(game, solution.inputs, starts, 4 * STEPS)
            paid = np.where(paths.safe, paths.cost / optima, np.inf)
            found.append(np.column_stack([values, paid, solution.checked(starts)]))
            spread = f"value {values.min():.3f} to {values.max():.3f}, pays up to {paid.max():.3f}"
            print(f"{kind:11}{solution.status:14}{seconds:5.1f} s  {spread}", flush=True)
    values, paid, checked = np.vstack(found).T
    print(f"{converged} of {arguments.games} converged. Over the optimum:")
    for name, rows in (("checked", checked > 0), ("not checked", checked == 0)):
        if rows.any():
            print(
                f"{rows.sum()} starts {name}: value {values[rows].min():.3f} to "
                f"{values[rows].max():.3f}, paid up to {paid[rows].max():.3f}"
            )


if __name__ == "__main__":
    main()
