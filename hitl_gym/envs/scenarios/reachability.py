"""`hitl/Reachability-v0`."""

from importlib.resources import files

from hitl_gym.envs.rewards import QuadraticReward, effort_weights
from hitl_gym.envs.scenario import Scenario, as_starts
from hitl_gym.geometry.box import Limits
from hitl_gym.geometry.safe_set import SafeSet, as_safe_set
from hitl_gym.humans.base import Human
from hitl_gym.plants.examples import reachability_plant


def scenario(
    human: Human | None = None,
    safe_set: SafeSet | Limits = ([-1.0, -5.0], [1.0, 5.0]),
    machine_limits: Limits = None,
) -> Scenario:
    """The reachability paper's linear plant, where the best place is at the edge of the safe set.

    Actions: the machine's two inputs, up to (0.5, 1.7). It acts before it sees the human's.

    Observations: x₁, x₂, the human's last two inputs, and the time in tens of seconds.

    Reward: x₁ on a safe step, less 0.05‖u_m/u_max‖².

    Start: the origin.

    End: truncated after 100 steps. A violation does not end the episode.

    Arguments: `human`, by default a mixture fitted on the paper's generator; `safe_set`, by
    default |x₁| ≤ 1 and |x₂| ≤ 5; `machine_limits`.
    """
    plant = reachability_plant()
    if machine_limits is not None:
        plant = plant.replace(machine_limits=machine_limits)
    if human is None:
        from hitl_gym.humans.fitted.model import load_human

        human = load_human(str(files("hitl_gym") / "data" / "reachability_human.json"))
    return Scenario(
        "Reachability",
        plant,
        human,
        as_safe_set(safe_set, plant.states),
        as_starts([0.0, 0.0], plant.states),
        QuadraticReward(slope=[1.0, 0.0], machine=effort_weights(plant.action_limits, 0.05)),
        observation={"state": 1.0, "human_input": 1.0, "time": 0.1},
    )
