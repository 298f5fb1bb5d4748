"""`hitl/LaneKeeping-v0`.

Where the values come from:

- The car, its speed and the safe set are the lane-keeping benchmark of Ames, Xu, Grizzle and
  Tabuada, "Control Barrier Function Based Quadratic Programs for Safety Critical Systems",
  arXiv:1609.06408. The figures are from public implementations of it. The bounds on side speed,
  heading and yaw rate are from one that computes invariant sets.
- The driver's limit of 0.012 rad is a steady turn at that benchmark's 0.3 g.
- The preview of 0.9 s is the far point of Salvucci and Gray's model, as the abstract of "The
  two-point visual control model of steering - new empirical evidence" (2011) gives it.
- The reaction time of 0.12 s and the neuromuscular lag of 0.11 s are from Table 1 of "Parallel
  Distributed Compensation/H∞ Control of Lane-keeping System Based on the Takagi-Sugeno Fuzzy
  Model", doi:10.1186/s10033-020-00477-9.
- A distraction lasts 2 s, as in `hitl/CarFollowing-v0`.
- The rest is our choice: the machine's limit, the starts, the rate of distractions, steering noise
  of 0.001 rad, and bends of radius 800 m or more, from two sines with periods near 30 and 12 s.
"""

import numpy as np

from hitl_gym.envs.rewards import QuadraticReward, effort_weights
from hitl_gym.envs.scenario import Scenario, Starts, human_shown
from hitl_gym.geometry.box import Box
from hitl_gym.humans.base import Human
from hitl_gym.humans.disturbances import Waves
from hitl_gym.humans.feedback import FeedbackHuman
from hitl_gym.humans.modifiers import Delayed, Distracted, Lagged
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.support.checks import as_positive

SPEED = 27.7  # m/s
MASS, INERTIA = 1650.0, 2315.3  # kg, kg·m²
FRONT, REAR = 1.11, 1.59  # m from the centre of mass to each axle
FRONT_GRIP, REAR_GRIP = 133_000.0, 98_800.0  # cornering stiffness of each axle, N/rad
STEERING = 0.012  # rad at the front wheels: a steady turn of 0.3 g
CURVATURE = 1 / 800  # 1/m
PREVIEW, REACTION, NEUROMUSCULAR_LAG = 0.9, 0.12, 0.11  # s
SAFE_SET = Box([-0.9, -1.2, -0.05, -0.3], [0.9, 1.2, 0.05, 0.3])


def bicycle_plant() -> LinearPlant:
    """The linear single-track model, measured from the centre of a lane that curves."""
    imbalance = (REAR * REAR_GRIP - FRONT * FRONT_GRIP) / SPEED
    side_damping = (FRONT_GRIP + REAR_GRIP) / SPEED
    yaw_damping = (FRONT**2 * FRONT_GRIP + REAR**2 * REAR_GRIP) / SPEED
    return LinearPlant.from_continuous(
        A=[
            [0.0, 1.0, SPEED, 0.0],
            [0.0, -side_damping / MASS, 0.0, imbalance / MASS - SPEED],
            [0.0, 0.0, 0.0, 1.0],
            [0.0, imbalance / INERTIA, 0.0, -yaw_damping / INERTIA],
        ],
        B_human=[0.0, FRONT_GRIP / MASS, 0.0, FRONT * FRONT_GRIP / INERTIA],
        B_disturbance=[0.0, 0.0, -SPEED, 0.0],
        dt=0.1,
        states=["offset", "side_speed", "heading", "yaw_rate"],
        inputs=["steering"],
        disturbances=["curvature"],
        human_limits=(-STEERING, STEERING),
        machine_limits=(-2 * STEERING, 2 * STEERING),
        disturbance_limits=(-CURVATURE, CURVATURE),
    )


def preview_driver(plant: LinearPlant) -> Human:
    """Steers along the arc that meets the lane's centre `PREVIEW` seconds ahead, and does so late.

    That point is L metres off, and the arc's curvature is the road's less 2(offset + L·heading)/L².
    """
    # The state and the steering that hold the lane's centre in a bend of unit curvature.
    balance = np.hstack([(plant.A - np.eye(4))[:, 1:], plant.B_human])
    *turning, steering = np.linalg.solve(balance, -plant.B_disturbance[:, 0])
    distance = SPEED * PREVIEW
    gain = steering * 2 / distance**2 * np.array([1.0, 0.0, distance, 0.0])
    aiming = FeedbackHuman(
        gain, noise=0.001, correlation_time=1.0, preview_gain=steering + gain[1:] @ turning
    )
    return Lagged(Delayed(aiming, REACTION), NEUROMUSCULAR_LAG)


def scenario(
    human: Human | None = None, distraction_rate: float = 0.05, sharing: str = "add"
) -> Scenario:
    """A driver and an assistant steer one car along a winding road at 100 km/h.

    Actions: steering added to the driver's, up to 0.024 rad. The driver's goes up to 0.012 rad.

    Observations: offset from the lane's centre (m), side speed (m/s), heading from the lane's (rad)
    and yaw rate (rad/s); the driver's last steering ×100; the road's last curvature (1/m) ×1,000.

    Reward: 1 on a safe step, less 0.5(offset/0.9)² and 0.5(u_m/u_max)², and −50 on a violation.

    Start: on a straight, within 0.2 m of the centre and 0.005 rad of its direction.

    End: truncated after 300 steps of 0.1 s. Terminated by a violation of |offset| ≤ 0.9 m,
    |side speed| ≤ 1.2 m/s, |heading| ≤ 0.05 rad or |yaw rate| ≤ 0.3 rad/s.

    Arguments: `human`, by default `preview_driver`, who holds the wheel still for 2 s at a time,
    `distraction_rate` times for each second of attention. With `sharing="residual"` the car is
    steered by wire: the action corrects the driver's coming steering, which is observed.
    """
    plant = bicycle_plant()
    rate = as_positive(distraction_rate, "distraction_rate", or_zero=True)
    if human is None:
        human = Distracted(preview_driver(plant), rate, 2.0) if rate else preview_driver(plant)
    return Scenario(
        "LaneKeeping",
        plant,
        human,
        SAFE_SET,
        Starts(np.zeros((1, 4)), np.array([0.2, 0.0, 0.005, 0.0])),
        QuadraticReward(
            bonus=1.0,
            state=[0.5 / SAFE_SET.high[0] ** 2, 0.0, 0.0, 0.0],
            machine=effort_weights(plant.action_limits, 0.5),
        ),
        observation={
            "state": 1.0,
            human_shown(sharing == "residual"): 100.0,
            "disturbance": 1000.0,
        },
        # Over a stretch whose curvature changes steadily, the mean arc is that a third of the way.
        disturbance=Waves(CURVATURE * np.array([0.7, 0.3]), [30.0, 12.0], preview=PREVIEW / 3),
        terminate_on_violation=True,
        violation_penalty=50.0,
        sharing=sharing,
    )
