"""A state-space system in coordinates that begin with its outputs."""

from typing import Any

import numpy as np

from hitl_gym.support.checks import Array


def in_outputs(system: Any) -> tuple[Array, Array, list[str]]:
    """A, B and the states' names for z = (Cx, those of the system's states that complete it)."""
    from scipy.linalg import qr

    C, names = np.asarray(system.C, dtype=float), list(system.output_labels)
    for k in np.flatnonzero(np.any(system.D, axis=1)):
        raise ValueError(
            f"the output {names[k]!r} depends on an input directly, through D, so it is no state; "
            "leave that output out, or put the actuator's lag before the system"
        )
    rows = C / np.maximum(np.abs(C).max(axis=1, keepdims=True), 1e-300)
    if np.linalg.matrix_rank(rows) < len(C):
        raise ValueError(
            f"the outputs {names} are not independent, so not all can be states; leave out those "
            "that follow from the others, and bound them by Polytope.between"
        )
    kept = np.sort(qr(rows, pivoting=True)[-1][len(C) :])
    change = np.vstack([C, np.eye(C.shape[1])[kept]])
    A = np.linalg.solve(change.T, (change @ system.A).T).T
    return A, change @ system.B, [*names, *(system.state_labels[k] for k in kept)]
