"""Integration of the stiff equations that the barrier's feedback and the learning law give."""

from collections.abc import Callable

import numpy as np

from hitl_gym.support.checks import Array

RUNAWAY = 1e8
_MOST_STEPS = 3000


def integrate(
    derivative: Callable[[Array], Array],
    first: Array,
    span: tuple[float, float],
    done: Callable[[Array], bool],
) -> tuple[Array, Array, bool]:
    """The times and values after each step, and whether they stayed below `RUNAWAY`.

    It stops early once `done` holds, or after so many steps that it must have met a singularity.
    """
    from scipy.integrate import LSODA  # slow to import

    solver = LSODA(lambda _, y: derivative(y), span[0], first, span[1], rtol=1e-6, atol=1e-9)
    times, values, sound = [span[0]], [first], True
    while solver.status == "running" and len(times) < _MOST_STEPS and not done(values[-1]):
        with np.errstate(all="ignore"):
            solver.step()
        if not (sound := solver.status != "failed" and bool((abs(solver.y) < RUNAWAY).all())):
            break
        times.append(solver.t)
        values.append(solver.y.copy())
    return np.array(times), np.array(values), sound
