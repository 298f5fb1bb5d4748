"""Pick a method for a problem, and build its certificate once in a process."""

import hashlib
import pickle
import warnings
from contextlib import suppress

import cloudpickle
import numpy as np

from hitl_gym.geometry.halfspaces import support
from hitl_gym.plants.base import Plant
from hitl_gym.plants.linear import LinearPlant
from hitl_gym.safety.backup.filter import BackupCertificate
from hitl_gym.safety.grid.filter import GridCertificate
from hitl_gym.safety.polytope.filter import PolytopeCertificate
from hitl_gym.safety.polytope.unsteered import unsteered_states
from hitl_gym.safety.problem import Certificate, NoGuaranteeError, SafetyProblem
from hitl_gym.safety.stopping.filter import StoppingCertificate
from hitl_gym.safety.storage import SavedCertificate, check_traits, code_digest, traits_of
from hitl_gym.safety.tolerance import what_would_do
from hitl_gym.support.checks import as_choice
from hitl_gym.support.limits import MAX_GRID_STATES

METHODS = ("polytope", "grid", "backup")
_REMEMBERED = 16
_built: dict[bytes, Certificate] = {}


def certify(problem: SafetyProblem, method: str | None = None) -> Certificate:
    """The certificate of `method`, or of the first that suits the plant and can be built."""
    methods = _suited(problem) if method is None else [as_choice(method, "method", METHODS)]
    if (key := _fingerprint(problem, methods)) is None:
        return _certified(problem, methods)
    _built[key] = certificate = _built.pop(key, None) or _certified(problem, methods)
    if len(_built) > _REMEMBERED:
        del _built[next(iter(_built))]
    return certificate


def reuse(given: Certificate | SavedCertificate, problem: SafetyProblem) -> Certificate:
    """A certificate that is already built, if it was built for this problem."""
    if isinstance(given, Certificate):
        region = given.problem.region
        check_traits(traits_of(given.problem, region), region, problem)
        return given
    if not isinstance(given, SavedCertificate):
        raise ValueError(
            "certificate must be another filter's, or come from hitl_gym.load_filter or, for a "
            f"SafetyFilter, from hitl_gym.learn_filter; got {given!r:.60}"
        )
    check_traits(given.traits, given.region, problem)
    if given.code == code_digest():
        return given.restored(problem)
    warnings.warn(
        "this filter was saved by another release of hitl-gym, so it is being built again; save "
        "the new certificate to spare that",
        stacklevel=4,
    )
    return certify(problem, given.method)


def _suited(problem: SafetyProblem) -> list[str]:
    """A plant's own backup comes first. Errors may defeat it, and another method may bear them."""
    if problem.plant.backup is None:
        return _suited_without_backup(problem)
    others = [] if problem.is_ideal else _suited_without_backup(problem)
    return list(dict.fromkeys(["backup", *others]))


def _suited_without_backup(problem: SafetyProblem) -> list[str]:
    plant = problem.plant
    linear, fits_grid = plant.linear, plant.n_states <= MAX_GRID_STATES
    if linear and problem.safe_set.convex:
        if not (fits_grid and _meets_state_limits(problem, linear)):
            return ["polytope", "backup"] if _meets_state_limits(problem, linear) else ["polytope"]
        unsteered = unsteered_states(linear, problem.safe_set.halfspaces()[0])
        has_range = np.isfinite(plant.state_range.half_widths[unsteered]).any()
        return ["polytope", "grid"] if has_range or plant.delay else ["grid", "polytope"]
    if not fits_grid:
        return ["backup"]
    # A grid allows the most in the open, but its cells close a door, and it cannot steer.
    has_last_word, convex = not plant.n_human, problem.safe_set.convex
    if plant.n_states == MAX_GRID_STATES:
        stops = has_last_word or not convex
    else:
        stops = (has_last_word or problem.human_first) and not convex
    return ["backup", "grid"] if stops else ["grid", "backup"]


