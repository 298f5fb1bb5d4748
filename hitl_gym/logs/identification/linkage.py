"""The terms of a linkage, such as an arm of two links.

Its accelerations are M⁻¹(Bu − Cq̇ − Dq̇ − g), where the inertia M depends on the cosine of one joint.
A cubic in that cosine stands for the inverse. That takes many terms which are small on their own,
so a search that adds one at a time stops short of them.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

from hitl_gym.plants.equations import Equations, Factor, Term

_DEGREE = 3
_MOST_SPEEDS = 3


def linkage_terms(equations: Equations, columns: slice) -> Iterator[list[list[Term]]]:
    """Each state's terms, for each angle whose cosine changes what the commands' `columns` do."""
    rows, commands = equations.rows(), range(columns.start, columns.stop)
    driving = [term for term in equations.terms if any(f.column in commands for f in term)]
    speeds = [k for k, row in enumerate(rows) if set(row) & set(driving)]
    if equations.pose or not 2 <= len(speeds) <= _MOST_SPEEDS:
        return
    angles = {f.column for term in equations.terms for f in term if f.function in ("sin", "cos")}
    angles -= set(speeds)
    for joint in sorted(angles & {f.column for t in driving for f in t if f.function == "cos"}):
        sin, cos = Factor(joint, "sin"), Factor(joint, "cos")
        weights = [(Factor(k, name),) for k in sorted(angles - {joint}) for name in ("sin", "cos")]
        pairs = combinations_with_replacement(map(Factor, speeds), 2)
        forces: list[Term] = [(), *((Factor(k),) for k in (*speeds, *commands)), *weights]
        forces += [(sin, *term) for term in ((), *weights, *pairs)]
        terms = [tuple(sorted(f + (cos,) * k)) for f in forces for k in range(_DEGREE + 1)]
        yield [list(dict.fromkeys([*row, *terms * (k in speeds)])) for k, row in enumerate(rows)]
