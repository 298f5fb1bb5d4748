"""The reward of a task whose goal is the human's secret."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from hitl_gym.envs.rewards import QuadraticReward, for_each_row, settled
from hitl_gym.game.game import Game
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array, as_array
from hitl_gym.support.kernels import Stage, in_order, kernel, stage


@dataclass(frozen=True)
class GoalReward:
    """r = −‖x − g‖²_Q − ‖u_h‖²_H − ‖u_m‖²_M, for the one of `goals` that the batch's "goal" marks.

    x is the state after the step. `state`, `human` and `machine` are the diagonals of Q, H and M.
    """

    goals: ArrayLike
    state: ArrayLike
    human: ArrayLike
    machine: ArrayLike

    def for_plant(self, plant: Plant) -> "GoalReward":
        states, inputs = plant.states, {"human": plant.inputs, "machine": plant.machine_inputs}
        return settled(self, goals=states, state=states, **inputs)

    def game(self, plant: Plant) -> Game:
        """The same cost as a game, in which states are measured from the goal."""
        reward = self.for_plant(plant)
        return Game(plant, None, reward.state, reward.human, reward.machine)

    def __call__(self, batch: Batch) -> Stage:
        n, marked = batch.plant.n_states, batch.named.get("goal", ())
        goals = as_array(self.goals, "goals", (None, n))
        if len(marked) != len(goals):
            raise ValueError(
                f"the task has {len(goals)} goals, but the human has {len(marked)}; "
                "use a GoalHuman with the task's goals"
            )
        weights = for_each_row(self.state, "state", batch.state)
        return in_order(
            QuadraticReward(human=self.human, machine=self.machine)(batch),
            stage(_subtract_distance, goals, marked, weights, batch.state, batch.reward),
        )


@kernel
def _subtract_distance(
    goals: Array, marked: Array, weights: Array, state: Array, reward: Array
) -> None:
    for k in range(len(goals)):
        for r in range(len(state)):
            weight, centre = weights[r], goals[k, r]
            for i in range(len(reward)):
                reward[i] -= marked[k, i] * weight * (state[r, i] - centre) ** 2
