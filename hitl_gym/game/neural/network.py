"""A value function that is a sum of squares, and zero at the origin."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import exp
from hitl_gym.support.kernels import kernel

Weights = Mapping[str, Any]
"""Arrays of numpy or tensors of torch: `value_and_gradient` serves both."""

_NEAR = 0.02  # of the way from a face to the origin: farther in, its feature is the barrier's log
_FACE_SCALE = 0.4


class Encoding(NamedTuple):
    """What the network sees: x/scale, and how near x is to each face of the safe set."""

    scale: Any  # (n,)
    faces: Any  # (faces, n), such that the safe set is faces·x ≤ 1

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """The features (k, n + faces), zero at the origin, and the faces' slopes (k, faces)."""
        gap = (1.0 - x @ self.faces.T) / _NEAR
        nearness = _FACE_SCALE * (np.arcsinh(1 / _NEAR) - np.arcsinh(gap))
        return np.hstack([x / self.scale, nearness]), _FACE_SCALE / _NEAR / np.sqrt(1 + gap**2)


def initial_weights(
    encoding: Encoding, P: Array, width: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Weights whose value is xᵀPx near the origin, and a barrier's square towards a face."""
    n, features = len(P), len(P) + len(encoding.faces)
    root = encoding.scale[:, None] * np.linalg.cholesky(P)
    size, outputs = np.linalg.norm(root) / n**0.5, 2 * n + 4
    # The faces' features stand for the state in each direction that has a face.
    slopes = _FACE_SCALE * encoding.faces * encoding.scale
    normals = slopes / np.linalg.norm(slopes, axis=1, keepdims=True)
    of_faces = normals @ np.linalg.pinv(slopes.T @ normals)
    direct = np.vstack([np.eye(n) - slopes.T @ of_faces, of_faces]) @ root / size
    return {
        "direct": np.pad(direct, ((0, 0), (0, outputs - n))),
        "first": rng.normal(0, 1.5 / features**0.5, (features, width)),
        "first_bias": rng.normal(0, 0.5, width),
        "second": rng.normal(0, 1 / width**0.5, (width, width)),
        "second_bias": rng.normal(0, 0.2, width),
        "last": rng.normal(0, 0.001 / width**0.5, (width, outputs)),
        "size": np.array(size),
    }


@kernel
def _squash(sums: Array, bias: Array) -> None:
    """sums = tanh(sums + bias), by rows. In double precision numpy's own takes 5x as long."""
    for i in range(len(sums)):
        for j in range(len(bias)):
            sums[i, j] = 1.0 - 2.0 / (exp(2.0 * (sums[i, j] + bias[j])) + 1.0)


def _layer(inputs: Any, matrix: Any, bias: Any) -> Any:
    sums = inputs @ matrix
    if not isinstance(sums, np.ndarray):
        return (sums + bias).tanh()
    _squash(sums, bias)
    return sums


def layers(w: Weights, features: Any) -> tuple[Any, Any, Any]:
    """The two hidden layers of the network N, and the root φ·direct + N(φ) − N(0)."""
    first, resting = (_layer(f, w["first"], w["first_bias"]) for f in (features, 0 * features[:1]))
    second, resting = (_layer(h, w["second"], w["second_bias"]) for h in (first, resting))
    return first, second, features @ w["direct"] + (second @ w["last"] - resting @ w["last"])


def value_and_gradient(
    w: Weights, encoding: Encoding, features: Any, slopes: Any
) -> tuple[Any, Any]:
    """V = size²·‖root‖², (k,), and ∂V/∂x, (k, n)."""
    (first, second, root), n = layers(w, features), len(encoding.scale)
    back = ((root @ w["last"].T) * (1 - second * second)) @ w["second"].T
    back = (back * (1 - first * first)) @ w["first"].T + root @ w["direct"].T
    gradient = back[:, :n] / encoding.scale + (back[:, n:] * slopes) @ encoding.faces
    return w["size"] ** 2 * (root * root).sum(1), 2 * w["size"] ** 2 * gradient