def _meets_state_limits(problem: SafetyProblem, plant: LinearPlant) -> bool:
    """Whether a safe state can rest against a state limit, where the plant ceases to be linear.

    The limits of a state that nobody steers only give its range.
    """
    safe, (H, h) = problem.safe_set.halfspaces(), plant.state_limits.halfspaces()
    steered = H[:, ~unsteered_states(plant, safe[0])].any(axis=1)
    limits = zip(H[steered], h[steered], strict=True)
    return any(support(safe, normal) >= offset for normal, offset in limits)


def _certified(problem: SafetyProblem, methods: list[str]) -> Certificate:
    def has_filter(plant: Plant) -> bool:
        other = SafetyProblem(plant, problem.safe_set, problem.human_first, problem.sees_pending)
        with suppress(NoGuaranteeError):
            return bool(_first_built(other, methods))
        return False

    try:
        certificate = _first_built(problem, methods)
    except NoGuaranteeError as refusal:
        if (advice := what_would_do(problem.plant, has_filter)) is None:
            raise
        raise NoGuaranteeError(f"{refusal}. {advice}") from None
    certificate.assumptions = (*problem.assumptions, *certificate.assumptions)
    return certificate


def _first_built(problem: SafetyProblem, methods: list[str]) -> Certificate:
    try:
        return _build(problem, methods[0])
    except NoGuaranteeError as refusal:
        for method in methods[1:]:
            with suppress(NoGuaranteeError):
                return _build(problem, method)
        if problem.safe_set.convex or (methods[0] == "backup" and not problem.plant.backup):
            raise
        raise NoGuaranteeError(
            f"{refusal}. A margin that jumps, as a map's cells do, also causes this; give a "
            "continuous one, such as an interpolated distance"
        ) from None


def _build(problem: SafetyProblem, method: str) -> Certificate:
    plant = problem.plant
    if method == "polytope":
        linear = plant.require("linear", "method='polytope'", "leave method out")
        problem.safe_set.halfspaces_for("the polytope filter", "the other methods take any set")
        try:
            return PolytopeCertificate(problem)
        except NoGuaranteeError as refusal:
            if not _meets_state_limits(problem, linear):
                raise
            raise NoGuaranteeError(
                f"{str(refusal).replace('no filter', 'no polytope')}. That includes keeping clear "
                "of its state_limits, which this method takes for walls; a backup= need not"
            ) from None
    if method == "grid":
        if plant.n_states > MAX_GRID_STATES:
            raise ValueError(
                f"a grid takes up to {MAX_GRID_STATES} states; leave method='grid' out"
            )
        return GridCertificate(problem)
    if plant.backup is None:
        try:
            return StoppingCertificate(problem)
        except NoGuaranteeError as refusal:
            raise NoGuaranteeError(
                f"no backup was found, since {refusal}. If you have a controller that keeps it "
                "safe, give the plant backup=Backup(controller, terminal_set=..., horizon=...)"
            ) from None
    if not plant.n_human and problem.is_ideal:
        # A controller that stops the plant needs no terminal set, nor any search for a human.
        with suppress(NoGuaranteeError):
            return StoppingCertificate(problem)
    return BackupCertificate(problem, plant.backup)


def _fingerprint(problem: SafetyProblem, methods: list[str]) -> bytes | None:
    """What the problem is made of, and how its plant moves. None if it cannot be told."""
    plant, sight = problem.plant, (problem.human_first, problem.sees_pending)
    try:
        parts = cloudpickle.dumps((plant, problem.safe_set, sight, methods))
    except (pickle.PicklingError, TypeError, ValueError):
        return None
    # A function pickles as its name, which says nothing of the globals that it was compiled with.
    probes = problem.samples(problem.region, 256)
    moves = [plant.step(*probes), problem.boundary.curve(probes[0].T)[:, None]]
    if plant.backup is not None:
        moves.append(plant.backup.inputs(plant, probes[0]))
    return hashlib.sha256(parts + np.hstack(moves).tobytes()).digest()
