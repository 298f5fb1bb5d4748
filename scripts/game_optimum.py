"""Compare what `solve_game` pays in the paper's game with direct collocation. Needs casadi."""

import argparse

import casadi as ca
import numpy as np

import hitl_gym as hg
from hitl_gym.game.closed_loop import play
from hitl_gym.game.game import PAPER_BOX
from hitl_gym.plants.examples import game_plant

LOW, HIGH = PAPER_BOX.low, PAPER_BOX.high
FIVE = [(-1, -3), (-0.5, -2), (-1, 0), (0.3, 0.3), (0, -1)]
AGAINST_A_BOUND = [(0, 0.499), (0, 0.49), (0.48, 0.45), (0.499, -2), (-0.2, -3.099)]


def rate_and_cost(x, u):
    human, machine = ca.cos(2 * x[0]) + 2, ca.sin(4 * x[0] ** 2) + 2
    drift = x[1] * ((human**2 + machine**2) / 4 - 1) - x[0] / 2
    s = ca.log((1 - x / LOW) / (1 - x / HIGH))
    rate = ca.vertcat(x[1], drift + human * u[0] + machine * u[1])
    return rate, ca.sumsqr(s) + 2 * u[0] ** 2 + u[1] ** 2


def optima(starts, hold=None):
    """The least cost from each start, by Hermite-Simpson collocation; NaN where none is safe.

    With `hold`, inputs are held for that long at a time over the first 15 steps, and free after.
    """
    widths, owners = np.diff(8 * np.linspace(0, 1, 101) ** 3), np.arange(100)
    if hold is not None:
        widths = np.append(np.full(120, hold / 8), widths)
        owners = np.append(np.arange(120) // 8, 15 + owners)
    problem, total = ca.Opti(), 0
    x, middle, u = (
        problem.variable(2, n) for n in (len(widths) + 1, len(widths), int(owners[-1]) + 1)
    )
    for k, (h, owner) in enumerate(zip(widths, owners.tolist(), strict=True)):
        rates, costs = zip(
            *(rate_and_cost(at, u[:, owner]) for at in (x[:, k], middle[:, k], x[:, k + 1])),
            strict=True,
        )
        mean = (x[:, k] + x[:, k + 1]) / 2
        problem.subject_to(middle[:, k] == mean + h / 8 * (rates[0] - rates[2]))
        problem.subject_to(x[:, k + 1] == x[:, k] + h / 6 * (rates[0] + 4 * rates[1] + rates[2]))
        total += h / 6 * (costs[0] + 4 * costs[1] + costs[2])
    for row, limit in enumerate((5, 20)):
        problem.subject_to(problem.bounded(-limit, u[row, :], limit))
        for states in (x, middle):
            problem.subject_to(problem.bounded(LOW[row] + 1e-6, states[row, :], HIGH[row] - 1e-6))
    start = problem.parameter(2)
    problem.subject_to(x[:, 0] == start)
    problem.minimize(total)
    options = {"print_time": False, "expand": True, "detect_simple_bounds": True}
    problem.solver("ipopt", options, {"print_level": 0, "sb": "yes", "max_iter": 200})
    for point in starts:
        problem.set_value(start, point)
        try:
            yield problem.solve().value(total)
        except RuntimeError:
            yield np.nan


def finely_integrated(game, paths, samples=50):
    """What `paths` cost, by the midpoint rule. The reward's own rule has three points a step."""
    x, held = paths.states[:-1], (paths.human, paths.machine)
    part = game_plant(dt=game.plant.dt / (2 * samples))
    total = 0.0
    for _ in range(samples):
        x = part.step(x, *held)
        total += game.running_cost(x, *held).sum(axis=0)
        x = part.step(x, *held)
    return total * game.plant.dt / samples


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=500, help="drawn evenly over the box")
    parser.add_argument("--dt", type=float, default=0.02, help="for which inputs are held")
    arguments = parser.parse_args()
    starts = np.vstack([FIVE, np.random.default_rng(0).uniform(LOW, HIGH, (arguments.starts, 2))])
    game = hg.Game(game_plant(dt=arguments.dt), PAPER_BOX, R_human=2.0)
    solution = hg.solve_game(game)
    paths = play(game, solution.inputs, starts, round(8 / arguments.dt))
    least = np.fromiter(optima(starts), float)
    ratios, savable = paths.cost / least, np.isfinite(least)
    print(f"from the five starts: {ratios[:5].round(4).tolist()} times the optimum")
    print(
        f"from all {savable.sum()} that can be kept safe: median {np.nanmedian(ratios):.4f}, worst "
        f"{np.nanmax(ratios):.4f}, {(ratios > 1.03).sum()} above 1.03, "
        f"{(savable & ~paths.safe).sum()} exits from the box"
    )
    paths = play(game, solution.inputs, AGAINST_A_BOUND, round(8 / arguments.dt))
    free, held = (
        np.fromiter(optima(AGAINST_A_BOUND, hold), float) for hold in (None, arguments.dt)
    )
    paid = finely_integrated(game, paths)
    print(
        f"against a bound, at most: {max(paid / free):.3f} times the optimum, "
        f"{max(paid / held):.3f} times that of held inputs, "
        f"and {max(paths.cost / free):.3f} by the reward's count"
    )
