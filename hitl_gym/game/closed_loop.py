"""What a pair of policies really pays, by simulation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.delay import pending_in
from hitl_gym.game.game import Game
from hitl_gym.game.reward import GameReward
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.step import bind_motion
from hitl_gym.support.checks import Array, as_count, by_name
from hitl_gym.support.limits import MAX_EPISODE_STEPS, MAX_GAME_NUMBERS


class Paths(NamedTuple):
    states: Array  # (steps + 1, k, n)
    human: Array  # (steps, k, m), as commanded and within limits
    machine: Array
    cost: Array  # (k,)
    safe: Array  # (k,): whether every substep was in the safe set


def play(
    game: Game, inputs: Callable[..., tuple[Array, Array]], starts: ArrayLike, steps: int
) -> Paths:
    """Run `inputs`, such as `solution.inputs`, from `starts` (k, n), holding them for a step.

    On a plant with a delay, `inputs` is also given the pending commands; none are at the start.
    """
    plant = game.plant
    x = game.as_states(starts, "starts").reshape(-1, plant.n_states)
    steps = as_count(steps, "steps", 1, MAX_EPISODE_STEPS)
    numbers = steps * len(x) * (plant.n_states + plant.n_human + plant.n_machine)
    as_count(numbers, "the number of entries for these starts and steps", 0, MAX_GAME_NUMBERS)
    if not callable(inputs):
        raise ValueError(f"inputs must be a function, such as solution.inputs; got {inputs!r:.60}")
    batch = Batch(plant, len(x))
    move, reward = bind_motion(batch, game.safe_set, False), GameReward(game)(batch)
    batch.state[:] = x.T
    states, human, machine = [x], [], []
    cost, violations = np.zeros((2, len(x)))
    for _ in range(steps):
        chosen = inputs(states[-1], pending_in(batch)) if plant.delay else inputs(states[-1])
        batch.human_choice[:] = np.transpose(by_name(chosen[0], plant.inputs, "the human's input"))
        wanted = by_name(chosen[1], plant.machine_inputs, "the machine's input")
        batch.machine_input[:] = plant.machine_limits.clip(wanted).T
        move()
        reward()
        states.append(batch.state.T.copy())
        human.append(batch.human_input.T.copy())
        machine.append(batch.machine_input.T.copy())
        cost, violations = cost - batch.reward, violations + batch.cost
    return Paths(np.array(states), np.array(human), np.array(machine), cost, violations == 0)
