"""What holds for any plant, limits and logs, from reading them to predicting."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hitl_gym as hg
from hitl_gym.humans.fitted.model import METHODS
from hitl_gym.humans.paper import mass_beyond
from hitl_gym.mixtures.constraint import confidence_radius

TRIALS, STEPS = 8, 60
SEEDS = st.integers(0, 2**32)


@dataclass(frozen=True)
class Study:
    plant: hg.LinearPlant
    frame: pd.DataFrame

    def fit(self, method, **options):
        logs = hg.read_logs(self.frame, self.plant)
        return logs, hg.fit_human(logs, method=method, restarts=2, **options)

    def __repr__(self):
        return f"{self.plant} within {self.plant.human_limits}"


@st.composite
def studies(draw, keys=False):
    """A stable plant, limits on either side or none, and a person with feedback and memory."""
    n, m, rng = draw(st.integers(1, 5)), draw(st.integers(1, 3)), np.random.default_rng(draw(SEEDS))
    A, B = 0.9 * np.linalg.qr(rng.normal(size=(n, n)))[0], 0.2 * rng.normal(size=(n, m))
    reach = np.where(rng.random((2, m)) < 0.75, rng.uniform(0.3, 2, (2, m)), np.inf)
    plant = hg.LinearPlant(A, B, dt=rng.choice([0.02, 0.1]), human_limits=(-reach[0], reach[1]))
    x, wish, (memory, gain), rows = rng.normal(size=(TRIALS, n)), 0.0, rng.random(2), []
    for k in range(STEPS):
        wish = memory * wish - gain * x @ A.T @ B + rng.normal(np.sin(k / 9), 1, (TRIALS, m)) / 3
        u = plant.human_limits.clip(wish) if not keys else np.sign(wish.round()) * 0.3
        rows.append(np.column_stack([range(TRIALS), [k * plant.dt] * TRIALS, x, u]))
        x = plant.step(x, u) + 1e-3 * rng.normal(size=x.shape)
    columns = ["trial", "t", *plant.states, *plant.inputs]
    return Study(plant, pd.DataFrame(np.vstack(rows), columns=columns))


class Units:
    """x becomes `x`·x + `x0`, u becomes `u`·u + `u0`, and t becomes `t`·t."""

    def __init__(self, plant, seed, offsets):
        rng, sizes = np.random.default_rng(seed), (plant.n_states, plant.n_human)
        self.x, self.u = (10 ** rng.uniform(-6, 6, size) for size in sizes)
        self.x0, self.u0 = (offsets * s * rng.uniform(-100, 100, len(s)) for s in (self.x, self.u))
        self.t = 10 ** rng.uniform(-2, 2)

    def of(self, study):
        own, frame = study.plant, study.frame.assign(t=study.frame.t * self.t)
        frame[own.states] = frame[own.states] * self.x + self.x0
        frame[own.inputs] = frame[own.inputs] * self.u + self.u0
        A, B = self.x[:, None] * own.A / self.x, self.x[:, None] * own.B_human / self.u
        limits = np.array([own.human_limits.low, own.human_limits.high]) * self.u + self.u0
        plant = hg.LinearPlant(
            A,
            B,
            dt=own.dt * self.t,
            human_limits=limits,
            B_disturbance=self.x0 - A @ self.x0 - B @ self.u0,
            disturbance_limits=(1, 1 + 1e-9),
        )
        return Study(plant, frame)


def belief_at(human, logs, row):
    past = logs.inputs[row - logs.rows_before[row] : row]
    return human.predict(logs.states[row], logs.t[row], past)


@given(studies(), st.sampled_from(METHODS), st.sampled_from([0.9, 0.997]), st.integers(1, 6))
def test_fitted_components_obey_their_constraints(study, method, confidence, components):
    logs, human = study.fit(method, confidence=confidence, components=components)
    mixture, limits = human.mixture, study.plant.human_limits
    assert len(mixture) == components
    assert mixture.weights.min() > 0
    assert np.linalg.eigvalsh(mixture.covariances).min() > 0
    assert limits.contains(hg.simulate_logs(human, logs, 4).inputs).all()
    belief = belief_at(human, logs, 30)
    if method == "censored":
        assert limits.contains([*belief.interval(0.9999), *belief.sample(200, 0)]).all()
    elif method == "unconstrained":
        np.testing.assert_allclose(mixture.mean[1:], logs.inputs.mean(axis=0), atol=1e-9)
    elif limited := np.isfinite([limits.low, limits.high]).any(axis=0).sum():
        deviations = np.sqrt(mixture.covariances.diagonal(axis1=1, axis2=2))[:, 1:]
        reach = (1 - 1e-6) * confidence_radius(confidence, limited) * deviations
        assert limits.contains([mixture.means[:, 1:] - reach, mixture.means[:, 1:] + reach]).all()
        assert mass_beyond(mixture, limits, np.unique(logs.t)).max() <= 1.05 * (1 - confidence)


@settings(max_examples=12)
@given(studies(), st.sampled_from(METHODS), SEEDS)
def test_save_then_load_changes_nothing(tmp_path_factory, study, method, seed):
    study = Units(study.plant, seed, offsets=True).of(study)
    study.frame["glare, °"] = np.cos(np.arange(TRIALS * STEPS))
    context = ["glare, °"] if method == "censored" else []
    (logs, human), folder = (
        study.fit(method, components=4, context=context),
        tmp_path_factory.mktemp("h"),
    )
    human.save(folder / "first.json")
    loaded = hg.load_human(folder / "first.json")
    loaded.save(folder / "second.json")
    assert (folder / "first.json").read_bytes() == (folder / "second.json").read_bytes()
    assert np.array_equal(*(belief_at(h, logs, 30).sample(5, 0) for h in (human, loaded)))
    assert np.array_equal(*(hg.simulate_logs(h, logs, 2).inputs for h in (human, loaded)))
    logs.to_frame().to_csv(folder / "logs.csv", index=False)
    again = hg.read_logs(folder / "logs.csv", study.plant)
    pd.testing.assert_frame_equal(again.to_frame(), logs.to_frame(), check_exact=True)


@given(studies(), SEEDS, st.booleans(), st.sampled_from([0.0, 0.2]))
def test_other_units_rescale_the_logs_even_with_jitter_and_gaps(study, seed, offsets, jitter):
    rng, size = np.random.default_rng(seed), TRIALS * STEPS
    frame = study.frame.assign(t=study.frame.t + study.plant.dt * jitter * rng.random(size))
    study, units = (
        replace(study, frame=frame[rng.random(size) > 0.1]),
        Units(study.plant, seed, offsets),
    )
    plain, other = (hg.read_logs(each.frame, each.plant) for each in (study, units.of(study)))
    assert np.array_equal(other.bounds, plain.bounds)
    np.testing.assert_allclose(other.t / units.t, plain.t, atol=1e-9)
    np.testing.assert_allclose((other.states - units.x0) / units.x, plain.states, atol=1e-9)
    np.testing.assert_allclose((other.inputs - units.u0) / units.u, plain.inputs, atol=1e-9)


@given(studies(), SEEDS, st.booleans())
def test_other_units_rescale_the_identified_plant(study, seed, offsets):
    own, found = study.plant, []
    for units in (Units(own, seed, offsets), Units(own, seed + 1, offsets)):
        scaled = units.of(study)
        plant = hg.identify_plant(scaled.frame, own.states, own.inputs, scaled.plant.dt)
        gains = np.hstack([plant.A * units.x, plant.B_human * units.u]) / units.x[:, None]
        widths = plant.disturbance_limits.half_widths[plant.residual_columns] / units.x
        found.append(np.column_stack([gains, widths]))
    np.testing.assert_allclose(*found, atol=1e-7)
    np.testing.assert_allclose(gains, np.hstack([own.A, own.B_human]), atol=0.01)


@settings(max_examples=16)
@given(studies(), st.sampled_from(METHODS), SEEDS, st.booleans(), st.sampled_from([None, 6]))
def test_other_units_rescale_a_fit_and_its_beliefs(study, method, seed, offsets, components):
    assert_rescaled(study, seed, offsets, method, components)


@settings(max_examples=8)
@given(studies(keys=True), SEEDS, st.booleans())
def test_other_units_rescale_a_fit_to_keys(study, seed, offsets):
    assert_rescaled(study, seed, offsets, "censored", None)


def assert_rescaled(study, seed, offsets, method, components):
    units = Units(study.plant, seed, offsets)
    (logs, human), (other_logs, other) = (
        each.fit(method, components=components) for each in (study, units.of(study))
    )
    assert (repr(other), other.sharpness) == (repr(human), human.sharpness)
    for row in (0, 1, 30, len(logs) - 1):
        plain, rescaled = belief_at(human, logs, row), belief_at(other, other_logs, row)
        assert rescaled.status == plain.status
        for answer in (lambda belief: belief.interval(0.9), lambda belief: belief.sample(3, 0)):
            found = (answer(rescaled) - units.u0) / units.u
            np.testing.assert_allclose(found, answer(plain), atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("each_trial", [0.0, 0.1])
def test_an_input_that_never_moves_is_predicted_to_stay_in_any_units(method, each_trial):
    logs, unit = hg.paper_logs(4, "ar"), np.array([1.0, 1e-5])
    limits = np.array([logs.plant.human_limits.low, logs.plant.human_limits.high]) * unit
    inputs = np.column_stack([logs.inputs[:, 0], each_trial * logs.run_of_row]) * unit
    logs = replace(logs, plant=logs.plant.replace(human_limits=limits), inputs=inputs)
    human = hg.fit_human(logs, method=method, components=2, restarts=1)
    ends = np.array(belief_at(human, logs, 150).interval()) / unit
    ignores_the_past = human.cues.lags == 0
    assert np.abs(ends[:, 1] - each_trial).max() < 1e-4 + 4 * each_trial * ignores_the_past
