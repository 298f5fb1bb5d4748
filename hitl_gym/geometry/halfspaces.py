"""Operations on the faces (H, h) of {x : Hx ≤ h}.

All but `scaled_faces` and `support` take coordinates of about unit size.
"""

import numpy as np

from hitl_gym.support.checks import Array

Faces = tuple[Array, Array]

LARGEST_HULL = 5
"""Up to this dimension one convex hull finds every needed face. Beyond it, each takes a program."""

_FLAT = 1e-12
_SOLVED, _INFEASIBLE = 1, -1  # daqp's exit flags


def stacked(*parts: Faces) -> Faces:
    """The intersection."""
    return np.vstack([H for H, _ in parts]), np.concatenate([h for _, h in parts])


def scaled_faces(faces: Faces, scale: Array) -> Faces:
    """The same faces, such that h − Hx is a distance in units of `scale` (n,)."""
    H, h = faces
    lengths = np.linalg.norm(H * scale, axis=1)
    lengths[lengths == 0] = 1.0
    return np.ascontiguousarray(H / lengths[:, None]), h / lengths


def support(faces: Faces, direction: Array) -> float:
    """max dᵀx: +∞ where the set is unbounded, −∞ if it is empty."""
    from scipy.optimize import linprog  # slow to import, and stepping never needs it

    H, h = faces
    scale = _usual_distances(faces)  # since HiGHS drops small entries, and has absolute tolerances
    size = np.abs(direction * scale).max() or 1.0
    result = linprog(
        -direction * scale / size,
        *_of_unit_normals((H * scale, h)),
        bounds=(None, None),
        options={"presolve": False},  # which cannot always tell unbounded from infeasible
    )
    return -result.fun * size if result.success else {2: -np.inf}.get(result.status, np.inf)


def _usual_distances(faces: Faces) -> Array:
    """For each axis, the median distance along it from 0 to the faces that cross it, or else 1."""
    H, h = np.abs(faces[0]), np.abs(faces[1])
    crossing = (1e-15 * H.max(axis=1, keepdims=True) < H) & (h > 0)[:, None]
    logs = [np.log(h[rows] / axis[rows]) for axis, rows in zip(H.T, crossing.T, strict=True)]
    return np.exp([np.median(values) if len(values) else 0.0 for values in logs])


def _of_unit_normals(faces: Faces) -> Faces:
    """As solvers need them: daqp drops a short row, and misreads a vector with gaps in memory."""
    H, h = faces
    lengths = np.where(H.any(axis=1), np.linalg.norm(H, axis=1), 1.0)
    return np.ascontiguousarray(H / lengths[:, None]), h / lengths


def _project_origin(faces: Faces) -> tuple[Array, int]:
    import daqp

    n = faces[0].shape[1]
    point, _, flag, _ = daqp.solve(np.eye(n), np.zeros(n), *_of_unit_normals(faces))
    return point, flag


def implies(faces: Faces, normal: Array, offset: float) -> bool:
    """Whether normal·x < offset all over the set, by more than about 1e-6. False if in doubt."""
    return _project_origin(stacked(faces, (-normal[None], np.array([-offset]))))[1] == _INFEASIBLE


def nearest_point(faces: Faces) -> Array | None:
    """The point of the set that is nearest to 0. None if there is none, or if in doubt."""
    point, flag = _project_origin(faces)
    return point if flag == _SOLVED else None


def redundant(faces: Faces) -> Array:
    """Which faces do not touch the set."""
    import daqp

    return np.asarray(daqp.minrep(*_of_unit_normals(faces))) == 1


def deepest_point(faces: Faces) -> Array | None:
    """The centre of the largest ball inside, of radius up to 1. None if there is no interior."""
    from scipy.optimize import linprog

    H, h = faces
    n = H.shape[1]
    rows = np.column_stack([H, np.linalg.norm(H, axis=1)])
    result = linprog(-np.eye(n + 1)[n], rows, h, bounds=[*[(None, None)] * n, (None, 1.0)])
    return result.x[:n] if result.success and result.x[n] > 1e-6 else None


