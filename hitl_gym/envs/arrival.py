"""Episodes that end in success."""

from dataclasses import dataclass

from hitl_gym.envs.scenario import Component, reward_for
from hitl_gym.geometry.box import Box, as_box
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, in_order, kernel, stage


@dataclass(frozen=True)
class UntilArrival:
    """The same `reward`, but a safe step that ends in `target` terminates the episode."""

    reward: Component
    target: Box

    def for_plant(self, plant: Plant) -> "UntilArrival":
        return UntilArrival(
            reward_for(self.reward, plant), as_box(self.target, "target", plant.states)
        )

    def __call__(self, batch: Batch) -> Stage:
        target = as_box(self.target, "target", batch.plant.states)
        bounds = (target.low.copy(), target.high.copy())
        return in_order(
            self.reward(batch), stage(_arrive, bounds, batch.state, batch.cost, batch.terminated)
        )


@kernel
def _arrive(bounds: tuple[Array, Array], state: Array, cost: Array, terminated: Array) -> None:
    low, high = bounds
    for i in range(len(cost)):
        arrived = cost[i] == 0.0
        for r in range(len(state)):
            arrived &= (low[r] <= state[r, i]) & (state[r, i] <= high[r])
        terminated[i] |= arrived
