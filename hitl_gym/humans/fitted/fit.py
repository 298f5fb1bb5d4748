"""Fitting a human to logs."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from hitl_gym.humans.disturbances import LoggedDisturbance
from hitl_gym.humans.fitted.model import METHODS, MixtureHuman
from hitl_gym.humans.fitted.regressors import Cues
from hitl_gym.humans.fitted.search import SIZES, Candidate, Search, most_lifelike
from hitl_gym.humans.fitted.selection import (
    choose_cues,
    choose_view,
    hides_the_reply,
    position_helps,
)
from hitl_gym.humans.fitted.view import View
from hitl_gym.humans.habits import first_rows
from hitl_gym.humans.paper import fit_over_time
from hitl_gym.humans.resemblance import Judge
from hitl_gym.logs.read import as_logs
from hitl_gym.logs.trials import Logs
from hitl_gym.mixtures.em import Fit, fit_mixture
from hitl_gym.mixtures.mixture import Mixture
from hitl_gym.plants.base import Plant
from hitl_gym.support.checks import Array, as_choice, as_count, as_probability
from hitl_gym.support.limits import MAX_COMPONENTS, MAX_CUES, MAX_EM_ITERATIONS, MAX_RESTARTS
from hitl_gym.support.progress import progress_bar

_SETTLED = 1e-5  # a gain in a row's log-likelihood, for each parameter of a component
_MOST_STARTS, _ROWS_TO_REPLAY = 1_000, 50_000
_NO_REPLY = (
    "The logs cannot show how the people reply to the machine, since its input followed from the "
    "state and their own inputs. This human does not feel it; record trials in which it varies."
)


def fit_human(
    logs: Any,
    plant: Plant | None = None,
    seed: int = 0,
    *,
    method: str = "censored",
    components: int | None = None,
    context: Sequence[str] = (),
    cues: Cues | None = None,
    confidence: float = 0.997,
    restarts: int = 5,
    iterations: int | None = None,
    progress: bool = False,
) -> MixtureHuman:
    """Fit a `MixtureHuman` to `Logs`, or to whatever `read_logs` reads. `plant` gives the limits.

    `method` is "censored", "paper" or "unconstrained". The last two condition on time alone, and
    "paper" keeps `confidence` of the input inside the limits. The first conditions on the `context`
    columns and on what the logs call for of time, state, past inputs and the machine's input,
    unless `cues` fixes that. It warns, with `human.doubts`, if its rollouts are unlike the logs.

    The number of `components` is chosen from the logs unless it is given. The best of `restarts`
    fits is kept: the likeliest or, with feedback, the one whose rollouts are most like the logs.
    EM goes on until it settles, or for `iterations` in each fit.

    **Cues** are chosen as follows. BIC decides on the time, the state, up to 4 past inputs, and up
    to 4 delays for a person who reacts late. The machine's input and a vehicle's place are used
    only if they help on held-out groups. A reply to the machine can be fitted only if the machine
    was more than a linear law of the state and the human's input, and the fit warns if it was not.
    If the plant has a `pose`, two context columns in a row, such as a goal's x and y, are seen from
    the vehicle where that explains the inputs better. So is a column that is a heading.

    **Components** number 1 to 16, chosen on held-out groups, or by BIC for the last two methods. EM
    runs for at most 100 iterations by default. On long logs these choices are made on a sample of
    rows, and the result is then fitted to all of them. Other units, or another origin, only rescale
    the result. The exception is "paper" on inputs with few values, where rounding can change the
    fit.

    **Rollouts** start where the logged trials did. They are compared with the logs in the spreads
    of the states and inputs, the distance covered, the time stalled and how closely the context is
    followed. If the best fit is still unlike the logs, fits with less memory are tried, which do
    the task better and predict more widely. With no equations, the likeliest fit is kept.

    **Keys and switches.** If no input takes more than 7 values, and neither `components` nor `cues`
    is given, the default method runs no EM. Each move from one input to the next becomes a narrow
    component, so the simulated human gives only logged values, to within 0.01% of their range. A
    move's log-odds are linear in the state and the context. Where time is a cue, a move has a
    component for each of up to 16 stretches of it. This uses up to 200,000 rows, and needs 10 rows
    a move on average and 64 moves that cover 99% of the rows. Otherwise, and for a key beside an
    analogue input, EM runs and the simulated key also takes values in between. A simulator's
    discrete actions are always fitted as keys, and their log-odds are refined by likelihood.
    """
    method, seed = as_choice(method, "method", METHODS), as_count(seed, "seed", 0)
    confidence = as_probability(confidence, "confidence")
    restarts = as_count(restarts, "restarts", 1, MAX_RESTARTS)
    if components is not None:
        components = as_count(components, "components", 1, MAX_COMPONENTS)
    names = Cues(context=cast(Any, context)).context
    as_count(len(names), "the number of context columns", 0, MAX_CUES)
    if cues is not None and not isinstance(cues, Cues):
        raise ValueError(f"cues must be such as Cues(time=False, state=True, lags=2); got {cues!r}")
    if iterations is not None:
        iterations = as_count(iterations, "iterations", 1, MAX_EM_ITERATIONS)
    logs = as_logs(logs, plant)
    if logs.plant.choices and (components is not None or method != "censored"):
        raise ValueError("each discrete choice is a component; leave out components and method")
    solve = partial(_run_em, seed=seed, exactly=iterations, progress=progress)
    if method == "censored":
        rng = np.random.default_rng(seed)
        search_in = partial(Search, solve=solve, rng=rng, restarts=restarts, progress=progress)
        human = _fit_censored(logs, search_in, cues, names, components)
        for doubt in human.doubts:
            warnings.warn(doubt, stacklevel=2)
        return human
    if names or cues is not None:
        raise ValueError(
            f"method={method!r} conditions on time alone; leave out context and cues, or use the "
            "default method"
        )
    sizes = progress_bar([components] if components else SIZES, "sizes", shown=progress)
    share = confidence if method == "paper" else None
    mixture = fit_over_time(logs, sizes, partial(solve, restarts=restarts), share)
    return _human_of(logs, method)(mixture, Cues())


def _fit_censored(
    logs: Logs,
    search_in: Callable[[Logs, View], Search],
    fixed: Cues | None,
    context: tuple[str, ...],
    size: int | None,
) -> MixtureHuman:
    plant, candidates = logs.plant, []
    if fixed is not None:
        fixed = replace(fixed, context=(*fixed.context, *context))
        context = fixed.context
    views = _views(logs, context, fixed)
    for position, view in views.items():
        search = search_in(view.logs(logs, context), view)
        cues = fixed or choose_cues(search.logs, context, search.rng)
        if fixed is None:
            # The numbers of choices have no order, so a regression may miss what the state does.
            cues = replace(
                cues, state=cues.state or position or plant.choices > 0, position=position
            )
        candidates += search.candidates(cues, size, fixed is None)
    make = _human_of(logs, "censored", context)

    def human_of(found: Candidate, doubts: Sequence[str] = ()) -> MixtureHuman:
        settings = {"sharpness": found.sharpness, "view": found.search.view, "doubts": doubts}
        return make(found.mixture, found.cues, **settings)

    if plant.equations:
        judge = Judge(logs, context, True in views, int(search.rng.integers(1 << 63)))
        free = fixed is None and size is None
        best, verdict = most_lifelike(candidates, lambda found: judge(human_of(found)), free)
        doubts = verdict.doubts
    else:
        best, doubts = search.on_all_rows(candidates[-1]), []
    if fixed is None and not best.cues.machine and hides_the_reply(best.search.logs):
        doubts.append(_NO_REPLY)
    return human_of(best, doubts)


def _views(logs: Logs, context: tuple[str, ...], fixed: Cues | None) -> dict[bool, View]:
    """The views that are worth a fit, by whether they hold the vehicle's position."""
    if fixed is not None:
        return {fixed.position: choose_view(logs, context, fixed.position)}
    views = {False: choose_view(logs, context, False)}
    if logs.plant.pose:
        placed = choose_view(logs, context, True)
        if position_helps(logs, context, views[False], placed):
            views[True] = placed
    return views


