"""Check the neural critic against exact values, and against direct collocation (needs casadi).

python scripts/check_neural_critic.py [--cases A B C D multirotor] [--rounds 20] [--starts 20]
"""

import argparse
import time

import gymnasium as gym
import numpy as np

import hitl_gym as hg
from hitl_gym.envs.scenarios.multirotor import STARTS
from hitl_gym.game.closed_loop import play
from hitl_gym.game.exact_cases import CASES, solved_game
from hitl_gym.plants.multirotor import ANGLE_GAIN, GRAVITY, RATE_GAIN


def train(game, **options):
    started = time.process_time()
    solution = hg.solve_game(game, "neural", seed=arguments.seed, progress=True, **options)
    seconds = time.process_time() - started
    return solution, f"{solution.status} ({solution.residual:.4f}) in {seconds:.0f} CPU s"


def check_exact(case):
    """Cold unless asked, since the usual warm start is already the answer in these cases."""
    exact = solved_game(case, arguments.dt)
    box = exact.game.region()
    solution, how = train(exact.game, rounds=arguments.rounds, warm_start=arguments.warm)
    states = rng.uniform(0.97 * box.low, 0.97 * box.high, (300, 2))
    error = np.abs(solution.critic.value(states) / exact.value(states) - 1)
    paths = play(exact.game, solution.inputs, states, round(10 / arguments.dt))
    paid = (paths.cost + exact.value(paths.states[-1])) / exact.value(states)
    print(
        f"case {case}: {how}; from 300 states the value is off by {error.mean():.2%} on average "
        f"and {error.max():.2%} at most, and the policy pays {paid.mean():.4f}x the optimum on "
        f"average and {paid.max():.4f}x at most"
    )


def collocation_optima(game, starts, seconds=10.0, intervals=200):
    """The least cost from each start, by Hermite-Simpson collocation with inputs free to vary."""
    import casadi

    x, u = casadi.SX.sym("x", 6), casadi.SX.sym("u", 4)
    thrust, command = GRAVITY + u[0] + u[2], u[1] + u[3]
    rate = casadi.vertcat(
        x[3:],
        thrust * casadi.sin(x[2]),
        thrust * casadi.cos(x[2]) - GRAVITY,
        RATE_GAIN * (ANGLE_GAIN * (command - x[2]) - x[5]),
    )
    low, high = game.safe_set.low.copy(), game.safe_set.high.copy()
    s = casadi.log((1 - x / low) / (1 - x / high))
    weights = np.concatenate([np.diag(game.R_human), np.diag(game.R_machine)])
    cost = casadi.dot(np.diag(game.Q).copy(), s**2) + casadi.dot(weights, u**2)
    model = casadi.Function("model", [x, u], [rate, cost]).map(2 * intervals + 1)

    # Even columns are the ends of intervals, and odd ones their middles.
    problem, h = casadi.Opti(), seconds / intervals
    X, U = problem.variable(6, 2 * intervals + 1), problem.variable(4, 2 * intervals + 1)
    start, (F, C) = problem.parameter(6), model(X, U)
    left, middle, right = slice(0, -1, 2), slice(1, None, 2), slice(2, None, 2)
    slope = (F[:, left] + 4 * F[:, middle] + F[:, right]) / 6
    bow = h / 8 * (F[:, left] - F[:, right])
    problem.subject_to(X[:, right] == X[:, left] + h * slope)
    problem.subject_to(X[:, middle] == (X[:, left] + X[:, right]) / 2 + bow)
    problem.subject_to(X[:, 0] == start)
    most = np.append(game.plant.human_limits.high, game.plant.machine_limits.high)
    for rows, lows, highs in ((X, 0.9999 * low, 0.9999 * high), (U, -most, most)):
        for r in range(len(lows)):
            problem.subject_to(problem.bounded(lows[r], rows[r, :], highs[r]))
    problem.minimize(h / 6 * casadi.sum2(C[:, left] + 4 * C[:, middle] + C[:, right]))
    options = {"expand": True, "print_time": False, "detect_simple_bounds": True}
    problem.solver("ipopt", options, {"print_level": 0, "sb": "yes"})
    for state in starts:
        problem.set_value(start, state)
        yield problem.solve().value(problem.f)


def check_multirotor():
    game = gym.make("hitl/Multirotor-v0").unwrapped.game
    solution, how = train(game, rounds=arguments.rounds)
    starts = rng.uniform(STARTS.low, STARTS.high, (arguments.starts, 6))
    optima = np.array(list(collocation_optima(game, starts)))
    print(f"multirotor: {how}")
    for name, critic in (("neural", solution), ("Riccati", hg.solve_game(game, "riccati"))):
        paths = play(game, critic.inputs, starts, 300)
        ratios = paths.cost / optima
        print(
            f"  the {name} critic pays {ratios.mean():.3f}x the optimum on average and "
            f"{ratios.max():.3f}x at most, and is safe from {paths.safe.sum()} of {len(starts)}"
        )


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
everything = [*CASES, "multirotor"]
parser.add_argument("--cases", nargs="+", choices=everything, default=everything)
parser.add_argument("--rounds", type=int, default=20)
parser.add_argument("--starts", type=int, default=20, help="of the multirotor")
# The exact values are for inputs that vary freely. Holding them for longer costs more in itself.
parser.add_argument("--dt", type=float, default=0.005, help="of the exact cases")
parser.add_argument("--warm", action="store_true", help="start the exact cases as solve_game does")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
for case in arguments.cases:
    rng = np.random.default_rng(arguments.seed + 1)
    check_exact(case) if case in CASES else check_multirotor()
