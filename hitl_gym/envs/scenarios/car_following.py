"""`hitl/CarFollowing-v0`.

Where the values come from:

- The driver is a mixture of 8 Gaussians on the state and the last input. `scripts/refit_driver.py`
  fits it to the OpenACC logs, which `hitl_gym/data/car_driver.txt` credits. The starts are the
  logged trials' first rows, and the driver's limits are the logs' range, rounded outwards.
- The leader is a linear process with the logs' mean speed of 20.7 m/s, and their deviations of 4.4
  m/s and 0.43 m/s².
- The least gap of 2.5 m, the leader's hard braking of 4.5 m/s² and the machine's 9 m/s² are the
  `minGap`, `decel` and emergency deceleration of a passenger car in Eclipse SUMO's "Vehicle Type
  Parameter Defaults". The machine's 4.6 m/s² is SUMO's 2.6 m/s² plus the driver's full braking.
- A distraction lasts 2 s, the longest glance advised by NHTSA's "Visual-Manual Driver Distraction
  Guidelines for In-Vehicle Electronic Devices", 78 FR 24817, according to secondary reports.
- The rates of distractions and emergencies, an emergency's 3 s, and the state limits of 40 m/s and
  200 m are our choice.

The logs hold no emergency, so the driver never brakes harder than 2 m/s², although a real one
would. The model pools all drivers, and keeps its distance less well than any of them: the least
logged gap is 12.6 m. The two inputs add, and no limit of the tyres bounds their sum.
"""

from importlib.resources import files

import numpy as np

from hitl_gym.envs.rewards import QuadraticReward, effort_weights
from hitl_gym.envs.scenario import Scenario, as_starts
from hitl_gym.geometry.box import Box
from hitl_gym.humans.base import Human
from hitl_gym.humans.feedback import FeedbackHuman
from hitl_gym.humans.fitted.model import load_human
from hitl_gym.humans.modifiers import Distracted
from hitl_gym.plants.backup import Backup
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.support.checks import as_positive

DRIVER_FILE = str(files("hitl_gym") / "data" / "car_driver.json")
LEAST_GAP = 2.5  # m
HARD_BRAKING, FULL_BRAKING = -4.5, -9.0  # m/s²


def car_plant() -> LinearPlant:
    """A car behind another. The gap moves by the speeds alone, so neither car ever backs up."""
    stopped = Box([LEAST_GAP + 0.1, -np.inf, -np.inf], [np.inf, 0.01, np.inf])
    return LinearPlant(
        A=[[1.0, -0.1, 0.1], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
        B_human=[0.0, 0.1, 0.0],
        B_disturbance=[0.0, 0.0, 0.1],
        dt=0.1,
        states=["gap", "v", "v_lead"],
        inputs=["a"],
        disturbances=["a_lead"],
        human_limits=(-2.0, 3.0),
        machine_limits=(FULL_BRAKING, 4.6),
        disturbance_limits=(HARD_BRAKING, 3.0),
        state_limits=([-np.inf, 0.0, 0.0], [200.0, 40.0, 40.0]),
        backup=Backup(FULL_BRAKING, terminal_set=stopped, horizon=7.0),
    )


def leader() -> Human:
    """Wanders with the logged leaders' mean speed and their spreads of speed and acceleration."""
    return FeedbackHuman([0.0, 0.0, 0.05], [0.0, 0.0, 20.7], noise=0.48, correlation_time=5.4)


def scenario(
    human: Human | None = None, distraction_rate: float = 0.05, emergency_rate: float = 1 / 60
) -> Scenario:
    """A driver who was fitted on real ones follows a car that sometimes brakes hard.

    Actions: acceleration added to the driver's, from −9 to 4.6 m/s². The driver's is from −2 to 3.

    Observations: the gap (m), the speed and the leader's (m/s), each ×0.05; the driver's last
    acceleration; the leader's (m/s²).

    Reward: 1 on a safe step, less (u_m/9)², and −50 on a violation.

    Start: one of the 96 states that the logged trials began in.

    End: truncated after 300 steps of 0.1 s. Terminated by a gap below 2.5 m.

    Arguments: `human`, by default the fitted driver, who holds the pedal still for 2 s at a time,
    `distraction_rate` times for each second of attention. The leader brakes at 4.5 m/s² for 3 s,
    `emergency_rate` times for each second of ordinary driving.
    """
    plant, driver = car_plant(), load_human(DRIVER_FILE)
    lapses = as_positive(distraction_rate, "distraction_rate", or_zero=True)
    emergencies = as_positive(emergency_rate, "emergency_rate", or_zero=True)
    if human is None:
        human = Distracted(driver, lapses, 2.0) if lapses else driver
    return Scenario(
        "CarFollowing",
        plant,
        human,
        Box([LEAST_GAP, -np.inf, -np.inf], np.full(3, np.inf)),
        as_starts(np.asarray(driver.starts), plant.states),
        QuadraticReward(bonus=1.0, machine=effort_weights(plant.action_limits, 1.0)),
        observation={"state": 0.05, "human_input": 1.0, "disturbance": 1.0},
        disturbance=Distracted(leader(), emergencies, 3.0, meanwhile=HARD_BRAKING),
        terminate_on_violation=True,
        violation_penalty=50.0,
    )
