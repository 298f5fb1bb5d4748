"""A linear plant from logs: x⁺ = Ax + B_human u_h + B_machine u_m + B_disturbance d."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.logs.diagnostics.check import check_explained
from hitl_gym.logs.gaps import Reading
from hitl_gym.logs.identification.bounds import (
    beyond_the_groups,
    combined,
    gain_error,
    logged_ranges,
    simplified,
)
from hitl_gym.logs.identification.estimation import (
    USUAL_DELAY,
    Findings,
    first_guess,
    longest_delay,
    refine,
    steered,
)
from hitl_gym.logs.identification.gains import with_own_gains
from hitl_gym.logs.identification.held_out import HeldOut, relative_errors
from hitl_gym.logs.identification.held_states import fit_to_fresh_values
from hitl_gym.logs.identification.least_squares import least_squares
from hitl_gym.logs.identification.noise import Noise, slopes_of
from hitl_gym.logs.identification.residual_bounds import constant_bounds, sensor_bounds
from hitl_gym.logs.identification.structure import TRACKING
from hitl_gym.logs.identification.windows import Windows
from hitl_gym.logs.read import best_explained
from hitl_gym.logs.steps import Estimate, Steps, stretches
from hitl_gym.logs.trials import Logs
from hitl_gym.plants.equations import Equations, Factor
from hitl_gym.plants.fit import Fit
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.support.checks import Array

_CONSTANT = "constant_term"
_JUST_OVER_1 = 1 + 1e-9  # since limits must have a width
_FURTHER = 3.0  # times its logged range: the least over which the bounds hold for a state
_MANY_GAPS, _MOST_ROUNDS = 0.2, 60
_PLAINLY_WRONG = 10.0  # times the J of a model that is right
_STRETCHES = 10
_HORIZON = 10  # steps
_MOSTLY = 0.5  # of a residual's variance
_SHORTEST = 16  # steps in a row, in which noise can be told from motion
_MOST_SLOPES = 400_000  # steps × states²


class Guess(NamedTuple):
    steps: Steps
    estimate: Estimate
    reading: Reading  # whose logs have the estimate's plant
    settled: bool  # whether the delay is


def best_guess(readings: Iterable[Reading], own_channels: bool, delay: int | None) -> Guess:
    """The least-squares plant of the reading that it explains best."""
    guesses = [_guessed(each, own_channels, delay) for each in readings]
    return guesses[best_explained([each.reading for each in guesses])]


def fitted(held_out: HeldOut, guess: Guess, search: bool) -> tuple[Findings, Fit]:
    """The plant, and how well the same fit to the training steps does. With `search`, its delay.

    Where no such plant can have made the logs, as when a state is missing, instruments have no
    bias to remove and may go astray. Least squares then stands if it predicts far better.
    """
    findings = _unbiased(guess.steps, guess.estimate, search, guess.settled)
    fit = _held_out_fit(held_out, findings.estimate, unbiased=True)
    if findings.misfit > _PLAINLY_WRONG:
        plain = _held_out_fit(held_out, guess.estimate, unbiased=False)
        if relative_errors(plain, fit).mean() < np.log(0.5):
            return Findings(guess.estimate, [], 0 * findings.smear, findings.misfit), plain
    return findings, fit


def check_undriven(
    steps: Steps, findings: Findings, fit: Fit, search: bool, insisted: bool
) -> None:
    """Warn where something unlogged moves a steered state, and is no gust that the fit allows for.

    The person answers it, which biases the gains. If it recurs, a long delay is its period.
    Where a linear plant was `insisted` on, a nonlinear one looks the same.
    """
    if findings.misfit <= _PLAINLY_WRONG:
        return
    delay, driven = findings.estimate.delay, fit.driven & steered(steps, findings.estimate)
    if not driven.any():
        return
    names = " and ".join(repr(steps.names[k]) for k in np.flatnonzero(driven))
    cause = f"something that is not logged moves {names}, such as a target or a missing state"
    cause = "the plant is not linear, or " * insisted + cause
    if search and delay > USUAL_DELAY:
        raise ValueError(
            f"the logs do not reveal the dead time, which seems to be {delay} rows, since {cause}. "
            f"Add its column, or give delay= (--delay). {TRACKING}"
        )
    warnings.warn(f"{cause}, so the gains may be far off; add its column. {TRACKING}", stacklevel=4)


def _unbiased(steps: Steps, guess: Estimate, search: bool, settled: bool) -> Findings:
    return fit_to_fresh_values(steps, guess, search) or refine(steps, guess, not settled)


def _held_out_fit(held_out: HeldOut, estimate: Estimate, unbiased: bool) -> Fit:
    steps, delay = held_out.training, estimate.delay
    if estimate.spreads.any():  # an exact fit would come out the same
        try:
            estimate = least_squares(steps, delay)
        except ValueError:  # the steps are too few, or an input varies only in the others
            held_out = HeldOut(held_out.steps, nothing=True)
        else:
            estimate = _unbiased(steps, estimate, False, True).estimate if unbiased else estimate
    return held_out.fit_of(_as_equations(steps, *_uncentred(estimate, steps)), delay)


def check_logs(guess: Guess, delay: int) -> None:
    """Refuse wild values and shifted rows, which least squares shows whatever the true plant."""
    steps, logs = guess.steps, guess.reading.logs
    if delay != guess.estimate.delay:
        logs = _logs_of(steps, delay, *_uncentred(least_squares(steps, delay), steps))
    check_explained(logs, fitted=True)


def _guessed(reading: Reading, own_channels: bool, delay: int | None) -> Guess:
    """The least-squares plant of one reading of the logs.

    Where inputs were held across many gaps, the plant and the states in the gaps depend on each
    other, and are found in turn. Those states bear out any delay, so each is tried on its own.
    """
    steps = Steps(reading.logs, own_channels)
    if not reading.held or reading.gaps is None or reading.gaps.mean() < _MANY_GAPS:
        estimate, settled = first_guess(steps, delay)
        logs = _logs_of(steps, estimate.delay, *_uncentred(estimate, steps))
        return Guess(steps, estimate, reading._replace(logs=logs), settled)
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
    return Guess(steps, estimate, reading._replace(logs=logs), True)


def _uncentred(estimate: Estimate, steps: Steps) -> tuple[Array, Array]:
    gains = estimate.gains[:, 1:]
    return gains, estimate.gains[:, 0] - gains @ steps.centre


def _logs_of(steps: Steps, delay: int, gains: Array, constants: Array, **changes: Any) -> Logs:
    """The logs with the plant x⁺ = gains · columns + constants."""
    blank = cast(LinearPlant, steps.logs.plant)
    A, human, machine, disturbance = np.hsplit(
        gains, [steps.n, steps.n + blank.n_human, steps.commands.stop]
    )
    changes = {"angles": None, "pose": None} | changes
    changes |= {"A": A, "B_human": human, "B_disturbance": disturbance, "delay": delay}
    if constants.any():
        limits = changes.get("disturbance_limits", blank.disturbance_limits)
        changes |= {
            "B_disturbance": np.column_stack([disturbance, constants]),
            "disturbances": [*blank.disturbances, _CONSTANT],
            "disturbance_limits": (np.append(limits.low, 1), np.append(limits.high, _JUST_OVER_1)),
        }
    plant = blank.replace(B_machine=machine if steps.own_channels else None, **changes)
    return steps.logs.with_plant(plant)


def completed(steps: Steps, findings: Findings, fit: Fit, periodic: bool) -> Logs:
    """The logs with the plant that was found, its ranges, and the bounds of its residuals.

    An angle stays one if nothing depends on it, which is made so if it must be `periodic`.
    """
    blank, estimate = steps.logs.plant, findings.estimate
    states, others = logged_ranges(steps.logs)
    gains, constants = simplified(estimate, steps.centre)
    units = np.eye(steps.n)
    free = blank.periodic & (periodic | (np.abs(gains[:, : steps.n] - units) < 1e-9).all(axis=0))
    gains[:, np.flatnonzero(free)] = units[:, free]
    if constants.any():
        constants = np.where(constants, steps.offsets(gains, estimate.delay), 0.0)
    found = {"state_range": states, "disturbance_limits": others, "fit": fit}
    angles = [blank.states[k] for k in np.flatnonzero(free)]
    logs = _logs_of(steps, estimate.delay, gains, constants, angles=angles, **found)
    if not estimate.spreads.any():
        return logs
    region = _region(steps, gains, others)
    unexplained = _unexplained(logs)
    error = gain_error(estimate, steps.centre, gains, constants, region)
    bound = np.maximum(unexplained, combined(_share_of_motion(logs) * unexplained, error))
    plant = cast(LinearPlant, logs.plant)
    if parts := _apart(steps, _as_equations(steps, gains, constants), estimate.delay):
        motion, sensors, share = parts
        bound = np.minimum(bound, combined(motion, error))
        sensors = np.minimum(sensors, unexplained) * (estimate.spreads > 0)
        plant = plant.with_errors(state_error=sensors, gain_error=share)
    bound += findings.smear @ (2 * region.half_widths[steps.commands])
    bound[estimate.spreads == 0] = 0.0
    return logs.with_plant(plant.with_residual(-bound, bound))


def _apart(steps: Steps, equations: Equations, delay: int) -> tuple[Array, Array, float] | None:
    """Bounds on the residuals' three parts: motion, the sensors' noise and the trials' gains.

    None if neither of the last two is a large part, and the residuals are best left whole.
    """
    windows = Windows.of(steps, steps.rows(delay), delay, _MOST_SLOPES // steps.n**2)
    windows, share = with_own_gains(windows, equations)
    residuals = windows.residuals(equations)
    noise = Noise.of(windows, residuals, slopes_of(equations, windows))
    noisy = noise.ends > _MOSTLY * np.square(residuals[:, windows.counted]).mean(axis=1)
    sensors = sensor_bounds(windows, noise)
    if len(windows.counted) < _SHORTEST or not (share or sensors[noisy].any()):
        return None
    return constant_bounds(windows, residuals, noise), sensors, share


def _as_equations(steps: Steps, gains: Array, constants: Array) -> Equations:
    rates = np.column_stack([constants, gains - np.eye(*gains.shape)]) / steps.logs.plant.dt
    terms = ((), *((Factor(k),) for k in range(len(steps.names))))
    return Equations.of([dict(zip(terms, row, strict=True)) for row in rates.tolist()], False)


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

    Inputs span their limits, and the states go as far as those take them in `_HORIZON` steps.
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
    far = np.maximum(reach, _FURTHER * logged.half_widths[: steps.n])
    ends[:, : steps.n] = plant.state_limits.clip(logged.center[: steps.n] + sides * far)
    return Box(np.minimum(ends[0], logged.low), np.maximum(ends[1], logged.high))
