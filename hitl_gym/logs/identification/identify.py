"""A plant from logs, for users who have no equations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hitl_gym.geometry.box import Box, Limits
from hitl_gym.logs.identification import linear as linear_fit
from hitl_gym.logs.identification import nonlinear as nonlinear_fit
from hitl_gym.logs.identification.bounds import logged_ranges
from hitl_gym.logs.identification.estimation import check_revealed
from hitl_gym.logs.identification.held_out import HeldOut
from hitl_gym.logs.identification.structure import check_useful
from hitl_gym.logs.options import Options
from hitl_gym.logs.read import Source, readings
from hitl_gym.logs.steps import Steps
from hitl_gym.logs.trials import Logs
from hitl_gym.plants.arguments import COMMON, changed
from hitl_gym.plants.base import RESIDUAL, Names, Plant
from hitl_gym.plants.identified import IdentifiedPlant
from hitl_gym.plants.linear import LinearPlant


def identify_plant(
    source: Source,
    states: Names = None,
    inputs: Names = None,
    dt: float | None = None,
    **arguments: Any,
) -> Plant:
    """Fit a plant and its `delay` to logs. `print(plant)` shows its equations.

    It is a `LinearPlant` unless nonlinear equations predict held-out trials clearly better, over 1
    to 20 steps. `plant.fit` has that error. Sensor noise and a person's feedback bias neither fit.
    A gain or a delay that the logs do not reveal is refused, as is a plant that explains next to
    nothing. A disturbance `residual_<state>` stands for what the equations leave unexplained and
    how far they may be off, so that filters allow for both.

    Arguments:
        linear: True insists on a `LinearPlant`.
        angles: the states that are periodic, in radians.
        pose: x, y and the heading of a vehicle, which is then fitted in its own frame.
        machine_inputs: their names; by default the machine acts through the human's channels.
        disturbances: their names. One with no limits keeps to its range in the logs, widened for
            trials that they do not hold.
        delay: in steps, if it is known.

    The others are the plant's limits, and `read_logs`'s options. `Logs`, as `record` gives them,
    bring their own names, time step and `human_limits`.

    Give the limits here and not afterwards, since a linear plant's bounds are worked out for them.
    Without `pose`, one is used if the logs plainly have one. `hitl_gym.logs.identification`
    describes the fits and the bounds.

    These are refused, with what would help:

    - A plant that explains next to nothing, or nothing of where a vehicle goes. Add the missing
      heading, speed or rate as a state. With `check=False` this is a warning, as it is for a
      vehicle with `linear=True`.
    - A heading in degrees, or one that turns the other way. Convert it in `columns`, or swap x and
      y in `pose`.
    - An input that never varies, is a linear function of the states, or has no gain that is 4
      standard errors from 0. Leave it out, or add trials in which it varies on its own.
    - A state that is mostly noise. Add trials in which it moves further.
    - Two dead times that explain the logs about equally well. Give `delay`, or more abrupt inputs.
    - An input that was logged beside the state that it led to. Move its column up.
    """
    if isinstance(source, Logs):
        own = source.plant
        if inputs is None:
            inputs, arguments = own.inputs, {"human_limits": own.human_limits} | arguments
        states, dt = own.states if states is None else states, own.dt if dt is None else dt
    if states is None or inputs is None or dt is None:
        raise ValueError("give the names of the logs' states and inputs, and the time step dt")
    return identify_logs(source, states, inputs, dt, **arguments).plant


def identify_logs(
    source: Source,
    states: Sequence[str],
    inputs: Sequence[str],
    dt: float,
    *,
    linear: bool = False,
    angles: Names = None,
    pose: Names = None,
    machine_inputs: Names = None,
    disturbances: Names = None,
    human_limits: Limits = None,
    machine_limits: Limits = None,
    disturbance_limits: Limits = None,
    state_limits: Limits = None,
    delay: int | None = None,
    **options: Any,
) -> Logs:
    """The logs, with the plant that `identify_plant` fits to them."""
    checked = Options.of(options)
    n = np.size(states)
    blank = LinearPlant(
        np.eye(n),
        np.zeros((n, np.size(inputs))),
        np.zeros((n, np.size(machine_inputs))) if machine_inputs else None,
        dt,
        states,
        inputs,
        human_limits,
        machine_limits,
        machine_inputs=machine_inputs or None,
        B_disturbance=np.zeros((n, np.size(disturbances or []))),
        disturbances=disturbances,
        disturbance_limits=disturbance_limits,
        state_limits=state_limits,
        angles=angles,
        pose=pose,
        delay=0 if delay is None else delay,
    )
    delay = None if delay is None else blank.delay
    guess = linear_fit.best_guess(
        readings(source, blank.replace(delay=0), checked), bool(machine_inputs), delay
    )
    steps, held_out, found = guess.steps, HeldOut(guess.steps), None
    if not linear and (blank.pose or blank.angles or guess.estimate.spreads.any()):
        periodic, frame = ([*map(blank.states.index, each)] for each in (blank.angles, blank.pose))
        known = delay is not None
        found = nonlinear_fit.search(held_out, guess.estimate.delay, known, periodic, tuple(frame))
    if found is None:
        findings, fit = linear_fit.fitted(held_out, guess, search=delay is None)
        lag, rivals = findings.estimate.delay, findings.rivals
    else:
        lag, rivals, fit = found.delay, found.rivals, found.fit
    if checked.check:
        linear_fit.check_logs(guess, guess.estimate.delay if rivals else lag)
    useful = check_useful(steps, lag, fit, linear, refuse=checked.check)
    if found is not None:
        return steps.logs.with_plant(_nonlinear_plant(steps, found))
    if useful:  # or else it has been said that its gains mean little, and its bounds show it
        check_revealed(steps, findings)
        linear_fit.check_undriven(steps, findings, fit, search=delay is None, insisted=linear)
    return linear_fit.completed(steps, findings, fit, periodic=not linear)


def _nonlinear_plant(steps: Steps, found: nonlinear_fit.Candidate) -> Plant:
    blank, (equations, errors) = steps.logs.plant, nonlinear_fit.completed(steps, found)
    states, others = logged_ranges(steps.logs)
    ones = np.ones(steps.n)
    changes = {
        "disturbances": [*blank.disturbances, *(RESIDUAL + name for name in blank.states)],
        "disturbance_limits": Box(np.append(others.low, -ones), np.append(others.high, ones)),
        "state_range": states,
        "pose": [blank.states[k] for k in equations.pose],
        "delay": found.delay,
        "fit": found.fit,
        **errors,
    }
    return IdentifiedPlant(equations, steps.own_channels, **changed(blank, COMMON, changes))
