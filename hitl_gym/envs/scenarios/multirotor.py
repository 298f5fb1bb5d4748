"""`hitl/Multirotor-v0`.

    ẍ = (g + thrust) sin θ,  z̈ = (g + thrust) cos θ − g,  θ̈ = 20(6.5(tilt_command − θ) − θ̇)

The origin is 0.3 m above the pad. The limits of 1.5 m/s down, 3 m/s up, 45° of tilt, 12° near the
ground and 220°/s, and the gain of 6.5, are defaults of the PX4 autopilot: `MPC_Z_VEL_MAX_DN`,
`MPC_Z_VEL_MAX_UP`, `MPC_TILTMAX_AIR`, `MPC_TILTMAX_LND`, `MC_ROLLRATE_MAX` and `MC_ROLL_P`. Some
versions have 4 for the last. Everything else is our choice, including the pilot.
"""

import math

import numpy as np

from hitl_gym.envs.rewards import UntilArrival
from hitl_gym.envs.scenario import Scenario, as_starts
from hitl_gym.game.game import Game
from hitl_gym.game.reward import GameReward
from hitl_gym.geometry.box import Box
from hitl_gym.humans.base import Human
from hitl_gym.humans.feedback import FeedbackHuman
from hitl_gym.humans.modifiers import Delayed, Distracted
from hitl_gym.plants.feedback import GoalFeedback
from hitl_gym.plants.multirotor import GRAVITY, multirotor_plant
from hitl_gym.support.checks import as_positive

_TILT, _TILT_RATE, _LANDING_TILT = map(math.radians, (45, 220, 12))
SAFE_SET = Box(
    [-3.0, -0.3, -_TILT, -3.0, -1.5, -_TILT_RATE], [3.0, 6.0, _TILT, 3.0, 3.0, _TILT_RATE]
)
LANDED = Box(
    [-0.5, -np.inf, -_LANDING_TILT, -0.5, -0.5, -np.inf],
    [0.5, 0.05, _LANDING_TILT, 0.5, 0.5, np.inf],
)
STARTS = Box([-2.0, 2.0, -0.1, -0.5, -0.3, -0.1], [2.0, 4.0, 0.1, 0.5, 0.3, 0.1])
# The throttle and the stick, on position and speed.
_GAIN = np.array([[0, 0.6, 0, 0, 1.6, 0], [0.8 / GRAVITY, 0, 0, 1.5 / GRAVITY, 0, 0]])


def pilot() -> Human:
    """Flies to the pad on position and speed, with an unsteady hand, a fifth of a second late."""
    return Delayed(FeedbackHuman(_GAIN, noise=[0.2, 0.02], correlation_time=0.5), 0.2)


def scenario(
    human: Human | None = None, distraction_rate: float = 0.05, sharing: str = "add"
) -> Scenario:
    """A pilot and an autopilot land a planar multirotor. The motors are cut at the origin.

    Actions: thrust and tilt commands added to the pilot's, up to g/2 and 30°. The pilot's go up to
    half of that, and come first.

    Observations: x, z (m), tilt (rad), their three rates, and the pilot's coming commands.

    Reward: minus the cost of `env.unwrapped.game` over the step, and −200 on a violation.

    Start: 2 to 4 m up and within 2 m to the side, slow and nearly level.

    End: truncated after 300 steps of 0.05 s. Terminated by a landing: |x| ≤ 0.5 m and z ≤ 0.05 m,
    at up to 0.5 m/s along each axis and 12° of tilt. Terminated by a violation of |x| ≤ 3 m,
    −0.3 ≤ z ≤ 6 m (the ground and a ceiling), |vx| ≤ 3 m/s, −1.5 ≤ vz ≤ 3 m/s, 45° or 220°/s.

    Arguments: `human`, by default `pilot`, who holds the sticks still for 2 s at a time,
    `distraction_rate` times for each second of attention. With `sharing="residual"` the action
    corrects the pilot's commands, within the pilot's limits.
    """
    plant = multirotor_plant()
    rate = as_positive(distraction_rate, "distraction_rate", or_zero=True)
    if human is None:
        human = Distracted(pilot(), rate, 2.0) if rate else pilot()
    game = Game(plant, SAFE_SET, [2.0, 0.5, 0.5, 0.5, 0.5, 0.1], [0.4, 20.0], [0.2, 10.0])
    return Scenario(
        "Multirotor",
        plant,
        human,
        SAFE_SET,
        as_starts(STARTS, plant.states),
        UntilArrival(GameReward(game), LANDED),
        observation={"state": 1.0, "human_choice": 1.0},
        human_first=True,
        terminate_on_violation=True,
        violation_penalty=200.0,
        game=game,
        policies=(GoalFeedback(plant, _GAIN, np.zeros(6)),),
        sharing=sharing,
    )
