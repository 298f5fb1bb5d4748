"""A linear plant from logs, for users who have no matrices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from hitl_gym.geometry.box import Box, Limits
from hitl_gym.logs.diagnostics.check import check_explained
from hitl_gym.logs.gaps import Reading
from hitl_gym.logs.identification.bounds import beyond_the_groups, combined, gain_error, simplified
from hitl_gym.logs.identification.estimation import (
    USUAL_DELAY,
    Findings,
    check_revealed,
    first_guess,
    longest_delay,
    refine,
)
from hitl_gym.logs.identification.held_states import fit_to_fresh_values
from hitl_gym.logs.identification.least_squares import least_squares
from hitl_gym.logs.options import Options
from hitl_gym.logs.read import Source, best_explained, readings
from hitl_gym.logs.steps import Estimate, Steps, stretches
from hitl_gym.logs.trials import Logs
from hitl_gym.plants.base import Names
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.support.checks import Array

_CONSTANT = "constant_term"
_JUST_OVER_1 = 1 + 1e-9  # since limits must have a width
_FURTHER = 3.0  # times its logged range: the least over which the bounds hold for a state
_MANY_GAPS, _MOST_ROUNDS = 0.2, 60
_STRETCHES = 10
_HORIZON = 10  # steps


def identify_plant(
    source: Source, states: Sequence[str], inputs: Sequence[str], dt: float, **arguments: Any
) -> LinearPlant:
    """Fit x⁺ = Ax + B_human u_h + B_machine u_m + B_disturbance d, and its `delay`, to logs.

    The fit is by instrumental variables, so sensor noise and a person's feedback do not bias it. A
    gain or a delay that the logs do not reveal is refused. Logs around an operating point need a
    constant too, which becomes the gain of a disturbance `constant_term` that is always 1.

    A disturbance `residual_<state>` bounds what the matrices leave unexplained and how far they may
    be off within the inputs' limits, so that worst-case sets and filters allow for both.

    Further arguments are the names `machine_inputs` and `disturbances`, the plant's limits, its
    `delay` if that is known, and `read_logs`'s options. Without `machine_inputs` the machine acts
    through the human's channels. Where it is given no limit, a disturbance keeps to its range in
    the logs, widened for trials that they do not hold.
    """
    return cast(LinearPlant, identify_logs(source, states, inputs, dt, **arguments).plant)


def identify_logs(
    source: Source,
    states: Sequence[str],
    inputs: Sequence[str],
    dt: float,
    *,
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
    )
    if delay is not None:
        delay = blank.replace(delay=delay).delay  # checked
    own_channels = bool(machine_inputs)
    guesses = [_guessed(each, own_channels, delay) for each in readings(source, blank, checked)]
    steps, guess, reading, settled = guesses[best_explained([each.reading for each in guesses])]
    logs, findings = reading.logs, fit_to_fresh_values(steps, guess, search=delay is None)
    findings = findings or refine(steps, guess, search=not settled)
    if checked.check:
        if findings.estimate.delay != guess.delay and not findings.rivals:
            guess = least_squares(steps, findings.estimate.delay)
            logs = _logs_of(steps, guess.delay, *_uncentred(guess, steps))
        check_explained(logs, fitted=True)
    check_revealed(steps, findings)
    return _bounded(steps, findings)


class _Guess(NamedTuple):
    steps: Steps
    estimate: Estimate
    reading: Reading  # whose logs have the estimate's plant
    settled: bool  # whether the delay is


def _guessed(reading: Reading, own_channels: bool, delay: int | None) -> _Guess:
    """The least-squares plant of one reading of the logs.

    Where inputs were held across many gaps, the plant and the states in the gaps depend on each
    other, and are found in turn. Those states bear out any delay, so each is tried on its own.
    """
    steps = Steps(reading.logs, own_channels)
    if not reading.held or reading.gaps is None or reading.gaps.mean() < _MANY_GAPS:
        estimate, settled = first_guess(steps, delay)
        logs = _logs_of(steps, estimate.delay, *_uncentred(estimate, steps))
        return _Guess(steps, estimate, reading._replace(logs=logs), settled)
    if delay is None:
        guesses, best = [], 0
        for lag in range(longest_delay(steps) + 1):
            if lag > max(USUAL_DELAY, best + 1):
                break
            guesses.append(_guessed(reading, own_channels, lag))
            best += (lag - best) * best_explained([guesses[k].reading for k in (best, lag)], 1.0)
        return guesses[best]
    before = np.full(steps.n, np.inf)
    for _ in range(_MOST_ROUNDS):
        estimate = least_squares(steps, delay)
        logs = _logs_of(steps, delay, *_uncentred(estimate, steps))
        if not (estimate.spreads < 0.99 * before).any() or not estimate.spreads.any():
            break
        before, states = estimate.spreads, reading._replace(logs=logs).bridged().states
        steps = Steps(replace(reading.logs, states=states), own_channels)
    return _Guess(steps, estimate, reading._replace(logs=logs), True)


def _uncentred(estimate: Estimate, steps: Steps) -> tuple[Array, Array]:
    gains = estimate.gains[:, 1:]
    return gains, estimate.gains[:, 0] - gains @ steps.centre


def _logs_of(steps: Steps, delay: int, gains: Array, constants: Array, **changes: Any) -> Logs:
    """The logs with the plant x⁺ = gains · columns + constants."""
    blank = cast(LinearPlant, steps.logs.plant)
    A, human, machine, disturbance = np.hsplit(
        gains, [steps.n, steps.n + blank.n_human, steps.commands.stop]
    )
    changes |= {"A": A, "B_human": human, "B_disturbance": disturbance, "delay": delay}
    if constants.any():
        limits = changes.get("disturbance_limits", blank.disturbance_limits)
        changes |= {
            "B_disturbance": np.column_stack([disturbance, constants]),
            "disturbances": [*blank.disturbances, _CONSTANT],
            "disturbance_limits": (np.append(limits.low, 1), np.append(limits.high, _JUST_OVER_1)),
        }
    plant = blank.replace(B_machine=machine if steps.own_channels else None, **changes)
    return _with_plant(steps.logs, plant)


def _with_plant(logs: Logs, plant: LinearPlant) -> Logs:
    """The logs of a plant whose further disturbances were not logged."""
    disturbances = np.zeros((len(logs), plant.n_disturbances), order="F")
    disturbances[:, : logs.plant.n_disturbances] = logs.disturbances
    return replace(logs, plant=plant, disturbances=disturbances)


def _bounded(steps: Steps, findings: Findings) -> Logs:
    """The logs with the plant that was found, its ranges, and the bounds of its residuals."""
    logs, estimate = steps.logs, findings.estimate
    states = Box(logs.states.min(axis=0), logs.states.max(axis=0))
    others = logs.plant.disturbance_limits
    if not others.bounded:
        low, high = logs.group_ranges(np.arange(len(logs)), lambda rows: logs.disturbances[rows])
        given = np.array([others.low, others.high])
        logged = [-beyond_the_groups(-low), beyond_the_groups(high)]
        others = Box(*np.where(np.isfinite(given), given, logged))
    gains, constants = simplified(estimate, steps.centre)
    if constants.any():
        constants = np.where(constants, steps.offsets(gains, estimate.delay), 0.0)
    logs = _logs_of(
        steps, estimate.delay, gains, constants, state_range=states, disturbance_limits=others
    )
    if not estimate.spreads.any():
        return logs
    region = _region(steps, gains, others)
    unexplained = _unexplained(logs)
    error = gain_error(estimate, steps.centre, gains, constants, region)
    bound = np.maximum(unexplained, combined(_share_of_motion(logs) * unexplained, error))
    bound += findings.smear @ (2 * region.half_widths[steps.commands])
    bound[estimate.spreads == 0] = 0.0
    return _with_plant(logs, cast(LinearPlant, logs.plant).with_residual(-bound, bound))


def _unexplained(logs: Logs) -> Array:
    """A bound on the size of each state's residual, in these trials and in others like them."""
    rows = logs.recorded_steps()
    low, high = logs.group_ranges(rows, logs.residuals)
    if len(low) == 1:  # a lone trial's stretches stand in for groups
        parts = np.array_split(rows, min(_STRETCHES, len(rows)))
        low, high = np.hstack([logs.group_ranges(part, logs.residuals) for part in parts])
    return beyond_the_groups(np.maximum(-low, high))


