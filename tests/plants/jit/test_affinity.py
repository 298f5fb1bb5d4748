"""Reading whether a function is affine in u, as users write them."""

import functools
import math

import numpy as np
import pytest

from hitl_gym.plants.jit.affinity import is_written_affine

B = np.eye(2)


def parts(x, force, mass=2.0):
    return np.diag(mass + x**2), force - np.sin(x)


def arm(x, u, shape):
    inertia, net = parts(x, force=shape(u))
    return np.concatenate((x[1:], np.linalg.solve(inertia, net)))


def looped(x, u, shape):
    out, last = np.zeros_like(u), 0.0
    for k in range(len(u)):
        out[k] += shape(last) * math.cos(x[k])
        last = u[k]
    return out


def listed(x, u, shape):
    thrust, torque = u
    rates = [x[k] * thrust for k in range(2)]
    rates.append(torque / max(x[0], 1.0))
    return shape(np.array(rates).sum()), *(B @ u)


def stored(x, u, shape):
    out = np.empty(2)
    out[0] = B.dot(u)[0]
    out[1] = np.where(x[0] > 0, shape(out[0]), -u[1])
    return out


class Boat:
    def __init__(self, shape):
        self.shape, self.drag = shape, 0.5

    def thrust(self, u):
        return self.shape(u[0])

    def __call__(self, x, u):
        return x[1], self.thrust(u) - self.drag * x[1] * abs(x[1])


@pytest.mark.parametrize("form", [arm, looped, listed, stored, Boat])
def test_any_use_of_the_input_but_a_sum_or_a_scaling_is_found(form):
    def affine(shape):
        made = Boat(shape) if form is Boat else functools.partial(form, shape=shape)
        return is_written_affine(made, [0, 1])

    assert affine(lambda v: 1 - 2 * v / 3)
    for shape in (np.tanh, abs, lambda v: v * v, lambda v: 1 / v, lambda v: v if v else 1.0):
        assert not affine(shape)
