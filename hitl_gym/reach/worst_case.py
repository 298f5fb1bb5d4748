"""Where a linear plant can be if the human and the disturbances do anything within their limits."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.zonotope import Zonotope
from hitl_gym.logs.trials import Logs
from hitl_gym.plants.base import Plant
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.support.checks import Array, as_array, as_count
from hitl_gym.support.limits import MAX_HORIZON


def output_indices(plant: Plant, outputs: Sequence[str] | None) -> Array:
    """The places in the state of the named outputs. None names every state."""
    if outputs is None:
        return np.arange(plant.n_states)
    names = [outputs] if isinstance(outputs, str) or not np.iterable(outputs) else list(outputs)
    if not names or any(n not in plant.states for n in names) or len(set(names)) < len(names):
        raise ValueError(f"outputs must be distinct states out of {plant.states}; got {outputs!r}")
    return np.array([plant.states.index(name) for name in names])


def machine_sequence(
    plant: Plant, machine: ArrayLike | None, horizon: int, *, longer: bool = False
) -> Array:
    """The machine's inputs as executed, (horizon, inputs), from a sequence or one held input.

    With `longer`, the sequence may go on past the horizon.
    """
    size = plant.n_machine
    if machine is None:
        return np.zeros((horizon, size))
    inputs = np.atleast_1d(as_array(machine, "machine"))
    if size == 1 and inputs.ndim == 1:
        inputs = inputs[:, None]
    if longer and inputs.ndim == 2:
        inputs = inputs[:horizon]
    if inputs.shape not in ((size,), (1, size), (horizon, size)):
        raise ValueError(
            f"machine must be one input ({size},) to hold, or one for each step "
            f"({horizon}, {size}); got shape {inputs.shape}"
        )
    return np.ascontiguousarray(plant.machine_limits.clip(np.broadcast_to(inputs, (horizon, size))))


def admissible_residuals(plant: LinearPlant, logs: Logs) -> Array:
    """What is left of each logged step once its inputs are held to the plant's limits."""
    rows = np.flatnonzero(logs.rows_after > 0)
    known, disturbances = ~plant.residual_columns, np.zeros((len(rows), plant.n_disturbances))
    for column in np.flatnonzero(known):
        logged = logs.plant.disturbances.index(plant.disturbances[column])
        disturbances[:, column] = logs.disturbances[rows, logged]
    return logs.states[rows + 1] - plant.step(
        logs.states[rows],
        plant.human_limits.clip(logs.inputs[rows]),
        plant.machine_limits.clip(logs.machine_inputs[rows]),
        plant.disturbance_limits.clip(disturbances) * known,
    )


def residual_bounds(plant: LinearPlant) -> tuple[Array, Array]:
    """The least and greatest residual of each state that the plant allows for."""
    columns, limits = plant.residual_columns, plant.disturbance_limits
    gain = plant.B_disturbance[:, columns]
    return gain @ limits.low[columns], gain @ limits.high[columns]


def widened_by(plant: LinearPlant, logs: Logs) -> LinearPlant:
    """`plant` with a residual that explains every step of the logs by inputs within the limits."""
    residuals, (low, high) = admissible_residuals(plant, logs), residual_bounds(plant)
    rounding = 1e-6 * logs.states.std(axis=0)  # so that a state in float32 is explained too
    return plant.with_residual(
        np.min([residuals.min(axis=0), low, -rounding], axis=0),
        np.max([residuals.max(axis=0), high, rounding], axis=0),
    )


def has_stops(plant: Plant) -> bool:
    """Whether any state has a limit."""
    return len(plant.state_limits.halfspaces()[1]) > 0


def responses(plant: LinearPlant, directions: Array, horizon: int) -> Array:
    """DAᵏ for k from 0, (horizon, directions, n): how a push shows k steps later."""
    seen = np.empty((horizon, *directions.shape))
    seen[0] = directions
    for k in range(1, horizon):
        np.matmul(seen[k - 1], plant.A, out=seen[k])
    return seen