def _share_of_motion(logs: Logs) -> Array:
    """How much of each residual's spread may be no sensor noise, which the next step takes back."""
    residuals = logs.residuals(stretches(logs.recorded_steps(), 16_384, 256))
    together = np.vecdot(residuals[1:].T, residuals[:-1].T) / (
        np.square(residuals).sum(axis=0) + 1e-300
    )
    return np.sqrt(np.clip(1 + 2 * together, 0, 1) + 5 / np.sqrt(len(residuals))).clip(max=1)


def _region(steps: Steps, gains: Array, disturbances: Box) -> Box:
    """The values of the columns at which the residuals' bounds have to hold.

    Inputs span their limits. Commands that are k times as large as in the logs take the states k
    times as far, if they can get there within `_HORIZON` steps.
    """
    plant, part = steps.logs.plant, steps.commands
    logged = Box(*np.array([(column.min(), column.max()) for column in steps.columns]).T)
    sides = np.array([[-1.0], [1.0]])
    ends = logged.center + _FURTHER * sides * logged.half_widths
    # A filter needs the human's limits, and lets a machine that has none span its actions.
    actions = plant.action_limits if plant.human_limits.bounded else plant.machine_limits
    human, machine, others = (
        np.array([box.low, box.high]) for box in (plant.human_limits, actions, disturbances)
    )
    limits = np.hstack([*([human, machine] if steps.own_channels else [human + machine]), others])
    ends[:, steps.n :] = np.where(np.isfinite(limits), limits, ends[:, steps.n :])
    strength = np.abs(ends - logged.center).max(axis=0)[part]
    push, reach = gains[:, part] * strength, np.zeros(steps.n)
    for _ in range(_HORIZON):
        push, reach = gains[:, : steps.n] @ push, reach + np.abs(push).sum(axis=1)
    scaled = logged.half_widths[: steps.n] * (strength / logged.half_widths[part]).max()
    far = np.maximum(np.minimum(scaled, reach), _FURTHER * logged.half_widths[: steps.n])
    ends[:, : steps.n] = plant.state_limits.clip(logged.center[: steps.n] + sides * far)
    return Box(np.minimum(ends[0], logged.low), np.maximum(ends[1], logged.high))
