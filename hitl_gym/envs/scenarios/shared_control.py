"""`hitl/SharedControl-v0`."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.envs.rewards import QuadraticReward, ScriptedReward, UntilArrival, effort_weights
from hitl_gym.envs.scenario import (
    Scenario,
    Starts,
    as_starts,
    human_shown,
    with_context,
    with_pending,
)
from hitl_gym.geometry.box import Box, Limits
from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.humans.base import Human
from hitl_gym.humans.context import as_context
from hitl_gym.logs.trials import Logs
from hitl_gym.plants.base import Plant
from hitl_gym.plants.circle import centres, on_circle
from hitl_gym.plants.margin import Margin
from hitl_gym.support.checks import Array, as_positive


def scenario(
    plant: Plant | None = None,
    human: Human | None = None,
    safe_set: SafeSet | Limits = None,
    reward: QuadraticReward | UntilArrival | Callable[[Array, Array, Array], float] | None = None,
    start: Starts | Box | ArrayLike | None = None,
    disturbance: Human | None = None,
    human_first: bool = False,
    terminate_on_violation: bool = False,
    violation_penalty: float = 0.0,
    context: Logs | Mapping[str, Any] | None = None,
    sharing: str = "add",
    success: SafeSet | Limits | Callable[[Array], bool] = None,
    success_reward: float | None = None,
) -> Scenario:
    """Your own plant, human and safe set.

    Actions: the machine's inputs, scaled to their limits, or to ±1 where there are none. With
    `sharing="residual"` the human acts first and the action corrects their command: 0 passes it on,
    and ±1 reaches either of `human_limits`.

    Observations: the state, then the human's last input, or the coming one with `human_first`. If
    the plant has a delay, the human's and then the machine's pending commands follow, oldest first.
    Any context comes last.

    Reward: 1 on a safe step, less 0.1‖u_m/u_max‖². With `success` it is 0 on a safe step and −1 on
    another, less the same effort, so that lingering earns nothing.

    Start: one of the safe states that the human's logged trials began in. Without logs, each state
    starts at zero if that is strictly safe, or else at the middle of its bounds or twice a lone
    bound.

    End: truncated after 200 steps. Terminated by a safe step into `success`, and by a violation
    with `terminate_on_violation`.

    Arguments: `plant`, `human` and `safe_set` are required.

    - `reward` is a `QuadraticReward`, an `UntilArrival` or a function (x, u_human, u_machine),
      which runs as Python and may also name `context`. `violation_penalty` is taken off on a
      violation.
    - `success` is a set, or a function of the state that returns True or False, which is compiled.
      `success_reward` is added on that step. It is 10 with the default reward, and otherwise 0.
    - `start` is a state, several, or a `Box`.
    - `disturbance` is a `Human` that drives the plant's disturbances. By default they move as in
      the logs that the human was fitted to. One that was not logged rests as near 0 as it can, with
      a warning if the plant or the human came from logs; `ConstantHuman()` says that you mean that.
      An identified plant's residuals rest too, since they only bound its error.
    - `context` is what the person sees beside the state, by default replayed from their logs. Give
      other `Logs`, or for each name a function of time, a number, an array with a value for each
      step, or a `Human` whose input it is.
    """
    if not isinstance(plant, Plant) or human is None or safe_set is None:
        raise ValueError(
            "hitl/SharedControl-v0 needs plant= (a LinearPlant or another Plant), human= and "
            "safe_set=, such as hitl_gym.Box(low, high). Open a plant's file with "
            "load_plant"
        )
    plant, region = plant.under(sharing), on_circle(safe_set, plant)
    to_finish = reward is None and success is not None
    if reward is None:
        effort = effort_weights(plant.action_limits, 0.1)
        reward = QuadraticReward(bonus=0.0 if to_finish else 1.0, machine=effort)
    penalty = as_positive(violation_penalty, "violation_penalty", or_zero=True) + to_finish
    seen = ["state", human_shown(human_first or sharing == "residual")]
    context_seen = as_context(context, human)
    return Scenario(
        "SharedControl",
        plant,
        human,
        region,
        as_starts(_default_start(plant, human, region) if start is None else start, plant.states),
        reward if isinstance(reward, QuadraticReward | UntilArrival) else ScriptedReward(reward),
        observation=with_context(with_pending(dict.fromkeys(seen, 1.0), plant), context_seen),
        disturbance=_logged_disturbance(plant, human) if disturbance is None else disturbance,
        human_first=bool(human_first),
        terminate_on_violation=bool(terminate_on_violation),
        violation_penalty=penalty,
        sharing=sharing,
        success=success,
        success_reward=10.0 * to_finish if success_reward is None else success_reward,
        context=context_seen,
    )


def _logged_disturbance(plant: Plant, human: Human) -> Human | None:
    """What moved the plant's disturbances in the human's logs.

    A plant or a human that came from logs raises the expectation that they all move as they did.
    """
    logged = getattr(human, "disturbance", None)
    driven = [name for name in getattr(logged, "columns", ()) if name in plant.disturbances]
    limits, implied = plant.disturbance_limits, [f"residual_{state}" for state in plant.states]
    resting = [
        name
        for name, low, high in zip(plant.disturbances, limits.low, limits.high, strict=True)
        if name not in driven + implied and high - low >= 1e-8 * abs(low)
    ]
    if resting and (plant.state_range.bounded or getattr(human, "starts", None) is not None):
        warnings.warn(
            f"nothing moves the plant's {', '.join(resting)}, since the human has no logs of that. "
            "Fit the human to logs that hold it, or give disturbance=LoggedDisturbance.of(logs); "
            "disturbance=ConstantHuman() says that it is to rest",
            stacklevel=2,
        )
    return logged if driven else None


def _default_start(plant: Plant, human: Human, safe_set: SafeSet) -> Array:
    logged = getattr(human, "starts", None)
    if logged is not None and logged.shape[1] == plant.n_states:
        logged = plant.wrap(logged, centres(safe_set, plant))
        allowed = logged[safe_set.contains(logged) & plant.state_limits.contains(logged)]
        if len(allowed):
            return allowed
    box = safe_set.bounding_box()
    # Zero where that is strictly inside; else the middle, or twice a lone bound, whatever the unit.
    near = np.where(box.low >= 0, box.low, box.high)
    beyond = np.where(near != 0, 2 * near, np.where(box.low == 0, 1.0, -1.0))
    two_sided = np.isfinite(box.low) & np.isfinite(box.high)
    middle = np.where(two_sided, box.low, 0.0) / 2 + np.where(two_sided, box.high, 0.0) / 2
    point = np.where((box.low < 0) & (box.high > 0), 0.0, np.where(two_sided, middle, beyond))
    point = plant.state_limits.clip(point)
    if not safe_set.convex:
        point = _clear_of_obstacles(point, plant, safe_set)
    if not safe_set.contains(point):
        raise ValueError("no default start lies in this safe set; give start=")
    return point


def _clear_of_obstacles(point: Array, plant: Plant, safe_set: SafeSet) -> Array:
    """`point` if it is strictly safe. Else a state far inside, as like it as that allows."""
    margin = Margin.of(safe_set)
    if margin.at(point[None])[0] > 0:
        return point
    tried = plant.state_limits.clip(safe_set.bounding_box().scatter(4096))
    safe = tried[margin.at(tried) > 0][:64]  # the nearest, where the set has no bounds
    if not len(safe):
        return point
    best = safe[margin.at(safe).argmax()]
    least = margin.at(best[None])[0] / 2
    for own in np.eye(len(point), dtype=bool):  # so that a speed, say, is 0 if it can be
        moved = np.where(own, point, best)
        best = moved if margin.at(moved[None])[0] >= least else best
    return best
