"""One comparison of agents, filters and humans."""

import difflib
import inspect
import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hitl_gym.envs.simulators.scenario import judged_by_own_cost
from hitl_gym.evaluation.agent_names import HUMAN_ALONE
from hitl_gym.evaluation.env_factory import EnvFactory, arguments_of, make_by_id
from hitl_gym.evaluation.plane import plane_of, shown_states
from hitl_gym.evaluation.results import LABELS, Results, check_metric_names, plain
from hitl_gym.evaluation.sweep.agents import MACHINE_ALONE, Named, as_agent_specs
from hitl_gym.evaluation.sweep.conditions import (
    ABSENT,
    NO_FILTER,
    as_filters,
    as_humans,
    as_metrics,
)
from hitl_gym.evaluation.sweep.run import LARGEST_SEED, Cell, Outcome, Sizes, Sweep
from hitl_gym.evaluation.sweep.summary import exhibits, summarise
from hitl_gym.evaluation.sweep.workers import Failure, Workers
from hitl_gym.humans.modifiers import Absent
from hitl_gym.support.checks import as_choice, as_count, as_probability
from hitl_gym.support.files import PathLike
from hitl_gym.support.limits import (
    MAX_CELLS,
    MAX_EPISODE_STEPS,
    MAX_EPISODES,
    MAX_HORIZON,
    MAX_PROBES,
    MAX_SEEDS,
    MAX_SWEEP_EPISODES,
)
from hitl_gym.wrappers.monitor import ReachabilityMonitor

# These have no luck of training.
_SAME_FOR_ANY_SEED = (
    *(HUMAN_ALONE, "lqr", "mpc", "goal"),
    *("blend", "confidence-blend", "take-over", "filter-alone"),
)


