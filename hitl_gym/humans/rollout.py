"""Copies of a plant that a human drives outside any environment."""

from collections.abc import Callable

from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.humans.base import Human, bind_inputs
from hitl_gym.humans.context import Context
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.command import Command, bind_command
from hitl_gym.plants.step import bind_motion
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import in_order


class Rollout:
    """`size` copies, moved by the simulation's own stages. Write their start into `batch`.

    With `scouts` (size,), as a `Batch` has them, write each step's normal draws too. `actuators`
    stand between the commands and the plant.
    """

    def __init__(
        self,
        plant: Plant,
        size: int,
        human: Human,
        disturbance: Human | None = None,
        safe_set: SafeSet | None = None,
        context: Context | None = None,
        scouts: Array | None = None,
        actuators: Callable[[Batch, Command], Command] | None = None,
    ) -> None:
        self.batch = Batch(plant, size)
        if scouts is not None:
            self.batch.scouts = scouts
        follow = context.bind_to(self.batch) if context else []
        self.bound_humans = bind_inputs(self.batch, human, disturbance)
        self.choose = in_order(*(bound.stage for bound in self.bound_humans))
        command = actuators and actuators(self.batch, bind_command(self.batch))
        motion = bind_motion(self.batch, safe_set or plant.state_limits, False, command)
        self.move = in_order(motion, *follow)

    def step(self, machine: Array, disturbance: Array | None = None) -> None:
        """Each is one input, or a row for each copy. The human has yet to feel `machine`."""
        if disturbance is not None:
            self.batch.disturbance_choice.T[:] = disturbance
        self.choose()
        self.batch.machine_input.T[:] = machine
        self.move()