def effect_bounds(plant: LinearPlant, directions: Array, horizon: int, limits: Array) -> Array:
    """The least and the most, (2, horizon, directions), that the human and the disturbances
    add along each direction by each step, within their `limits` (2, inputs) and with no stops."""
    slopes = responses(plant, directions, horizon) @ np.hstack([plant.B_human, plant.B_disturbance])
    ends = limits[:, None, None]
    extremes = np.where(slopes > 0, ends, np.where(slopes < 0, ends[::-1], 0.0))
    return (slopes * extremes).sum(axis=3).cumsum(axis=1)


class WorstCase:
    """The sets Rₖ₊₁ = A Rₖ ⊕ B_human U ⊕ B_disturbance D + B_machine uₖ, seen in the outputs.

    This is (23) of the reachability paper, over many steps. The sets are exact, and unbounded
    along whatever an input without limits can move. Where a state can meet one of its
    `state_limits`, the stop's push counts as one more disturbance, so the set is an outer bound.
    """

    def __init__(self, plant: LinearPlant, outputs: Sequence[str] | None = None) -> None:
        if not isinstance(plant, LinearPlant):
            raise ValueError(f"worst-case sets need a LinearPlant; got {plant!r:.80}")
        self.plant = plant
        self._outputs = output_indices(plant, outputs)
        self._gain = np.hstack([plant.B_human, plant.B_disturbance])
        self._low = np.concatenate([plant.human_limits.low, plant.disturbance_limits.low])
        self._high = np.concatenate([plant.human_limits.high, plant.disturbance_limits.high])
        self._has_stops = has_stops(plant)
        self._from_rest: dict[int, Zonotope] = {}

    def at(self, step: int, x: ArrayLike, machine: ArrayLike | None = None) -> Zonotope:
        """The set `step` steps after the state `x`. `machine` is held, or is (≥ step, inputs)."""
        plant, step = self.plant, as_count(step, "step", 1, MAX_HORIZON)
        center = as_array(x, "x", (plant.n_states,))
        pushes = machine_sequence(plant, machine, step, longer=True) @ plant.B_machine.T
        if self._has_stops:
            return self._grow(center, pushes)
        if step not in self._from_rest:
            self._from_rest[step] = self._grow(0 * center, 0 * pushes)
        for push in pushes:
            center = plant.A @ center + push
        return self._from_rest[step].translated(center[self._outputs])

    def reach(self, horizon: int) -> tuple[Array, Array]:
        """Bounds (2, outputs, horizon) and gains G (inputs, outputs, horizon) that need no state.

        Each output stays within the bounds, less uᵀG, of the path under the held human input u.
        """
        plant, axes = self.plant, np.eye(self.plant.n_states)[self._outputs]
        bounds = effect_bounds(plant, axes, horizon, np.array([self._low, self._high]))
        if self._has_stops:
            bounds[0], bounds[1] = -np.inf, np.inf
        gains = (responses(plant, axes, horizon) @ plant.B_human).cumsum(axis=0)
        return bounds.transpose(0, 2, 1).copy(), gains.T.copy()

    def _grow(self, center: Array, pushes: Array) -> Zonotope:
        plant, axes = self.plant, np.eye(len(center))
        generators, low, high = axes[:, :0], np.zeros(0), np.zeros(0)
        for push in pushes:
            center = plant.A @ center + push
            generators = np.hstack([plant.A @ generators, self._gain])
            low, high = np.append(low, self._low), np.append(high, self._high)
            if self._has_stops:
                normals, offsets = plant.state_limits.halfspaces()
                overshoot = Zonotope(center, generators, low, high).support(normals) - offsets
                met = overshoot > 0
                generators = np.hstack([generators, -normals[met].T])
                low, high = np.append(low, np.zeros(met.sum())), np.append(high, overshoot[met])
        return Zonotope(center[self._outputs], generators[self._outputs], low, high)


def worst_case_sets(
    plant: LinearPlant,
    x: ArrayLike,
    horizon: int,
    outputs: Sequence[str] | None = None,
    machine: ArrayLike | None = None,
) -> list[Zonotope]:
    """The `WorstCase` sets 1 to `horizon` steps after `x`. `machine` is a sequence, or is held."""
    worst_case, horizon = WorstCase(plant, outputs), as_count(horizon, "horizon", 1, MAX_HORIZON)
    inputs = machine_sequence(plant, machine, horizon)
    return [worst_case.at(step, x, inputs) for step in range(1, horizon + 1)]