def evaluate(
    env: Any,
    agents: Any,
    *,
    filters: Any = None,
    humans: Any = None,
    metrics: Any = None,
    seeds: int | Iterable[int] = 5,
    seed: int = 0,
    episodes: int = 200,
    steps: int | Mapping[str, int] | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    machine_alone: str | None = None,
    probes: int = 100,
    horizon: int | None = None,
    confidence: float = 0.95,
    folder: PathLike | None = None,
    workers: int | None = None,
    cluster: Any = None,
    progress: bool = True,
    **arguments: Any,
) -> Results:
    """Run every agent behind every filter with every human, on the same `episodes` for each seed.

    `env` is an id, with its `arguments`, or an environment. Its own human is the nominal one, which
    is all that training, filters and the monitor are told of. Each of these three is one item, a
    list or a mapping from labels:

    - `agents`: an object with `predict`; a saved agent's path; a list with one of those for each
      seed (in a mapping); or a name such as "ppo", trained for each seed behind each filter.
      `steps` (one number, or one for each label) and `settings` (by label) set that training.
    - `filters`: "none", "worst-case", "risk=0.1", what `learn_filter` gave or its file, or a
      function that wraps an environment.
    - `humans`: "nominal"; an imperfection of it, such as "noisy" or "delayed=0.3+lagged"; a saved
      human's path; a `Human`; or a function of the nominal one.

    `metrics` are further columns, given in the same ways. Each is a function of one episode, or
    its name as "module:function". An episode maps "state", "action", "reward" and each entry of
    `info` to its rows, and the function gives a number, or None to leave that episode out.

    The human alone and the machine alone, which is the agent `machine_alone` or the first, are
    added. `seeds` is a list, or a count from `seed` on. `probes` further episodes a seed test the
    monitor's risk over `horizon` steps, by default its own.

    A `folder` keeps trained agents and finished cells, which later calls reuse. Cells run on
    `workers` processes, by default one a core, or on a Dask `cluster`, with the same results.

    In every row, episode j of seed s starts from `reset(seed=(s + 1) * 2**32 + j)`. An environment
    that is already made keeps its time limit and our wrappers. Another wrapper that could change
    observations, actions or rewards is refused; give it in `filters`. A filter's "risk=0.1" needs a
    nominal human with a forecast; otherwise give `partial(SafetyFilter, risk=0.1, model=...)`.

    `predict` gets those of the keywords `state`, `episode_start` and `deterministic` that it
    accepts, and may return (actions, state). A Stable-Baselines3 model with a stock `MlpPolicy` is
    run from its weights, which is faster and agrees to about 1e-6. Its `.zip` file holds pickles,
    and is not read.

    An imperfection without a number has these sizes. "noisy" and "biased" are a tenth of each
    input's range, and "delayed" and "lagged" are 0.3 s. "distracted=0.2,1" gives the default rate
    and duration. "erratic" is 0.3, "sticky" 0.85, "resisting" and "yielding" 0.5, and "relying"
    0.8. Those joined by "+" apply from left to right.

    `Results` defines the metrics, and `hitl_gym.evaluation.sweep` says how cells are run and
    reused.
    """
    seeds = _as_seeds(seeds, seed)
    confidence = as_probability(confidence, "confidence")
    factory = EnvFactory.of(_as_env(env, arguments))
    sizes = _as_sizes(factory, episodes, probes, horizon)
    shields, people = as_filters(filters, factory), as_humans(humans, factory)
    own = as_metrics(metrics)
    check_metric_names(own)
    agent_specs = as_agent_specs(agents, factory, seeds, steps, settings or {})
    machine_alone = as_choice(
        machine_alone or next(iter(agent_specs)), "machine_alone", agent_specs
    )

    count = len(agent_specs) * len(shields) * len(people) * len(seeds)
    as_count(count, "the number of cells", 1, MAX_CELLS)
    rows = [
        *itertools.product([HUMAN_ALONE], {NO_FILTER: None} | shields, people),
        *itertools.product([MACHINE_ALONE], shields, [ABSENT]),
        *itertools.product(
            [label for label in agent_specs if label != HUMAN_ALONE], shields, people
        ),
    ]
    total = len(rows) * len(seeds) * (sizes.episodes + sizes.probes)
    as_count(total, "the number of episodes in all", 1, MAX_SWEEP_EPISODES)
    sweep = Sweep(
        factory,
        agent_specs | {MACHINE_ALONE: agent_specs[machine_alone]},
        {NO_FILTER: None} | shields,
        people | {ABSENT: Absent(factory.scenario.human)},
        sizes,
        own,
        _as_folder(folder),
        progress,
    )
    cells = [Cell(*row, seed) for row in rows for seed in seeds]
    with Workers(workers, cluster) as pool:
        outcomes = sweep.run(cells, pool)

    failures = [
        cell._asdict() | asdict(outcome)
        for cell in cells
        if isinstance(outcome := outcomes[cell], Failure)
    ]
    if failures:
        warnings.warn(
            f"{len(failures)} of {len(cells)} cells failed, and the results' failures list them. "
            f"The first, of {failures[0]['agent']!r}, gave {failures[0]['error']}",
            stacklevel=2,
        )
    shown = shown_states(factory.scenario)
    table = [_row(row, seeds, sweep, outcomes, confidence, shown) for row in rows]
    paths = [path for row in table for path in row["paths"]]
    used = {"seeds": seeds, **asdict(sizes), "confidence": confidence}
    if (fit := factory.scenario.plant.fit) is not None:
        used["plant_fit"] = fit.to_json()
    if judged_by_own_cost(factory.scenario) and not any(row["violations"] for row in table):
        used["own_cost_only"] = True
    return Results(
        factory.name,
        used | {"machine_alone": machine_alone, "metrics": list(own)},
        plain(plane_of(factory.scenario, shown, paths)),
        plain(table),
        failures,
        {label: _assumed(label, cells, outcomes) for label in shields if shields[label]},
    )


def _as_env(env: Any, arguments: Mapping[str, Any]) -> Any:
    """A keyword that `evaluate` lacks is the environment's, or else a mistake."""
    theirs = arguments_of(env) if isinstance(env, str) else []
    if theirs is not None and (unknown := [name for name in arguments if name not in theirs]):
        ours = list(inspect.signature(evaluate).parameters)[:-1]
        near = difflib.get_close_matches(unknown[0], [*ours, *theirs], 1)
        hint = f"; did you mean {near[0]!r}?" if near else "."
        passed = ", ".join(theirs) or "none, since it is already made"
        raise ValueError(
            f"evaluate has no argument {unknown[0]!r}{hint} It takes {', '.join(ours)}, and those "
            f"of the environment: {passed}"
        )
    return make_by_id(env, arguments) if isinstance(env, str) else env


