import functools
import importlib
import math
import pickle
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import hitl_gym as hg
from hitl_gym.evaluation.sweep.fingerprint import fingerprint
from hitl_gym.support.portable import Portable

MASS, DISTANCE, SUN = 80, 150_000_000_000, 2 * 10**30


def inverse_square(r):
    return r**-2


def cube(r):
    return r * r * r


def with_integers(x):
    series = 0.0
    for k in range(4):
        series += 2**-k * x[0]
    return (
        MASS**-1 * x[0] + inverse_square(MASS) + pow(MASS, -3),
        SUN / (DISTANCE * DISTANCE * DISTANCE) * x[MASS // 40 - 2**0],
        series + (cube(DISTANCE) * 1e-33 if 12.34 < x[2] < 12.35 else 0.0),
    )


def test_integers_give_pythons_answer_even_on_a_rare_branch(recwarn):
    plant = hg.ControlAffinePlant(with_integers, [0, 0, 1], states=3)
    states = np.array([[0.5, -2.0, 1.0], [3.0, 4.0, 12.345]])
    for x in states:
        np.testing.assert_allclose(plant.rate(x), with_integers(x), rtol=1e-14)
    assert not recwarn.list


def test_a_function_that_compiles_to_other_numbers_runs_as_python():
    def drift(x):  # numba's shift wraps at 64 bits
        return (float(3 << (63 if x[0] > 1000 else 0)),)

    with pytest.warns(UserWarning, match="in Python, but .* compiled"):
        plant = hg.ControlAffinePlant(drift, [1], states=1)
    assert plant.rate([2000.0]).item() == 3 * 2**63


def test_rounding_and_endless_iterations_far_away_do_not_stop_compiling(recwarn):
    def drift(x):
        while abs(x[1]) > 100:
            pass
        return (1 - math.cos(x[0])) / x[0] ** 2, math.sin(4 * x[0] ** 4) + x[1] * 0.1 - x[1] / 10

    hg.ControlAffinePlant(drift, [0, 1], states=2, substeps=1)
    assert not recwarn.list


@pytest.mark.filterwarnings("ignore:the plant's functions do not compile")
@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_inside_python_dynamics_stops_the_step(stop):
    def interrupt():
        raise stop

    actions = {True: interrupt, False: float}
    plant = hg.ControlAffinePlant(lambda x: [actions[x[0] == 7]()], [1], states=1)
    with pytest.raises(stop):
        plant.step([7.0])
    assert plant.step([1.0]).item() == 1


MODULE = """
import functools, numpy as np, settings_of_a_user as settings
GAIN, TABLE, ROW = 1.0, {"k": [1.0]}, np.ones(1)

class Base:
    k = 1.0
    def value(self):
        return self.k * GAIN

class Car(Base):
    def value(self):
        return super().value() * self.own

car = Car()
car.own = 1.0

@functools.cache
def cached():
    return GAIN

def helper(row=ROW):
    return row[0] * TABLE["k"][0] * settings.K * getattr(settings, "twice")() * cached()

def law(*arguments):
    return [helper() * car.value()]
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "model_of_a_user.py").write_text(MODULE)
    (tmp_path / "settings_of_a_user.py").write_text("K = 1.0\ndef twice(): return 2 * K")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("model_of_a_user")
    del sys.modules["model_of_a_user"], sys.modules["settings_of_a_user"]


EDITS = ["GAIN", "TABLE['k'][0]", "ROW[0]", "Base.k", "car.own", "settings.K"]


@pytest.mark.parametrize("edit", EDITS)
def test_a_function_keeps_what_it_read_in_pickles_and_fingerprints(module, edit):
    before = Portable(module.law)
    digest = fingerprint(before)
    exec(f"{edit} = 3.0", vars(module))
    after = Portable(module.law)
    copies = [pickle.loads(pickle.dumps(held)) for held in (before, after)]
    assert before.function() == copies[0].function() == [2.0]
    assert after.function() == copies[1].function() == module.law() != [2.0]
    assert digest == fingerprint(before) != fingerprint(after)


def test_closures_methods_and_partials_keep_their_values():
    @dataclass
    class Spring:
        k: float

        def force(self):
            return self.k

    spring, ks, held = Spring(0.0), [0.0], []
    for k in (1.0, 2.0):
        spring.k = ks[0] = k
        held += map(Portable, (lambda: k, spring.force, functools.partial(sum, ks)))  # noqa: B023
    assert [pickle.loads(pickle.dumps(one)).function() for one in held] == [1, 1, 1, 2, 2, 2]


def test_a_script_shares_its_globals_and_a_worker_gets_them_as_they_stand(module):
    cart = hg.LinearPlant([[1.0]], [1.0])
    human = hg.BatchScriptedHuman(module.law)
    module.car.own = 5.0
    sent = pickle.dumps(human)
    module.car.own = 1.0  # as in a worker that imports the module
    inputs = [h.mean_input(cart, np.zeros((1, 1))).item() for h in (pickle.loads(sent), human)]
    assert inputs == [10, 2]


def test_added_truth_values_mean_what_they_do_in_numpy():
    def drift(x):
        return x[1], -1.0 * ((120 < x[0] < 150) + (140 < x[0] < 170)) * x[1]

    with pytest.warns(UserWarning, match="two truth values are added"):
        plant = hg.ControlAffinePlant(drift, [0, 1], states=2)
    assert plant.rate([145.0, 10.0]).tolist() == [10.0, -10.0]
