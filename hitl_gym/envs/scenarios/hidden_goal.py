"""`hitl/HiddenGoal-v0`. All of its values are our own choice."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.envs.rewards import GoalReward
from hitl_gym.envs.scenario import Scenario, Starts
from hitl_gym.geometry.box import Box
from hitl_gym.humans.base import Human
from hitl_gym.humans.goal import GoalHuman, ensure_goal, team_optimum
from hitl_gym.plants.feedback import GoalFeedback
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.support.checks import as_array

DT = 0.05
SAFE_SET = Box([-1.25, -1.25, -2.0, -2.0], [1.25, 1.25, 2.0, 2.0])
_ANGLES = np.arange(5) * 2 * np.pi / 5
GOALS = np.column_stack([np.sin(_ANGLES), np.cos(_ANGLES)])


def cursor_plant() -> LinearPlant:
    """A damped unit mass in the plane, v̇ = −v + u_h + u_m."""
    return LinearPlant.from_continuous(
        np.kron([[0.0, 1.0], [0.0, -1.0]], np.eye(2)),
        np.kron([[0.0], [1.0]], np.eye(2)),
        dt=DT,
        states=["x", "y", "vx", "vy"],
        inputs=["ux", "uy"],
        human_limits=(-2.0, 2.0),
        machine_limits=(-4.0, 4.0),
    )


def scenario(
    human: Human | None = None,
    goals: ArrayLike | None = None,
    rationality: float = 200.0,
    reveal_goal: bool = False,
    sharing: str = "add",
) -> Scenario:
    """A point in the plane is brought to one of several goals, and only the human knows which.

    Actions: the machine's two forces, up to 4. The human's go up to 2, and come first.

    Observations: x, y, vx, vy; the human's coming input; the belief in each goal, by Bayes' rule
    from the inputs so far. `info` has that `belief`, and `goal`, which is 1 at the true one.

    Reward: −dt·(‖p − goal‖² + 0.1‖v‖² + 0.5‖u_h‖² + 0.5‖u_m‖²), with dt = 0.05 s.

    Start: at rest, within 0.2 of the origin along each axis.

    End: truncated after 100 steps. Leaving |x|, |y| ≤ 1.25 or |vx|, |vy| ≤ 2 is a violation, which
    does not end the episode.

    Arguments: `human`, by default the noisily rational `GoalHuman` that the belief assumes, with
    this `rationality`; `goals` (k, 2), by default five on the unit circle; `reveal_goal` puts the
    true goal in the observation in place of the belief. With `sharing="residual"` the action
    corrects the human's forces, within the human's limits.
    """
    plant = cursor_plant()
    places = as_array(GOALS if goals is None else goals, "goals", (None, 2))
    at_rest = np.pad(places, ((0, 0), (0, 2)))
    reward = GoalReward(at_rest, DT * np.array([1.0, 1.0, 0.1, 0.1]), DT * 0.5, DT * 0.5)
    model = GoalHuman.noisily_rational(reward.game(plant), at_rest, rationality)
    together = np.add(*np.split(team_optimum(reward.game(plant)).K, 2))
    return Scenario(
        "HiddenGoal",
        plant,
        model if human is None else human,
        SAFE_SET,
        Starts(np.zeros((1, 4)), np.array([0.2, 0.2, 0.0, 0.0])),
        reward,
        observation={"state": 1.0, "human_choice": 1.0, "goal" if reveal_goal else "belief": 1.0},
        observers=(partial(ensure_goal, model.prior), model.belief()),
        info=("goal", "belief"),
        human_first=True,
        sharing=sharing,
        policies=tuple(GoalFeedback(plant, together, goal) for goal in at_rest),
    )