def _as_seeds(seeds: int | Iterable[int], first: int) -> list[int]:
    if not isinstance(seeds, Iterable):
        first = as_count(first, "seed", 0, LARGEST_SEED)
        return list(range(first, first + as_count(seeds, "seeds", 1, MAX_SEEDS)))
    listed = [
        as_count(s, "a seed", 0, LARGEST_SEED) for s in itertools.islice(seeds, MAX_SEEDS + 1)
    ]
    as_count(len(listed), "the number of seeds", 1, MAX_SEEDS)
    if len(set(listed)) < len(listed) or first != 0:
        raise ValueError("a list of seeds must hold each once, and takes no seed= beside it")
    return listed


def _as_sizes(factory: EnvFactory, episodes: int, probes: int, horizon: int | None) -> Sizes:
    as_count(factory.time_limit, "the time limit", 1, MAX_EPISODE_STEPS)
    probes = as_count(probes, "probes", 0, MAX_PROBES)
    if not factory.scenario.plant.equations and factory.monitor is ReachabilityMonitor:
        probes = 0  # without equations, a monitor needs a predictor
    if horizon is None:
        horizon = factory.monitor(factory.bare(1, None)).horizon if probes else 1
    # A probe needs one step before its horizon, within the episode.
    horizon = min(as_count(horizon, "horizon", 1, MAX_HORIZON), factory.time_limit - 1)
    return Sizes(as_count(episodes, "episodes", 1, MAX_EPISODES), probes if horizon else 0, horizon)


def _as_folder(folder: PathLike | None) -> Path | None:
    """Made now, so that a path that cannot be written is found before the work and not after."""
    if folder is None:
        return None
    if Path(folder).is_file():
        raise ValueError(f"{folder} is a file; give a folder to keep the sweep in")
    Path(folder, "cells").mkdir(parents=True, exist_ok=True)
    return Path(folder).absolute()


def _row(
    labels: tuple[str, str, str],
    seeds: Sequence[int],
    sweep: Sweep,
    outcomes: Mapping[Cell, Outcome],
    confidence: float,
    shown: list[int],
) -> dict[str, Any]:
    def finished(*row: str) -> dict[int, Any]:
        found = {seed: outcomes.get(Cell(row[0], row[1], row[2], seed)) for seed in seeds}
        return {seed: outcome for seed, outcome in found.items() if isinstance(outcome, dict)}

    agent, _, human = labels
    first, *others = sweep.agent_specs[agent].values()
    named = isinstance(first, Named)
    varies = (named and first.name not in _SAME_FOR_ANY_SEED) or any(
        other is not first for other in others
    )
    own, alone = finished(*labels), finished(HUMAN_ALONE, NO_FILTER, human)
    files = [sweep.agent_file(Cell(*labels, seed)) for seed in own]
    return {
        **dict(zip(LABELS, labels, strict=True)),
        **summarise(own, alone, named, varies, confidence, list(sweep.metrics)),
        **exhibits(own, shown, varies),
        "agent_files": [f"agents/{file.name}" for file in files if file],
    }


def _assumed(label: str, cells: Sequence[Cell], outcomes: Mapping[Cell, Outcome]) -> list[str]:
    """What the filter `label` assumed in its cells, and how many starts it could not hold."""
    tried = (outcomes[cell] for cell in cells if cell.filter == label)
    found = [each for each in tried if isinstance(each, dict)]
    sentences = list(dict.fromkeys(str(s) for each in found for s in each["assumptions"]))
    starts = [each["unprotected"] for each in found]
    if outside := sum(map(np.sum, starts)):
        sentences.append(
            f"An episode starts where the filter can hold the plant. {outside:,.0f} of "
            f"{sum(map(len, starts)):,} did not, and the table counts their violations too."
        )
    return sentences
