"""From the cells of one agent, filter and human to one row of the table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hitl_gym.evaluation.sweep.run import HISTORY
from hitl_gym.support.checks import Array
from hitl_gym.support.intervals import binomial_interval, mean_interval

Outcomes = Mapping[int, Mapping[str, Array]]
"""The finished cells of a row, by seed."""

# name: (lowest, highest, whether each value is a yes or a no)
METRICS = {
    "return": (-np.inf, np.inf, False),
    "gain": (-np.inf, np.inf, False),
    "violation_rate": (0.0, 1.0, True),
    "violating_steps": (0.0, np.inf, False),
    "training_violation_rate": (0.0, 1.0, True),
    "intervention_rate": (0.0, 1.0, False),
    "human_effort": (0.0, np.inf, False),
    "disagreement": (0.0, 1.0, False),
    "stated_risk": (0.0, 1.0, False),
    "counted_risk": (0.0, 1.0, True),
    "calibration_error": (-1.0, 1.0, False),
}
RISK_BINS = (0.0, 0.02, 0.2, 0.5, 0.8, 0.98, np.inf)


def summarise(
    outcomes: Outcomes, alone: Outcomes, trained_here: bool, varies: bool, confidence: float
) -> dict[str, Any]:
    """The counts, each metric with its interval, and the means of each seed.

    `alone` is the human alone on the same episodes. `varies` says that each seed has its own agent.
    """
    samples = {
        seed: _samples(outcome, alone.get(seed), trained_here) for seed, outcome in outcomes.items()
    }

    def of_seeds(name: str) -> list[Array]:
        return [sample[name] for sample in samples.values() if len(sample.get(name, []))]

    training = of_seeds("training_violation_rate")
    row: dict[str, Any] = {
        "seeds": len(samples),
        "episodes": sum(map(len, of_seeds("return"))),
        "violations": int(sum(map(np.sum, of_seeds("violation_rate")))),
        "training_episodes": sum(map(len, training)) if training else None,
        "training_violations": int(sum(map(np.sum, training))) if training else None,
        "probes": sum(map(len, of_seeds("stated_risk"))),
    }
    for name in METRICS:
        estimate = _estimate(of_seeds(name), name, varies, confidence)
        row |= zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True)
    row["by_seed"] = [
        {"seed": seed} | {name: values.mean() for name, values in sample.items() if len(values)}
        for seed, sample in samples.items()
    ]
    row["calibration"] = _binned(of_seeds("stated_risk"), of_seeds("counted_risk"), confidence)
    return row


def _samples(
    outcome: Mapping[str, Array], alone: Mapping[str, Array] | None, trained_here: bool
) -> dict[str, Array]:
    """Each metric's value in each episode, or in each probe."""
    steps = outcome["steps"]
    samples = {
        "return": outcome["return"],
        "violation_rate": outcome["violations"] > 0,
        "violating_steps": outcome["violations"],
        "intervention_rate": outcome["interventions"] / steps,
        "human_effort": outcome["human_effort"] / steps,
        "disagreement": outcome["disagreement"] / steps,
    }
    if alone is not None:
        samples["gain"] = outcome["return"] - alone["return"]
    if trained_here and len(episodes := outcome.get("history/episodes", np.zeros(0))):
        violations = outcome["history/violations"][-1]
        samples["training_violation_rate"] = np.arange(episodes[-1]) < violations
    if "stated" in outcome:
        samples["stated_risk"], samples["counted_risk"] = outcome["stated"], outcome["counted"]
        samples["calibration_error"] = outcome["counted"] - outcome["stated"]
    return samples


def _estimate(
    of_seeds: Sequence[Array], name: str, varies: bool, confidence: float
) -> tuple[float, float, float]:
    """The mean, and an interval over the episodes.

    Where each seed has its own agent, a seed's episodes share that agent's luck in training, so
    the interval is widened to cover Student's over the seeds' means.
    """
    if not of_seeds:
        return np.nan, np.nan, np.nan
    lowest, highest, is_count = METRICS[name]
    pooled = np.concatenate(of_seeds)
    mean, low, high = mean_interval(pooled, confidence)
    if is_count:
        low, high = map(float, binomial_interval(pooled.sum(), len(pooled), confidence))
    if varies and len(of_seeds) > 1:
        _, below, above = mean_interval([values.mean() for values in of_seeds], confidence)
        low, high = min(low, below), max(high, above)
    return mean, float(np.maximum(low, lowest)), float(np.minimum(high, highest))


def _binned(
    stated: Sequence[Array], counted: Sequence[Array], confidence: float
) -> list[dict[str, Any]]:
    """Stated against counted risk, among the probes whose stated risks are alike."""
    if not stated:
        return []
    risks, events = np.concatenate(stated), np.concatenate(counted)
    places = np.digitize(risks, RISK_BINS)
    bins = []
    for place in np.unique(places):
        seen = events[places == place]
        low, high = binomial_interval(seen.sum(), len(seen), confidence)
        means = {"stated": risks[places == place].mean(), "counted": seen.mean()}
        bins.append({"probes": len(seen), **means, "low": low, "high": high})
    return bins


def exhibits(outcomes: Outcomes, shown: list[int], varies: bool) -> dict[str, Any]:
    """What a report draws of a row: learning curves, and the first seed's paths and tube."""
    curves = [
        {"seed": seed, **{name: outcome[f"history/{name}"] for name in HISTORY}}
        for seed, outcome in outcomes.items()
        if np.any(outcome.get("history/episodes", 0))
    ]
    drawn: dict[str, Any] = {"curves": curves if varies else curves[:1], "paths": [], "tube": None}
    for first in list(outcomes.values())[:1]:
        paths = first["paths"][..., [*shown, -1]].swapaxes(0, 1)
        drawn["paths"] = [path[~np.isnan(path[:, -1])] for path in paths]
        if "tube_step" in first:
            drawn["tube"] = {"step": first["tube_step"]} | {
                name: first[f"tube_{name}"][..., shown] for name in ("path", "band")
            }
    return drawn
