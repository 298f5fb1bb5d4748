"""Constraints that keep a continuous linear plant safe between its samples.

With the inputs held, a face's height y(t) is linear in the step's point. Between two times τ apart
it rises at most τ²/8·max(−ÿ) above the higher of them. So each face is checked at a few times
within the step, and is drawn in by that much.
"""

from dataclasses import replace

import numpy as np

from hitl_gym.geometry.box import Box
from hitl_gym.geometry.halfspaces import Faces, scaled_faces, stacked, support
from hitl_gym.safety.linear_model import LinearModel, linked, observable_axes
from hitl_gym.support.checks import Array

_TOLERANCE = 0.004
_TURN = 0.1  # radians of the fastest living mode, from one node to the next
_BETWEEN_NODES = 1.02  # what −ÿ can gain there
_MOST_NODES = 20_000
_MOST_FACES = 2_000
_LEAST_WALL = 4.0  # half-widths from the centre


def between_samples(
    model: LinearModel, rates: Array, dt: float, frame: Box, reach: Array
) -> LinearModel:
    """`model`, such that its plant stays safe all through each step of ẋ = rates·p.

    A face is drawn in by about 0.4% of its size at most. That is the half-width of `frame`, unless
    the face is nearer to 0; but it is no less than a small share of the inputs' `reach` (n,).
    """
    n, scale = len(rates), frame.half_widths
    H, h = scaled_faces(model.safe, scale)
    tolerance = _TOLERANCE * np.clip(np.maximum(np.abs(h), np.abs(H) @ reach / 30), 1e-6, 1.0)
    generator = np.pad(rates, ((0, rates.shape[1] - n), (0, 0)))
    times, heights = _heights(model.as_rows((H, h)), generator, dt)
    bending = -heights @ (generator @ generator)
    most, walls = _most_bending(model, bending, rates[:, :n], frame, dt**2 / _TOLERANCE)
    most = _BETWEEN_NODES * np.maximum(most, 0.0)
    while True:
        checks = [_checks(times, *face) for face in zip(most.T, tolerance, strict=True)]
        if sum(len(nodes) - 2 for nodes, _ in checks) <= _MOST_FACES:
            break
        tolerance *= 2
    during, ends = [model.during], np.zeros(len(h))
    for face, (nodes, slack) in enumerate(checks):
        during.append(heights[nodes[1:-1], face])
        during[-1][:, -1] += slack[1:-1]
        ends[face] = max(slack[0], slack[-1])
    return replace(model, safe=stacked((H, h - ends), walls), during=np.vstack(during))


def _heights(rows: Array, generator: Array, dt: float) -> tuple[Array, Array]:
    """Times from 0 to dt that resolve each mode while it lasts, and rows·exp(generator·t)."""
    from scipy.linalg import expm

    modes, times, heights, moves = np.linalg.eigvals(generator), [0.0], [rows], {}
    while times[-1] < 1.0:  # in steps, by powers of two, so that the last is exactly 1
        fastest = np.abs(modes[modes.real * times[-1] * dt > -40]).max() * dt
        stride = 2.0 ** -np.ceil(np.log2(max(fastest / _TURN, 64.0)))
        while times[-1] % stride:
            stride /= 2
        if stride not in moves:
            moves[stride] = expm(generator * (stride * dt))
        times.append(times[-1] + stride)
        heights.append(heights[-1] @ moves[stride])
        if len(times) > _MOST_NODES:
            raise ValueError(
                f"this plant swings about {fastest / (2 * np.pi):.0f} times within one step, too "
                "often for a filter to follow; shorten dt, or leave that mode out"
            )
    return dt * np.array(times), np.array(heights)


def _most_bending(
    model: LinearModel, bending: Array, A: Array, frame: Box, weight: float
) -> tuple[Array, Faces]:
    """The most of bending·p (times, faces) at safe states, and the walls that this takes.

    Where the safe set is open or very loose, a wall stands as far out as costs little.
    """
    by_state, by_human, by_machine, by_other, most = model.split(bending)
    most = most + np.abs(by_other).sum(axis=-1) + by_state @ frame.center
    for gains, limits in ((by_human, model.human), (by_machine, model.machine)):
        most += gains @ limits.center + np.abs(gains) @ limits.half_widths
    scale, known = frame.half_widths, stacked(model.safe, model.assumed)

    def extent(axes: Array) -> tuple[Array, Array, Array, Array]:
        sides = np.vstack([axes, -axes])
        gains = np.maximum(by_state * scale @ sides.T, 0.0)
        with np.errstate(divide="ignore"):
            far = np.maximum(_LEAST_WALL, 4 / (weight * gains.max(axis=(0, 1), initial=0.0)))
        sides, gains, far = sides[far < 1e12] / scale, gains[..., far < 1e12], far[far < 1e12]
        return sides, gains, far, [support(known, side) for side in sides] - sides @ frame.center

    felt = linked(A != 0, by_state.any(axis=(0, 1)))
    sides, gains, far, bounds = extent(np.eye(len(A))[felt])
    if (bounds > far).any():
        # Only a difference may matter, as of two positions, and walls on each would hem it in.
        scaled = A * scale / scale[:, None]
        outputs = by_state[0] * scale
        axes = observable_axes(outputs / np.abs(outputs).max(), scaled / np.abs(scaled).max())
        if len(axes) < felt.sum():
            sides, gains, far, bounds = extent(axes)
    walls = sides[bounds > far], (far + sides @ frame.center)[bounds > far]
    return most + gains @ np.minimum(bounds, far), walls


def _checks(times: Array, bending: Array, tolerance: float) -> tuple[Array, Array]:
    """The nodes at which to check one face, both ends included, and how far in at each."""
    nodes, rises = [0], []
    while (start := nodes[-1]) < len(times) - 1:
        rise = (times[start:] - times[start]) ** 2 / 8 * np.maximum.accumulate(bending[start:])
        length = max(int(np.searchsorted(rise, tolerance, "right")) - 1, 1)
        nodes.append(start + length)
        rises.append(rise[length])
    return np.array(nodes), np.maximum([0.0, *rises], [*rises, 0.0])
