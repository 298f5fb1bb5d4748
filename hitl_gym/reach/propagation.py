"""The reachability paper's sets: a human model pushed through the plant, with no calibration."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.safe_set import SafeSet
from hitl_gym.humans.base import Human, as_human
from hitl_gym.humans.rollout import Rollout
from hitl_gym.logs.trials import Logs
from hitl_gym.plants.base import Plant
from hitl_gym.plants.command import pass_on
from hitl_gym.plants.margin import Margin
from hitl_gym.reach.commands import as_past_machine, as_state, latest, machine_sequence
from hitl_gym.reach.disturbances import as_logged, within_limits
from hitl_gym.reach.laws import disturbed_laws, state_laws
from hitl_gym.reach.monte_carlo.rollouts import check_size
from hitl_gym.reach.monte_carlo.tilting import tilted_risk
from hitl_gym.reach.regions import Region
from hitl_gym.reach.tube import Tube, angles_among, leaving, on_branch, sampled_tube, unwrapped
from hitl_gym.reach.worst_case import output_indices
from hitl_gym.support.checks import Array, as_array, as_count, as_past, as_probability
from hitl_gym.support.limits import MAX_HORIZON, MAX_KEPT_COMPONENTS
from hitl_gym.support.noise import KEY_STRIDE
from hitl_gym.support.status import Status

_SAMPLES, _TILTED = 4096, 1024
_SMALL = 0.05  # risk
_RECENT = 4  # steps of the past whose draws are tilted too


def propagate(
    plant: Plant,
    human: Human,
    x: ArrayLike,
    t: float = 0.0,
    horizon: int = 10,
    *,
    outputs: Sequence[str] | None = None,
    confidence: float = 0.95,
    past_inputs: ArrayLike | None = None,
    machine: ArrayLike | None = None,
    past_machine: ArrayLike | None = None,
    disturbance: Human | Logs | None = None,
    components: int = 4,
    seed: int = 0,
) -> Tube:
    """The tube within which the simulated `human` keeps `plant`, from the state `x` at time `t`.

    Each step's set holds `confidence` of the model's paths. That is true of real people only as far
    as the model is; `fit_predictor` gives sets that are calibrated on them. On a linear plant with
    no delay, the paper's models are propagated as mixtures, with `components` kept at each step and
    the disturbances' effect taken as one Gaussian. Anything else uses 4,096 sampled paths.

    The tube's risk is always an unbiased count over sampled paths. Below about 5%, those are pushed
    toward the edge of the safe set and weighted, so that a risk of 0.001 is good to about a tenth
    of itself. That needs a human whose noise is Gaussian draws, as a `ReachabilityMonitor` does.

    `machine` is one input to hold, or one for each step. `disturbance` is a `Human` that drives the
    plant's disturbances, or `Logs`, whose disturbances and residuals are replayed. By default each
    disturbance and residual is drawn anew within its limits at every step, with a mean of zero if
    zero lies inside them. One without limits is refused.

    With a delay, the last of `past_inputs` and `past_machine` are still to act. Those not given are
    drawn from the model for the human, back to the time 0, and are zero for the machine.
    """
    model = Propagator(plant, human, horizon, outputs, confidence, disturbance, components, seed)
    return model.tube(x, t, past_inputs, machine, past_machine)


class Propagator:
    """`propagate`, set up once for many moments."""

    def __init__(
        self,
        plant: Plant,
        human: Human,
        horizon: int,
        outputs: Sequence[str] | None,
        confidence: float,
        disturbance: Human | Logs | None,
        components: int = 4,
        seed: int = 0,
    ) -> None:
        if not isinstance(plant, Plant):
            raise ValueError(f"plant must be a hitl_gym.Plant; got {plant!r:.60}")
        self._horizon = as_count(horizon, "horizon", 1, MAX_HORIZON)
        self._components = as_count(components, "components", 1, MAX_KEPT_COMPONENTS)
        self._confidence = as_probability(confidence, "confidence")
        self._shown = output_indices(plant, outputs)
        self._names = [plant.states[index] for index in self._shown]
        self._angles = angles_among(plant, self._shown)
        check_size(_SAMPLES, self._horizon, len(self._shown))
        rng = np.random.default_rng(as_count(seed, "seed", 0))
        self._keys = rng.integers(2**64, size=_SAMPLES, dtype=np.uint64)
        driver, self._pushes = None, None
        if disturbance is None:
            self._pushes = within_limits(plant, self._horizon, _SAMPLES, rng)
        elif isinstance(disturbance, Logs):
            self._pushes = as_logged(plant, disturbance, self._horizon, _SAMPLES, rng)
            plant = self._pushes.plant
        else:
            driver = as_human(disturbance, "disturbance").for_rollouts()
        self._plant, self._human = plant, as_human(human)
        self._drivers, self._seed = (human.for_rollouts(), driver), seed
        self._trial = Rollout(plant, _TILTED, *self._drivers, scouts=np.zeros(_TILTED, np.bool_))

    def tube(
        self,
        x: ArrayLike,
        t: float,
        past_inputs: ArrayLike | None,
        machine: ArrayLike | None,
        past_machine: ArrayLike | None = None,
    ) -> Tube:
        plant, human, horizon = self._plant, self._human, self._horizon
        state, time = as_state(x, plant), float(as_array(t, "t", ()))
        past = as_past(past_inputs, plant.inputs, "past_inputs")
        inputs = machine_sequence(plant, machine, horizon)
        recent = past[max(len(past) - max(human.longest_memory, plant.delay), 0) :]
        earlier = as_past_machine(past_machine, plant)
        stated = (self._names, self._confidence)

        follow = partial(self._paths, state, time, recent, earlier, inputs)

        @cache
        def sampled() -> Tube:
            paths = follow(self._rollout, self._keys)
            return sampled_tube(paths, *stated, angles=self._angles)

        def risk(safe_set: SafeSet) -> float:
            small = self._small_risk(follow, safe_set, horizon + min(len(recent), _RECENT))
            return sampled().risk(safe_set) if small is None else small

        belief, linear = human.input_belief(state, time, past), plant.linear
        exact = belief and not belief.clipped and human.open_loop and self._pushes
        if not exact or linear is None or plant.delay:
            if not self._trial.batch.normals:  # then every use needs them, so fail early
                sampled()
            status = belief.status if belief else Status.OK
            return Tube(
                horizon, lambda k: sampled().at(k), risk, *stated, "step", status, self._angles
            )
        times = (time + step * plant.dt for step in range(horizon))
        beliefs = [each for t in times if (each := human.input_belief(state, t, None))]
        laws = state_laws(linear, state, [belief.mixture for belief in beliefs], self._components)
        shifts, spreads = self._disturbed
        response, shifts = np.zeros_like(state), shifts.copy()
        for shift, push in zip(shifts, inputs @ linear.B_machine.T, strict=True):
            response = linear.A @ response + push
            shift += response[self._shown]

        def region(step: int) -> Region:
            k, law = step - 1, laws[step - 1].marginal(self._shown)
            moved = (law.means + shifts[k], law.covariances + spreads[k])
            return Region(
                law.weights, *moved, self._confidence, names=self._names, angles=self._angles
            )

        return Tube(
            horizon,
            region,
            risk,
            outputs=self._names,
            confidence=self._confidence,
            status=max(belief.status for belief in beliefs),
            angles=self._angles,
        )

    @cached_property
    def _rollout(self) -> Rollout:
        return Rollout(self._plant, _SAMPLES, *self._drivers)

    def _small_risk(
        self, follow: Callable[..., Array], safe_set: SafeSet, steps: int
    ) -> float | None:
        """None unless some plain paths, which are not counted, show that tilting would help."""
        if not (draws := sum(map(len, self._trial.batch.normals))):
            return None
        rng = np.random.default_rng([self._seed, 1])

        def paths_of(z: Array) -> Array:
            paths = follow(self._trial, rng.integers(2**64, size=_TILTED, dtype=np.uint64), z, rng)
            return on_branch(paths, safe_set, self._names, self._angles)

        left = partial(leaving, safe_set=safe_set, angles=self._angles)
        paths = paths_of(z := rng.standard_normal((steps, draws, _TILTED)))
        if left(paths).mean() >= _SMALL:
            return None
        return tilted_risk(Margin.of(safe_set), z, paths, lambda z: left(paths_of(z)), rng)

    @cached_property
    def _disturbed(self) -> tuple[Array, Array]:
        assert self._pushes is not None
        return disturbed_laws(self._pushes, self._horizon, self._shown)

    def _paths(
        self,
        state: Array,
        time: float,
        past: Array,
        past_machine: Array,
        machine: Array,
        rollout: Rollout,
        keys: Array,
        z: Any = None,
        rng: Any = None,
    ) -> Array:
        """(samples, horizon, outputs). `z` is the last steps' normal draws; `rng` gives others."""
        batch, pushes = rollout.batch, self._pushes
        paths = np.empty((1 + self._horizon, len(self._shown), batch.size))
        if pushes and z is not None:
            pushes = pushes._replace(starts=rng.choice(pushes.starts, batch.size))

        def give_draws(before_the_end: int) -> None:
            if z is not None:
                rows = (
                    z[-before_the_end]
                    if before_the_end <= len(z)
                    else rng.standard_normal(z.shape[1:])
                )
                for normals in batch.normals:
                    normals[:], rows = rows[: len(normals)], rows[len(normals) :]

        for memory in batch.memories:
            memory[...] = 0
        batch.state.T[:], batch.keys[:] = state, keys
        plant, acted = self._plant, np.empty_like(batch.human_input)
        drawn = max(min(plant.delay, round(time / plant.dt)) - len(past), 0)
        lived = drawn + len(past)
        batch.epoch[:] = time - lived * plant.dt
        batch.pending_machine.T[:] = latest(past_machine, plant.delay).ravel()
        # Each path lives through the past itself, so that each has a hidden memory of its own.
        for step, felt in enumerate(latest(past_machine, lived + 1)):
            batch.steps[:], batch.time[0] = step, batch.epoch[0] + step * plant.dt
            batch.machine_input.T[:] = felt
            if step < lived:
                give_draws(self._horizon + lived - step)
                rollout.choose()
                if step >= drawn:
                    batch.human_choice.T[:] = past[step - drawn]
                batch.human_input[:] = batch.human_choice
                if plant.delay:
                    batch.human_input.T[:] = plant.human_limits.clip(batch.human_choice.T)
                    pass_on(batch.human_input, batch.pending_human, acted)
                batch.keys += KEY_STRIDE
        paths[0] = state[self._shown, None]
        for k, held in enumerate(machine):
            give_draws(self._horizon - k)
            rollout.step(held, pushes.at(k).T if pushes else None)
            paths[k + 1] = batch.state[self._shown]
        return unwrapped(paths.transpose(2, 0, 1), self._angles)[:, 1:]
