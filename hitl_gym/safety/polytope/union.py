"""One step of the linear filter where the next state may be in any of several polytopes."""

import math
from collections.abc import Sequence

import numpy as np

from hitl_gym.safety.polytope.projection import Constraints
from hitl_gym.safety.polytope.qp import SCALE, Program, fill_room, overshoot, settle
from hitl_gym.safety.problem import INVALID, OUTSIDE, Request
from hitl_gym.support.checks import Array
from hitl_gym.support.kernels import Stage, inlined, kernel, stage


def bind_union(programs: Sequence[Program], request: Request) -> Stage:
    """The nearest answer of all the programs. Where none has a safe one, the first's."""
    width = max(len(program.near) for program in programs)
    tables = np.array([_padded(program.table.T, width).T for program in programs], order="C")
    normals, give = (
        np.array([_padded(program.constraints[k], width) for program in programs]) for k in (0, 1)
    )
    movable = np.array([len(program.constraints.give) for program in programs])
    shared = programs[0]._replace(near=np.arange(width))
    kept = np.zeros((2, len(request.machine)))
    return stage(_filter, (tables, normals, give, movable), shared, request, kept)


def _padded(rows: Array, count: int) -> Array:
    """With rows of zeros, which as faces always hold."""
    return np.concatenate([rows, np.zeros((count - len(rows), *rows.shape[1:]))])


@inlined
def _member(members: tuple[Array, Array, Array, Array], shared: Program, k: int) -> Program:
    tables, normals, give, movable = members
    faces = Constraints(normals[k][: movable[k]], give[k][: movable[k]])
    return Program(tables[k], faces, shared.near, shared.vectors, shared.work)


@kernel
def _filter(
    members: tuple[Array, Array, Array, Array], shared: Program, request: Request, kept: Array
) -> None:
    machine, status, scale = request.machine, request.status, shared.vectors[SCALE]
    proposed, best = kept[0], kept[1]
    for i in range(len(status)):
        fault, passes = status[i], False
        for k in range(len(members[3]) if 0 <= fault < INVALID else 0):
            program, passes = _member(members, shared, k), True
            for j in program.near[2 * len(machine) : fill_room(program, request, i)]:
                passes &= overshoot(program, request, j, i) <= 0.0
            if passes:
                break
        if passes or fault < 0:
            continue
        least, outcome = math.inf, OUTSIDE
        for r in range(len(machine)):
            proposed[r] = machine[r, i]
        for k in range(len(members[3])):
            program, distance = _member(members, shared, k), 0.0
            status[i] = fault
            settle(program, request, program.near[: fill_room(program, request, i)], i)
            for r in range(len(machine)):
                distance += ((machine[r, i] - proposed[r]) / scale[r]) ** 2
            better = status[i] < OUTSIDE and distance < least
            if better:
                least, outcome = distance, status[i]
            for r in range(len(machine)):
                best[r] = machine[r, i] if better or k == 0 else best[r]
                machine[r, i] = proposed[r]
        status[i] = outcome
        for r in range(len(machine)):
            machine[r, i] = best[r]
