"""Stages that are called from compiled code do what they do when called from Python."""

import copy
import ctypes
from functools import partial

import numba
import numpy as np
import pytest

from hitl_gym.support.chain import Chain, chained
from hitl_gym.support.kernels import in_order, joined_by, stage


@numba.njit
def record(numbers, nothing, arrays, out):
    for k, number in enumerate((numbers[0], 1.0 * numbers[1], 1.0 * numbers[2])):
        out[k] += number
    out[3] += arrays[0][1, 2] + arrays[1][-1] + (nothing is None)


@numba.njit
def refuse_negative(values):
    if values[0] < 0:
        raise ValueError("negative")


def test_every_kind_of_argument_arrives():
    arrays = (np.arange(12.0).reshape(3, 4).T, np.arange(9, dtype=np.int16)[::2])
    outs = np.zeros((2, 4))
    first, second = (stage(record, (-0.3, -7, True), None, arrays, out) for out in outs)
    (run,) = chained([first, first])
    run(), second(), second()
    assert outs[0].tolist() == outs[1].tolist() == [-0.6, -14, 2, 36]


def test_an_error_stops_the_run_and_a_trigger_hands_it_to_python():
    values, out, calls = np.ones(1), np.zeros(4), []
    count = stage(record, (1.0, 0, False), None, (np.zeros((2, 3)), np.zeros(1)), out)
    seldom = partial(calls.append, 1)
    seldom.trigger = check = stage(refuse_negative, values)
    (refusing,), (handing,) = chained([count, check, count]), chained([count, seldom, count])
    refusing(), handing()
    assert (out[0], calls) == (4, [])
    values[0] = -1
    with pytest.raises(ValueError, match="negative"):
        refusing()
    handing()
    assert (out[0], calls) == (7, [1])


holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))


@numba.njit
def has_gil(nothing):
    return holds_gil() != 0


@pytest.mark.parametrize("release", [False, True])
def test_a_chain_may_release_the_gil_and_gives_its_last_kernels_answer(release):
    with joined_by(partial(Chain, release=release)):
        run = in_order(stage(refuse_negative, np.ones(1)), stage(has_gil, None))
    assert run() is copy.deepcopy(run)() is (not release)
