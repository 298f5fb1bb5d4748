"""Both papers at work, from no files: a fitted human under the monitor, and a small comparison."""

import sys
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from matplotlib.figure import Figure

from hitl_gym.evaluation.evaluate import evaluate
from hitl_gym.geometry.box import Box
from hitl_gym.humans.fitted.fit import fit_human
from hitl_gym.humans.generator import paper_logs
from hitl_gym.reach.tube import Tube
from hitl_gym.support.checks import Array
from hitl_gym.support.files import PathLike, check_outputs, replacing
from hitl_gym.support.intervals import binomial_interval
from hitl_gym.views.report import write_report
from hitl_gym.wrappers.monitor import ReachabilityMonitor

_LINEAR, _GAME = "hitl/Reachability-v0", "hitl/CooperativeGame-v0"
_PICTURE, _REPORT = "demo picture", "demo report"
_EPISODES, _HORIZON, _SAMPLES, _DRAWN = 1000, 10, 4096, 60
_HELD_ACTIONS = ((0.0, 0.0), (-0.12, 0.2), (-0.2, 0.3))
_RISK_LINE = "{action!s:14}{stated_risk:8.1%}{counted_risk:9.1%}  {low:.1%} to {high:.1%}"
_AGENT_LINE = "{env:25}{agent:15}{filter:12}{return:8.1f}  {violations} of {episodes}"


def run_demo(folder: PathLike, seed: int = 0) -> tuple[dict[str, Any], str]:
    """Write `tube.png` and `report.html` to `folder`. Returns the figures, and them as text."""
    picture, report = Path(folder, "tube.png"), Path(folder, "report.html")
    check_outputs((picture, _PICTURE), (report, _REPORT))
    _announce("fitting a human to 80 trials of the reachability paper's generator")
    human = fit_human(paper_logs(seed=seed), seed=seed)
    _announce("running the monitored environment")
    envs: Any = ReachabilityMonitor(
        gymnasium.make_vec(_LINEAR, _EPISODES, human=human), _HORIZON, samples=_SAMPLES
    )
    rows = [_stated_and_counted(envs, action, seed) for action in _HELD_ACTIONS]
    envs.reset(seed=seed)
    tube = envs.tube(0)
    paths = np.stack([info["state"] for info in _hold(envs, (0.0, 0.0))], axis=1)
    coverage = tube.at(_HORIZON).contains(paths[:, -1]).mean()
    with replacing(picture, _PICTURE) as scratch:
        _tube_figure(tube, paths[:_DRAWN], envs.unwrapped.safe_set).savefig(scratch, dpi=120)
    _announce("comparing agents on both papers' environments")
    sizes: dict[str, Any] = {"seeds": 1, "seed": seed, "workers": 1, "progress": False}
    results = [
        evaluate(_LINEAR, ["lqr"], filters=["none", "worst-case"], human=human, **sizes),
        evaluate(_GAME, ["critic"], **sizes),
    ]
    for failure in (failure for result in results for failure in result.failures):
        raise ValueError(f"{failure['agent']} could not be evaluated: {failure['error']}")
    with replacing(report, _REPORT) as scratch:
        write_report(results, scratch, title="hitl-gym demo")
    comparison = [row for result in results for row in result.table()]
    lines = [
        f"The chance that a path leaves the safe set in {_HORIZON} steps ({_EPISODES:,} paths):",
        "held action     stated  counted  95% interval",
        *map(_RISK_LINE.format_map, rows),
        f"The 95% set of step {_HORIZON} held {coverage:.1%} of the paths.",
        f"\n{'environment':25}{'agent':15}{'filter':12}{'return':>8}  episodes that violate",
        *map(_AGENT_LINE.format_map, comparison),
        f"\nPicture: {picture}\nReport:  {report}",
    ]
    document = {"monitor": rows, "coverage": coverage, "comparison": comparison}
    return document | {"picture": picture, "report": report}, "\n".join(lines)


def _announce(work: str) -> None:
    print(f"{work} ...", file=sys.stderr)


def _hold(envs: Any, action: tuple[float, ...], steps: int = _HORIZON) -> list[dict[str, Any]]:
    return [envs.step(np.tile(action, (_EPISODES, 1)))[-1] for _ in range(steps)]


def _stated_and_counted(envs: Any, action: tuple[float, ...], seed: int) -> dict[str, Any]:
    """The monitor's risk after one step of `action`, against what holding it then brings."""
    envs.reset(seed=seed)
    first, *following = _hold(envs, action, 1 + _HORIZON)
    left = int(np.any([info["cost"] for info in following], axis=0).sum())
    low, high = binomial_interval(left, _EPISODES)
    counted = {"counted_risk": left / _EPISODES, "low": low, "high": high}
    return {"action": action, "stated_risk": first["risk"].mean(), **counted}


def _tube_figure(tube: Tube, paths: Array, safe_set: Box) -> Figure:
    """Each state over time: the extent of the tube, under paths (k, horizon, n) from the origin."""
    figure = Figure((9, 4), layout="constrained")
    steps = np.arange(_HORIZON + 1)
    boxes = [tube.at(step).bounding_box() for step in range(1, _HORIZON + 1)]
    extent = np.pad([[box.low, box.high] for box in boxes], ((1, 0), (0, 0), (0, 0)))
    for index, axes in enumerate(figure.subplots(1, 2)):
        axes.fill_between(steps, *extent[..., index].T, alpha=0.3, label="95% tube, by step")
        lines = axes.plot(steps, np.pad(paths[..., index], ((0, 0), (1, 0))).T, "k", linewidth=0.3)
        lines[0].set_label("paths that happened")
        bounds = (safe_set.low[index], safe_set.high[index])
        axes.hlines(bounds, 0, _HORIZON, "tab:red", "dashed", label="edge of the safe set")
        axes.set(xlabel="steps ahead", ylabel=tube.outputs[index])
    figure.axes[0].legend(loc="upper right")
    figure.suptitle("Where the fitted human takes the plant if the machine does nothing")
    return figure
