"""The last check of a found backup: hostile episodes through the filter itself.

They use the plant's own integration and the safe set's own margin, so they do not share what the
bounds were measured with. The sensors and the gains err by as much as they may, but act at once.
"""

from collections.abc import Callable

import numpy as np

from hitl_gym.plants.batch import Batch
from hitl_gym.plants.integrator import at_points
from hitl_gym.safety.problem import INVALID, OUTSIDE, PASSED, FilterBuffers, NoGuaranteeError
from hitl_gym.safety.stopping.bounds import Bounds
from hitl_gym.support.kernels import Stage

_PLACES, _EPISODES, _STEPS = 256, 32, 60


def try_out(bounds: Bounds, bind: Callable[[Batch, FilterBuffers], Stage]) -> None:
    """Refuse a filter that accepts no start, or that loses one from near the safe set's edge."""
    structure, plant, rng = bounds.structure, bounds.structure.plant, bounds.structure.rng

    error = None if structure.problem.is_ideal else structure.noise

    def bound(states: np.ndarray) -> tuple[Batch, FilterBuffers, Stage]:
        batch, buffers = Batch(plant, len(states)), FilterBuffers.of(plant, states.T.copy(), error)
        buffers.human[:] = plant.human_limits.center[:, None]
        return batch, buffers, bind(batch, buffers)

    def clearance(x: np.ndarray) -> np.ndarray:
        return (structure.margin.each_at(x).T / bounds.units).min(axis=1, initial=np.inf)

    edge = bounds.edge[clearance(bounds.edge) > 0]
    edge = edge[np.argsort(clearance(edge))][: 2 * _PLACES : 2]
    starts = np.vstack([edge, structure.home, structure.places(_PLACES)])
    _, buffers, decide = bound(starts)
    buffers.status[:] = INVALID
    decide()
    if not len(x := starts[buffers.status != OUTSIDE][:_EPISODES]):
        raise _no_start(bounds)
    (batch, buffers, decide), starts, last = bound(x), x, np.zeros(len(x))
    ends = np.hstack([[box.low, box.high] for box in structure.problem.input_limits])
    inputs, (n, humans, machines) = structure.corners(ends, len(x)), plant.sizes[:3]
    errors = np.append(structure.noise, np.full(humans + machines, plant.gain_error))
    misread, slips = np.split(off := np.zeros((len(x), len(errors))), [n], axis=1)
    for _ in range(_STEPS):
        # Everyone goes on as they are for as long as that brings the plant closer to the edge.
        now = clearance(x)
        anew, last = (now >= last) & (rng.random(len(x)) < 0.3), now
        inputs[anew] = structure.corners(ends, int(anew.sum()))
        human, wanted, disturbance = np.split(inputs, np.cumsum(plant.sizes[1:3]), axis=1)
        buffers.state[:], buffers.machine[:], buffers.human[:] = (x + misread).T, wanted.T, human.T
        buffers.status[:] = PASSED
        decide()
        acting = np.hsplit(np.hstack([human, buffers.machine.T]) * (1 + slips), [humans])
        path = at_points(plant.model, [x, *acting, disturbance], plant.substeps)
        path = plant.wrap(path, structure.centres)
        if error is not None:
            off[anew] = structure.corners(np.array([-errors, errors]), int(anew.sum()))
        for k in np.flatnonzero(structure.margin.along(path.transpose(0, 2, 1)) < 0):
            raise NoGuaranteeError(
                "the best controller failed its trial, in which the plant left the safe set from "
                f"{structure.in_words(starts[k], structure.robot | structure.obstacles)}. A margin "
                "that jumps causes this; give a continuous one, such as a distance. If the real "
                "plant cannot be in that state, give it state_limits"
            )
        x, batch.steps[:] = path[-1], 1


def _no_start(bounds: Bounds) -> NoGuaranteeError:
    if len(lasting := bounds.movers.lasting):
        names = ", ".join(bounds.structure.plant.states[r] for r in lasting)
        return NoGuaranteeError(
            f"a moving obstacle ({names}) can reach the plant wherever it rests. Confine it by "
            "state_limits, or let the margin excuse a plant that stands still, as "
            "max(distance, 0.02 - abs(speed)) does"
        )
    return NoGuaranteeError(
        "the safe set has nowhere the room that the plant needs to be held at rest, which is a "
        f"margin of up to {bounds.clearance.max():.3g}"
    )
