"""Solving games of many sizes, and asking a solution for values and inputs."""

import itertools
from functools import partial

import control
import gymnasium as gym
import numpy as np
import torch
from benchmarks.timing import compare, growth, worst_of
from hitl_agents import CriticAgent
from scipy.interpolate import RegularGridInterpolator
from stable_baselines3 import PPO

import hitl_gym as hg
from hitl_gym.game.neural.critic import NeuralCritic
from hitl_gym.game.neural.network import Encoding, initial_weights
from hitl_gym.game.problem import ControlProblem

BATCHES = (1, 128, 16_384)
SIZES = ((2, 1), (6, 2), (12, 4))  # states, and each player's inputs
rng = np.random.default_rng(0)
quickly = partial(compare, rounds=3)


def linear_game(n, m, limited):
    A, limits = rng.normal(size=(n, n)), (-1, 1) if limited else None
    gains = 0.1 * rng.normal(size=(2, n, m))
    plant = hg.LinearPlant(0.9 * A / np.linalg.norm(A, 2), *gains, 0.1, None, None, limits, limits)
    return hg.Game(plant, limits)


def states_in(game, count):
    return rng.uniform(game.region().low, game.region().high, (count, game.plant.n_states))


def regulator(plant):
    B = np.hstack([plant.B_human, plant.B_machine])
    return control.dlqr(plant.A, B, np.eye(len(B)), np.eye(B.shape[1]))


def ladder_of_regulators(plant):
    gains, Q, R = (plant.B_human, plant.B_machine), np.eye(plant.n_states), np.eye(plant.n_human)
    below = [0 * gain.T for gain in gains]
    for _ in range(6):
        below = [
            control.dlqr(plant.A - gains[1 - me] @ K, gains[me], Q + K.T @ K, R)[0]
            for me, K in enumerate(below[::-1])
        ]
    return regulator(plant)


def solving():
    games = {f"{n} states": linear_game(n, m, False) for n, m in SIZES}
    for solve, peer in ((hg.solve_game, regulator), (hg.solve_ladder, ladder_of_regulators)):
        cases = (
            quickly(name, partial(solve, game), "python-control", partial(peer, game.plant), 2)
            for name, game in games.items()
        )
        yield worst_of(f"`{solve.__name__}`, linear, 2 to 12 states", cases)
    for name, game, nodes in (
        ("the paper's game", hg.paper_game(), (257, 811)),
        ("3 linear states", linear_game(3, 1, True), (21, 45)),
    ):
        sized = (partial(hg.solve_game, game, nodes=count) for count in nodes)
        yield from growth(f"`solve_game` on 10x the grid, {name}", *sized, rounds=1)


def interpolated(solution):
    """The value and the continuous law of the paper's game, from tables of V and ∇V."""
    axes = solution.critic.axes
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    values = solution.critic.value(nodes.reshape(-1, 2)).reshape(nodes.shape[:2])
    slopes = RegularGridInterpolator(axes, np.stack(np.gradient(values, *axes), axis=-1))

    def inputs(x):
        gains = np.column_stack([np.cos(2 * x[:, 0]) + 2, np.sin(4 * x[:, 0] ** 2) + 2])
        return np.clip(-gains * slopes(x)[:, 1:] / [4.0, 2.0], [-5, -20], [5, 20])

    return inputs


def on_grids():
    peer, paper, values = "`RegularGridInterpolator`", hg.solve_game(hg.paper_game()), []
    for solution in (paper, *(hg.solve_game(linear_game(n, 2, True)) for n in (1, 3))):
        n, nodes = solution.critic.axes.shape
        table = RegularGridInterpolator(solution.critic.axes, np.ones((nodes,) * n))
        for x in (states_in(solution.game, count) for count in BATCHES):
            calls = partial(solution.value, x), peer, partial(table, x)
            values.append(quickly(f"{n} states, {len(x)} points", *calls, 2))
    yield worst_of("`solution.value`, grids of 1 to 3 states", values)
    law = interpolated(paper)
    for work, ours in (("the grid critic's law", paper.critic), ("`solution.inputs`", paper)):
        points = (states_in(paper.game, count) for count in BATCHES)
        cases = (
            quickly(f"{len(x)} points", partial(ours.inputs, x), peer, partial(law, x), 2)
            for x in points
        )
        yield worst_of(f"{work}, 1 to 16,384 points", cases)


def by_autograd(weights, x):
    """The gradient of the same network."""
    x = torch.from_numpy(x).requires_grad_()
    features = torch.cat([x, torch.zeros(1, x.shape[1])])
    hidden = (features @ weights["first"] + weights["first_bias"]).tanh()
    hidden = (hidden @ weights["second"] + weights["second_bias"]).tanh() @ weights["last"]
    root = x @ weights["direct"] + hidden[:-1] - hidden[-1]
    return torch.autograd.grad(root.square().sum(), x)[0].numpy()


def on_networks():
    """An untrained network takes as long as a trained one."""
    gradients, inputs = [], []
    for (n, m), count in itertools.product(((4, 1), (12, 4)), BATCHES):
        game, encoding = linear_game(n, m, False), Encoding(np.ones(n), np.zeros((0, n)))
        critic = NeuralCritic(
            ControlProblem(game), encoding, initial_weights(encoding, np.eye(n), 64, rng)
        )
        solution, x = hg.Solution(critic, hg.SolveStatus.CONVERGED, 0, 0.0), states_in(game, count)
        weights = {name: torch.tensor(array) for name, array in critic.weights.items()}
        name, peer = f"{n} states, {count} points", partial(by_autograd, weights, x)
        gradients.append(quickly(name, partial(solution.gradient, x), "torch's autograd", peer, 2))
        inputs.append(
            quickly(name, partial(solution.inputs, x), "torch's gradient alone", peer, None)
        )
    yield worst_of("`solution.gradient`, neural, 4 to 12 states", gradients)
    yield worst_of("`solution.inputs`, neural, 4 to 12 states", inputs)


def as_agents():
    env = gym.make("hitl/CooperativeGame-v0")
    agent, peer, cases = CriticAgent(env).learn(), PPO("MlpPolicy", env, device="cpu"), []
    for count in BATCHES:
        seen = gym.make_vec("hitl/CooperativeGame-v0", count).reset(seed=0)[0]
        calls = partial(agent.predict, seen), "PPO's `predict`", partial(peer.predict, seen)
        cases.append(quickly(f"{count} observations", *calls, None))
    yield worst_of("`CriticAgent.predict`, 1 to 16,384 observations", cases)


def rows():
    for group in (solving, on_grids, on_networks, as_agents):
        yield from group()