def _run_em(
    table: Array, start: int | Mixture, exactly: int | None, share: float = 1.0, **options: Any
) -> Fit:
    if exactly is not None:
        count = math.ceil(share * exactly)
        return fit_mixture(table, start, iterations=count, tolerance=0.0, **options)
    tolerance = _SETTLED * (table.shape[1] + 1) * (table.shape[1] + 2) / 2
    return fit_mixture(table, start, tolerance=tolerance, **options)


def _human_of(logs: Logs, method: str, context: Sequence[str] = ()) -> Callable[..., MixtureHuman]:
    """Makes a human of a mixture and its cues, with what it keeps of the logs."""
    plant, limits = logs.plant, logs.plant.human_limits
    columns = [logs.t, *logs.states.T, *logs.inputs.T]
    ranges = np.array([(column.min(), column.max()) for column in columns]).T
    ranges[:, -limits.dimension :] = limits.clip(ranges[:, -limits.dimension :])
    starts, replayed = logs.states[first_rows(logs)], None
    if context and logs.rows_after.any():
        replayed = LoggedDisturbance.of_context(logs, context, _ROWS_TO_REPLAY)
        if len(logs) > _ROWS_TO_REPLAY:  # an episode begins where a context that was kept did
            starts = replayed.starts
    alike = (starts == starts[0]).all()
    return partial(
        MixtureHuman,
        method=method,
        dt=plant.dt,
        limits=limits,
        ranges=ranges,
        starts=starts[:1] if alike else starts[:: len(starts) // _MOST_STARTS + 1],
        names=(plant.states, plant.inputs, plant.machine_inputs),
        disturbance=LoggedDisturbance.of(logs, _ROWS_TO_REPLAY),
        context=replayed,
    )
