"""Nonlinear equations from logs, where they predict held-out trials better than linear ones."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hitl_gym.logs.identification.estimation import SURE, USUAL_DELAY, check_delay, longest_delay
from hitl_gym.logs.identification.gains import with_own_gains
from hitl_gym.logs.identification.held_out import HeldOut, relative_errors
from hitl_gym.logs.identification.instruments import CLEAR
from hitl_gym.logs.identification.library import Library, nonlinear_gain, short_list, weak_misfit
from hitl_gym.logs.identification.linkage import linkage_terms
from hitl_gym.logs.identification.noise import Noise, slopes_of
from hitl_gym.logs.identification.prediction_error import Linearised, linearised, refined
from hitl_gym.logs.identification.residual_bounds import sensor_bounds, with_bounds
from hitl_gym.logs.identification.step_response import with_step_responses
from hitl_gym.logs.identification.structure import check_pose, find_pose
from hitl_gym.logs.identification.windows import Windows
from hitl_gym.logs.steps import Steps
from hitl_gym.plants.equations import Equations, Factor, Term
from hitl_gym.plants.fit import LITTLE, Fit
from hitl_gym.support.limits import MAX_NONLINEAR_COLUMNS

_WORTH_TRYING = 0.05  # of a state's squared error in the weak form
_BETTER = np.log(0.9)  # of a state's held-out error
_A_TERM = 0.005  # of the states' mean held-out error, which one more term must be worth
_ROWS_FOR_A_COLUMN = 20
_SAMPLE = 4096  # rows that say whether to try a fit
_EFFORT = 2_400_000  # rows × columns² of a fit
_MOST_BOUNDED = 1_000_000  # rows × columns


class Candidate(NamedTuple):
    equations: Equations
    delay: int
    fit: Fit
    rivals: list[int]  # other delays that explain the logs about as well

    def beats(self, other: "Candidate") -> bool:
        """Whether it is clearly better at a state that it explains, and no worse on the whole."""
        errors = relative_errors(self.fit, other.fit)
        return bool((errors[self.fit.explained] < _BETTER).any() and errors.mean() < 0)


def search(
    held_out: HeldOut, delay: int, given: bool, angles: list[int], pose: tuple[int, ...]
) -> Candidate | None:
    """The best nonlinear equations, or None if linear ones do as well and there is no `pose`.

    The `delay` is a guess, unless it was `given`.
    """
    steps, count = held_out.training, len(held_out.steps.names)
    longest = delay if given else min(max(delay + 2, USUAL_DELAY), longest_delay(steps, delay))
    if (
        len(rows := steps.rows(longest)) < _ROWS_FOR_A_COLUMN * count
        or count > MAX_NONLINEAR_COLUMNS
    ):
        if not pose:
            return None
        raise ValueError(
            f"a nonlinear plant takes up to {MAX_NONLINEAR_COLUMNS} states and inputs, and "
            f"{_ROWS_FOR_A_COLUMN} steps for each besides those held out, but there are {count}, "
            f"and {len(rows)} steps; record more, leave some out, or give linear=True (--linear)"
        )
    sample = Windows.of(steps, rows, delay, _SAMPLE)
    library = Library(sample, angles, pose)
    if pose:
        check_pose(sample, pose)
    found = () if pose else find_pose(sample)
    if not (pose or found) and nonlinear_gain(sample, library) < _WORTH_TRYING:
        return None
    windows = Windows.of(steps, rows, delay, _EFFORT // count**2)
    delays = (
        [delay] if given else [k for k in range(longest + 1) if k <= USUAL_DELAY or k >= delay - 2]
    )
    best = _fitted(held_out, windows, Library(windows, angles, pose), delays)
    if pose and best is None:
        raise ValueError(
            "no equations fit these logs without overflowing; remove any wild values from them"
        )
    if found:
        vehicle = _fitted(held_out, windows, Library(windows, angles, found), delays)
        if vehicle is not None and (best is None or not best.beats(vehicle)):
            best = vehicle
    if pose or best is None:
        return best
    # The rival is fitted in the same way, so that a bias which flatters one flatters both.
    linear = [Library(windows, angles, ()).linear] * steps.n
    equations = best.equations
    bent = [not set(row) <= set(linear[0]) for row in equations.rows()]
    # Where something unlogged does much of the moving, terms fit the person's answer to it.
    lost = best.fit.driven & (best.fit.error[-1] > LITTLE * best.fit.standing_still[-1])
    if not equations.pose and lost[bent].all():
        return None
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        for lag in {delay, best.delay}:
            start = Equations.of([{}] * steps.n, False)
            rival = refined(windows.delayed(lag), start, linear)
            if not best.beats(Candidate(rival, lag, held_out.fit_of(rival, lag), [])):
                return None
    return best


def _fitted(
    held_out: HeldOut, windows: Windows, library: Library, delays: list[int]
) -> Candidate | None:
    """Equations in continuous time, unless those of whole steps are simpler or predict better."""

    def judged(equations: Equations, delay: int, rivals: list[int]) -> Candidate:
        equations = with_step_responses(held_out.training, equations, delay)
        return Candidate(equations, delay, held_out.fit_of(equations, delay), rivals)

    found: list[Candidate] = []
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        equations, offered, delay, rivals = _at_best_delay(windows, library, delays)
        found.append(judged(equations, delay, rivals))
        for terms in linkage_terms(equations, windows.steps.commands):
            with suppress(np.linalg.LinAlgError):
                whole = refined(windows.delayed(delay), equations, terms)
                rival = judged(
                    refined(windows.delayed(delay), whole, terms, library), delay, rivals
                )
                found[0] = rival if rival.beats(found[0]) else found[0]
        start = replace(equations, continuous=False)
        equations = refined(windows.delayed(delay), start, offered, library)
        found.append(judged(equations, delay, rivals))
    if len(found) == 2:
        first, second = (np.count_nonzero(each.equations.gains) for each in found)
        lead = relative_errors(found[1].fit, found[0].fit).mean() + _A_TERM * (second - first)
        return found[int(lead < -2 * _A_TERM)]
    return next(iter(found), None)


def _at_best_delay(
    windows: Windows, library: Library, delays: list[int]
) -> tuple[Equations, list[list[Term]], int, list[int]]:
    """The equations at a delay whose neighbours do worse, its short list, it and its rivals."""
    delay, tried = min(delays, key=lambda lag: weak_misfit(windows.delayed(lag), library)), set()
    while True:
        tried.add(delay)
        guess, offered = short_list(windows.delayed(delay), library)
        equations = refined(windows.delayed(delay), guess, offered, library)
        chosen = [list(row) or [()] for row in equations.rows()]
        near = linearised(windows.delayed(delay), equations, chosen)
        squares = {delay: near.solved()[1]} | {
            lag: linearised(windows.delayed(lag), equations, chosen, near.noise).solved()[1]
            for lag in delays
            if abs(lag - delay) == 1
        }
        if (best := min(squares, key=squares.__getitem__)) in tried:
            clear = squares[delay] + CLEAR * near.inflation
            return (
                equations,
                offered,
                delay,
                [k for k in squares if k != delay and squares[k] < clear],
            )
        delay = best


def completed(steps: Steps, found: Candidate) -> tuple[Equations, dict[str, Any]]:
    """The same terms fitted to all the logs, with bounds; and the plant's errors, by name.

    Raises if the logs reveal too little.
    """
    rows, commands = steps.rows(found.delay), range(steps.commands.start, steps.commands.stop)
    windows = Windows.of(steps, rows, found.delay, _EFFORT // len(steps.names) ** 2)
    chosen = [list(row) for row in found.equations.rows()]
    equations = with_step_responses(steps, refined(windows, found.equations, chosen), found.delay)
    # A command that an equation lacks may still have a small effect on it.
    offered = [
        terms + [(Factor(k),) for k in commands if k not in _columns(terms)] for terms in chosen
    ]
    near = linearised(windows, equations, offered)
    errors = near.standard_errors()
    _check_revealed(steps, near, errors)
    check_delay(found.delay, found.rivals)
    doubts: list[dict[Term, float]] = [{} for _ in chosen]
    for (state, term), error in zip(near.entries, errors.tolist(), strict=True):
        if term in chosen[state] or not equations.pose:  # or steering could move a parked vehicle
            doubts[state][term] = SURE * error
    windows = Windows.of(steps, rows, found.delay, _MOST_BOUNDED // len(steps.names))
    (windows, share), noise = with_own_gains(windows, equations), near.noise
    if share:
        noise = Noise.of(windows, windows.residuals(equations), slopes_of(equations, windows))
    stated = {"state_error": sensor_bounds(windows, noise), "gain_error": share}
    return with_bounds(windows, equations, noise, doubts), stated


def _columns(terms: list[Term] | tuple[Term, ...]) -> set[int]:
    return {each.column for term in terms for each in term}


def _check_revealed(steps: Steps, near: Linearised, errors: np.ndarray) -> None:
    """Refuse a command that is in no equation, unless others are and it plainly does nothing."""
    commands, noise = set(range(steps.commands.start, steps.commands.stop)), near.noise
    absent = commands - _columns(near.equations.terms)
    spreads = np.sqrt(noise.white + noise.gust + noise.ends) / steps.logs.plant.dt
    for (state, term), error in zip(near.entries, errors, strict=True):
        for column in absent & _columns([term]):
            if (
                absent == commands
                or SURE * error * steps.columns[column].std() > spreads[state] / 4
            ):
                raise ValueError(
                    f"the logs do not reveal what {steps.names[column]!r} does. Beside the noise, "
                    "it varies too little other than in answer to the states, or else it moves a "
                    "state that is missing, such as a speed or a rate. Add that state, or record "
                    "trials in which it varies freely"
                )
