"""The true motion of a case, on steps 32 times finer than the plant's own."""

import functools

import numba
import numpy as np
from scipy.linalg import expm

from stress.families import RIPPLE, Case

FINER = 32


class Truth:
    """`x, peaks = truth(x, inputs)`, for rows of states and of all three kinds of input.

    `peaks` (rows, faces) is the furthest that the step went past each face of the safe set, in
    half-widths of the case's box. A linear plant moves exactly, and a nonlinear one by Runge-Kutta.
    """

    def __init__(self, case: Case, substeps: int) -> None:
        H, h = case.safe_set.halfspaces()
        lengths = np.linalg.norm(H * case.box.half_widths, axis=1)
        self.faces = H / lengths[:, None], h / lengths
        count, gains = FINER * max(substeps, 4), np.hstack(case.gains)
        if case.linear:
            rates = np.pad(np.hstack([case.A, gains]), ((0, gains.shape[1]), (0, 0)))
            sampled = expm(rates * case.dt / count)[: case.n]
            move, model = _sampled, np.ascontiguousarray(sampled)
        else:
            move = _runge_kutta(case.drift)
            model = (case.parameters, gains, case.gains[0].shape[1], case.dt / count)
        stops = np.array([case.stops.low, case.stops.high])
        self._step = functools.partial(_step, move, model, count, stops, *self.faces)

    def __call__(self, x: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._step(np.array(x, order="C"), np.ascontiguousarray(inputs))


@numba.njit
def _step(move, model, count, stops, H, h, states, inputs):
    peaks, work = np.full((len(states), len(h)), -np.inf), np.empty((3, states.shape[1]))
    for i in range(len(states)):
        x, w = states[i], inputs[i]
        for _ in range(count):
            move(model, x, w, work)
            for r in range(len(x)):
                x[r] = min(max(work[0, r], stops[0, r]), stops[1, r])
            for face in range(len(h)):
                past = -h[face]
                for r in range(len(x)):
                    past += H[face, r] * x[r]
                peaks[i, face] = max(peaks[i, face], past) if past == past else np.inf
    return states, peaks


@numba.njit(_nrt=False)
def _sampled(matrix, x, w, work):
    for r in range(len(x)):
        total = 0.0
        for c in range(len(x)):
            total += matrix[r, c] * x[c]
        for c in range(len(w)):
            total += matrix[r, len(x) + c] * w[c]
        work[0, r] = total


@functools.cache
def _runge_kutta(function):
    drift = numba.njit(function)

    @numba.njit(_nrt=False)
    def move(model, x, w, work):
        (p, gains, machine, h), probe = model, work[1]
        for r in range(len(x)):
            work[0, r] = probe[r] = x[r]
        for weight, lead in ((1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1.0), (1 / 6, 0.0)):
            slopes = drift(probe, p)
            ripple = 1.0 + p[RIPPLE] * np.cos(2.0 * probe[0]) if p[RIPPLE] else 1.0
            for r in range(len(x)):
                slope = slopes[r]
                for c in range(len(w)):
                    slope += gains[r, c] * w[c] * (ripple if c == machine else 1.0)
                work[0, r] += weight * h * slope
                probe[r] = x[r] + lead * h * slope

    return move
