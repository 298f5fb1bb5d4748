"""`hitl/Lander-v0`, by the protocol of Yoneda et al., "To the Noise and Back"."""

from typing import Any

from hitl_gym.envs.scenario import Scenario
from hitl_gym.envs.simulators.lunar_lander import CRASHED, LANDED, MovedPadLander
from hitl_gym.envs.simulators.scenario import simulator_scenario
from hitl_gym.humans.base import Human
from hitl_gym.humans.lander_pilot import LanderPilot

STATES = ("x", "y", "vx", "vy", "angle", "spin", "leg_1", "leg_2", "pad")


def scenario(human: Human | None = None) -> Scenario:
    """A lunar lander is flown to a pad that only its pilot sees. It needs the extra `lander`.

    Actions: corrections of the pilot's two commands, each of which is in [-1, 1]. The main engine
    fires above 0, and the side engines beyond ±0.5. The action 0 passes a command on.

    Observations: the eight of Gymnasium's LunarLander, and the pilot's coming commands. The pad's x
    is the ninth entry of `info["state"]`.

    Reward: Gymnasium's, with distances taken to the pad. The last step gives 100 for a landing,
    −100 for a crash and 0 for coming to rest elsewhere.

    Start: at the top, in the middle, with a random push. The pad is at one of nine places, and the
    rest of the ground is random.

    End: truncated after 1,000 steps of 0.02 s. Terminated at rest, which between the flags is a
    landing (`info["success"]`), or by a crash (`info["cost"]`): the hull touches the ground, or the
    lander leaves the screen sideways. An episode that ends with neither counts as floating.

    Arguments: `human`, by default `LanderPilot()`.
    """
    return simulator_scenario(
        MovedPadLander,
        LanderPilot() if human is None else human,
        violation=_crashed,
        success=_landed,
        hidden=["pad"],
        states=STATES,
        inputs=["main", "side"],
        name="Lander",
    )


def _crashed(observation: Any, reward: float, terminated: bool, info: Any) -> bool:
    return terminated and reward == CRASHED


def _landed(observation: Any, reward: float, terminated: bool, info: Any) -> bool:
    return terminated and reward == LANDED
