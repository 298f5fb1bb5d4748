"""A linear plant from logs, for users who have no matrices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtpqrt

from hitl_gym.geometry.box import Limits
from hitl_gym.logs.options import Options
from hitl_gym.logs.reading import Source, best_explained, readings
from hitl_gym.logs.refusal import check_explained
from hitl_gym.logs.trials import CHUNK, Logs
from hitl_gym.plants.base import Names
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.support.checks import Array

_DEPENDENT = 1e-6  # of a column's variation, left over by the columns before it
_SIGNIFICANT = 5.0  # standard errors, from which on a constant term is kept
_CONSTANT = "constant_term"
_JUST_OVER_1 = 1 + 1e-9  # since limits must have a width


def identify_plant(
    source: Source, states: Sequence[str], inputs: Sequence[str], dt: float, **arguments: Any
) -> LinearPlant:
    """Fit x⁺ = Ax + B_human u_h + B_machine u_m + B_disturbance d to logs, by least squares.

    Logs around an operating point need a constant too, which becomes the gain of a disturbance
    `constant_term` that is always 1.

    Whatever that leaves unexplained in any recorded step becomes the limits of a disturbance
    `residual_<state>`, so that worst-case sets and filters allow for it. Further arguments are
    the names `machine_inputs` and `disturbances`, the plant's limits, and `read_logs`'s options.
    Without `machine_inputs` the machine acts through the human's channels, and without
    `disturbance_limits` a disturbance keeps to the range that it has in the logs.
    """
    plant = identify_logs(source, states, inputs, dt, **arguments).plant
    assert isinstance(plant, LinearPlant)
    return plant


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
    fits = (_fitted(logs, blank, bool(machine_inputs)) for logs in readings(source, blank, checked))
    logs = best_explained(fits, check=False)
    plant = logs.plant
    assert isinstance(plant, LinearPlant)
    if checked.check:
        check_explained(logs, fitted=True)
    if disturbance_limits is None:
        low, high = logs.disturbances.min(axis=0), logs.disturbances.max(axis=0)
        high[blank.n_disturbances :] = _JUST_OVER_1
        plant = plant.replace(disturbance_limits=(low, high))
    plant = plant.with_residual(*logs.residual_limits())
    return _with_plant(logs, plant)


def _with_plant(logs: Logs, plant: LinearPlant) -> Logs:
    """The logs of a plant whose further disturbances were not logged."""
    disturbances = np.zeros((len(logs), plant.n_disturbances), order="F")
    disturbances[:, : logs.plant.n_disturbances] = logs.disturbances
    return replace(logs, plant=plant, disturbances=disturbances)


def _fitted(logs: Logs, blank: LinearPlant, own_channels: bool) -> Logs:
    """The logs with the least-squares plant. `own_channels` says that B_machine is to be fitted."""
    kinds = [logs.states, logs.inputs, logs.machine_inputs, logs.disturbances]
    names = [blank.states, blank.inputs, blank.machine_inputs, blank.disturbances]
    if not own_channels:
        kinds[1:3], names[2] = [logs.inputs + logs.machine_inputs], []
    rows = logs.telling_rows()
    if len(blank.state_limits.halfspaces()[1]):  # a step that ends on a stop is not linear
        following, stops = logs.states[rows + 1], blank.state_limits
        rows = rows[((stops.low < following) & (following < stops.high)).all(axis=1)]
    gains, constant = _least_squares(kinds, rows, [name for kind in names for name in kind])
    A, human, machine, disturbance = np.split(gains, np.cumsum(list(map(len, names)))[:-1], axis=1)
    plant = blank.replace(
        A=A, B_human=human, B_machine=machine if own_channels else None, B_disturbance=disturbance
    )
    if not constant.any():
        return replace(logs, plant=plant)
    limits = plant.disturbance_limits
    plant = plant.replace(
        B_disturbance=np.column_stack([disturbance, constant]),
        disturbances=[*plant.disturbances, _CONSTANT],
        disturbance_limits=(np.append(limits.low, 1.0), np.append(limits.high, _JUST_OVER_1)),
    )
    return _with_plant(logs, plant)


def _least_squares(kinds: list[Array], rows: Array, names: list[str]) -> tuple[Array, Array]:
    """Gains (n, len(names)) and constants (n,) from `kinds` to the next row of the first kind."""
    count = len(names)
    if len(rows) < 2 * (count + 1):
        raise ValueError(
            f"the logs hold {len(rows)} usable steps, but a plant with {count} states and inputs "
            f"takes at least {2 * (count + 1)} to identify; record more"
        )
    # The triangular factor of [1, columns, next states] stands for all their rows.
    factor = np.zeros((1 + count + kinds[0].shape[1],) * 2)
    for start in range(0, len(rows), CHUNK):
        block = _columns(kinds, rows[start : start + CHUNK])
        factor = dtpqrt(0, 4, factor, block, overwrite_b=True)[0]
    known, following = factor[:, : count + 1], factor[:, count + 1 :]
    sizes = np.linalg.norm(known, axis=0)
    for index, name in enumerate(names, start=1):
        variation = np.linalg.norm(known[1:, index])
        if variation <= 1e-12 * sizes[index]:
            raise ValueError(
                f"{name!r} is absent from the logs or never changes, so its effect cannot be "
                "identified; leave it out, or record logs in which it varies"
            )
        if abs(known[index, index]) < _DEPENDENT * variation:
            raise ValueError(
                f"in the logs {name!r} is a linear function of {', '.join(names[: index - 1])}, so "
                "its own effect cannot be identified; leave it out, or record it varying freely"
            )
    known = known / sizes
    linear, affine = (np.linalg.lstsq(part, following)[0] for part in (known[:, 1:], known))
    errors = [
        np.linalg.norm(following - fit, axis=0) for fit in (known[:, 1:] @ linear, known @ affine)
    ]
    # Left out, an operating point or a pull such as gravity would bend the gains.
    sample = _columns(kinds, rows[: 4 * CHUNK])
    residuals = sample[:, count + 1 :] - sample[:, : count + 1] / sizes @ affine
    saved = (
        (len(rows) - count - 1) * _independent_share(residuals) * (errors[0] ** 2 - errors[1] ** 2)
    )
    needed = saved > (_SIGNIFICANT * errors[1]) ** 2
    needed &= errors[0] > 1e-12 * np.linalg.norm(following, axis=0)  # more than rounding
    gains = np.where(needed, affine, np.vstack([0 * linear[0], linear])) / sizes[:, None]
    return gains[1:].T, gains[0]


def _columns(kinds: list[Array], rows: Array) -> Array:
    """[1, the columns of `kinds`, the next states] in each of `rows`."""
    now, following = (column for kind in kinds for column in kind.T), rows + 1
    columns = [column[rows] for column in now] + [column[following] for column in kinds[0].T]
    return np.array([np.ones(len(rows)), *columns]).T


def _independent_share(residuals: Array) -> Array:
    """(1 − ρ)/(1 + ρ): what a row is worth as evidence, where errors follow each other by ρ > 0."""
    together = (residuals[1:] * residuals[:-1]).sum(axis=0)
    rho = np.maximum(together, 0) / (np.square(residuals).sum(axis=0) + 1e-300)
    return (1 - rho) / (1 + rho)