def _polar(faces: Faces, inside: Array) -> Array:
    """Each Hⱼ/(hⱼ − Hⱼ·inside), and then 0, in the space that they span.

    Their hull is the polar set: its vertices are the needed faces, and its edges join neighbours.
    """
    H, h = faces
    polar = H / np.maximum(h - H @ inside, _FLAT)[:, None]
    _, sizes, axes = np.linalg.svd(polar, full_matrices=False)
    spanned = sizes > 1e-10 * sizes.max(initial=0.0)
    return np.vstack([polar @ axes[spanned].T / sizes[spanned], np.zeros(spanned.sum())])


def _facets(points: Array) -> Array:
    """The indices of the points of each simplex on their hull."""
    from scipy.spatial import ConvexHull

    if points.shape[1] < 2:
        return np.concatenate([points.argmin(axis=0), points.argmax(axis=0)])[None]
    return ConvexHull(points, qhull_options="Qt Q12").simplices


def needed_faces(faces: Faces, inside: Array) -> Array:
    """The sorted indices of the faces that shape the set, given a point strictly `inside` it."""
    points, count = _polar(faces, inside), len(faces[1])
    if points.shape[1] <= LARGEST_HULL:
        corners = np.unique(_facets(points))
        return corners[corners < count]
    return np.flatnonzero(~redundant((points[:-1], np.ones(count))))


def cut_down(faces: Faces, cuts: Faces, target: Faces, inside: Array) -> Faces:
    """`faces` and only as many of `cuts` as bring the set within `target`, as all of them do."""
    from scipy.spatial import ConvexHull

    H, h = stacked(faces, cuts)
    points = _polar(stacked(faces, cuts, target), inside)
    offered, wanted = points[: len(h)], points[len(h) : -1]
    kept = np.arange(len(faces[1]))
    while 2 <= points.shape[1] <= LARGEST_HULL:
        hull = ConvexHull(np.vstack([offered[kept], points[-1]]), qhull_options="Qt Q12")
        normals, offsets = hull.equations[:, :-1], hull.equations[:, -1]
        beyond = wanted @ normals.T + offsets
        if not (missed := beyond.max(axis=1) > _FLAT).any():
            return H[kept], h[kept]
        # Only a few at a time, since neighbouring sides would each pick nearly the same cut.
        worst = np.flatnonzero(missed)[np.argsort(-beyond.max(axis=1)[missed])]
        sides = beyond[worst[:: 1 + len(worst) // 12]].argmax(axis=1)
        if not len(added := np.setdiff1d((offered @ normals[sides].T).argmax(axis=0), kept)):
            break
        kept = np.union1d(kept, added)
    return H, h


def reduced(faces: Faces, guess: Array | None = None) -> tuple[Faces, Array] | None:
    """The same set by its needed faces, of unit normal, and a point inside. None if it is empty.

    A `guess` that is well inside saves an LP.
    """
    H, h = faces
    lengths = np.linalg.norm(H, axis=1)
    real = lengths > _FLAT
    if (h[~real] < 0).any():
        return None
    H, h = H[real] / lengths[real, None], h[real] / lengths[real]
    inside = guess if guess is not None and (h - H @ guess > 0.02).all() else deepest_point((H, h))
    if inside is None:
        return None
    kept = needed_faces((H, h), inside)
    return (H[kept], h[kept]), inside


def swept(faces: Faces, direction: Array, low: float, high: float, guess: Array) -> Faces:
    """{x : x + s·direction is in the set for some s in [low, high]}, by Fourier-Motzkin.

    If `guess` is inside the set, only neighbouring faces need to be paired.
    """
    H, h = faces
    gain = H @ direction
    paired = (gain > _FLAT)[:, None] & (gain < -_FLAT)
    if paired.sum() > 100 and (h - H @ guess > 1e-3).all():
        polar = _polar(faces, guess)
        if polar.shape[1] <= LARGEST_HULL:
            facets, neighbours = _facets(polar), np.zeros((len(h) + 1,) * 2, np.bool_)
            neighbours[facets[:, :, None], facets[:, None]] = True
            paired &= neighbours[:-1, :-1]
    up, down = np.nonzero(paired)
    share = gain[up] / (gain[up] - gain[down])
    ridges = H[up] + share[:, None] * (H[down] - H[up]), h[up] + share * (h[down] - h[up])
    return stacked((H, h - np.minimum(gain * low, gain * high)), ridges)
