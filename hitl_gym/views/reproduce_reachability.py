"""Figures 1-3 of the reachability paper, and the table of what they show."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hitl_gym.humans.fitted.fit import fit_human
from hitl_gym.humans.fitted.model import MixtureHuman
from hitl_gym.humans.generator import STEPS, paper_logs
from hitl_gym.logs.trials import Logs
from hitl_gym.mixtures.constraint import confidence_radius
from hitl_gym.plants.examples import reachability_plant
from hitl_gym.reach.analysis import confidence_of, mass_outside, reach_distances
from hitl_gym.reach.propagation import propagate
from hitl_gym.reach.worst_case import worst_case_sets
from hitl_gym.support.checks import Array
from hitl_gym.support.files import PathLike, check_outputs, replacing

_CONFIDENCE, _MOMENT = 0.997, 4.3
_PLANT = reachability_plant()
_ORIGIN = np.zeros(2)
_TIMES = _PLANT.dt * np.arange(STEPS)
_ROWS = {
    "mass_beyond_limits": "predicted mass beyond the limits, worst time",
    "mass_beyond_worst_case": f"mass beyond the worst-case set at t = {_MOMENT}",
    "u2_inside_band": "validation samples of u2 inside the 99.7% band",
    "band_beyond_limits": "Figure 2: the band's most, past a limit",
    "region_beyond_worst_case": "Figure 3: the region's most, past the worst case",
}
_STATES = np.stack(np.meshgrid(np.linspace(-0.6, 0.7, 300), np.linspace(-2.6, 2.6, 300)), axis=-1)


def reproduce_reachability(folder: PathLike, seed: int = 0) -> tuple[dict[str, Any], str]:
    """Fit both models to 80 trials of (27), check them on 30 more, and draw into `folder`."""
    figures = [Path(folder) / f"reachability-figure-{number}.png" for number in (1, 2, 3)]
    check_outputs(*((path, "figure") for path in figures))
    training = paper_logs(80, clip=False, seed=2 * seed)
    validation = paper_logs(30, clip=False, seed=2 * seed + 1)
    humans = {
        name: fit_human(training, seed=seed, method=method, components=4)
        for name, method in (("constrained", "paper"), ("unconstrained", "unconstrained"))
    }
    drawn = (
        _over_time(humans, validation, _draw_components, "99.7% regions of the components"),
        _over_time(humans, validation, _draw_band, "99.7% band of the regression"),
        _one_step(humans, validation),
    )
    for path, figure in zip(figures, drawn, strict=True):
        with replacing(path, "figure") as scratch:
            figure.savefig(scratch, dpi=130)
    table = {name: _measures(human, validation) for name, human in humans.items()}
    lines = [f"{'':50}{'constrained':>12}{'unconstrained':>15}"]
    for key, label in _ROWS.items():
        lines.append(
            f"{label:50}{table['constrained'][key]:12.2%}{table['unconstrained'][key]:15.2%}"
        )
    weights = ", ".join(f"{weight:.2g}" for weight in table["constrained"]["weights"])
    lines += [
        f"Constrained weights at t = {_MOMENT}: {weights}.",
        "The constraint keeps the model inside the limits, not the person: its band holds less "
        "than it states.",
        "The paper's constrained band and region stay wholly inside. The constraint bounds the "
        "mass outside and not their outlines, which can cross by the shares of a limit above.",
        f"Figures: {', '.join(map(str, figures))}",
    ]
    return {**table, "figures": figures}, "\n".join(lines)


def _measures(human: MixtureHuman, validation: Logs) -> dict[str, Any]:
    limits = _PLANT.human_limits
    beyond = [mass_outside(human.predict(_ORIGIN, t).mixture, limits) for t in _TIMES]
    band = _band(human)
    low, high = band[:, validation.rows_before, 1]
    needed = _STATES[_in_region(human)] @ np.linalg.inv(_PLANT.B_human).T
    inputs = human.predict(_ORIGIN, _MOMENT).mixture
    psi = reach_distances(_PLANT, _ORIGIN, inputs.affine(_PLANT.B_human))
    return {
        "mass_beyond_limits": max(beyond),
        # B is invertible, so the state leaves its set exactly when the input leaves its limits.
        "mass_beyond_worst_case": mass_outside(inputs, limits),
        "u2_inside_band": np.mean(
            (low <= validation.inputs[:, 1]) & (validation.inputs[:, 1] <= high)
        ),
        "band_beyond_limits": _excess(band),
        "region_beyond_worst_case": _excess(needed),
        "weights": inputs.weights,
        "component_confidences": confidence_of(psi.min(axis=(1, 2)), 2),
    }


def _excess(inputs: Array) -> float:
    """How far the largest of `inputs` (..., 2) lies past its limit, as a share of the limit."""
    return max(float((np.abs(inputs) / _PLANT.human_limits.high).max()) - 1, 0.0)


def _in_region(human: MixtureHuman) -> Array:
    """Which of `_STATES` the predicted region holds, one step from the origin."""
    tube = propagate(_PLANT, human, _ORIGIN, _MOMENT, 1, confidence=_CONFIDENCE)
    return tube.at(1).contains(_STATES)


def _band(human: MixtureHuman) -> Array:
    """(2, times, inputs): the lower and upper ends."""
    return np.stack([human.predict(_ORIGIN, t).interval(_CONFIDENCE) for t in _TIMES], axis=1)


def _ellipse(mean: Array, covariance: Array) -> Array:
    angles = np.linspace(0, 2 * np.pi, 100)
    circle = confidence_radius(_CONFIDENCE, 2) * np.array([np.cos(angles), np.sin(angles)])
    return mean[:, None] + np.linalg.cholesky(covariance) @ circle


def _draw_components(axes: Axes, human: MixtureHuman, index: int) -> None:
    pair = human.mixture.marginal([0, 1 + index])
    for mean, covariance in zip(pair.means, pair.covariances, strict=True):
        axes.plot(*_ellipse(mean, covariance), color="tab:red")


def _draw_band(axes: Axes, human: MixtureHuman, index: int) -> None:
    axes.fill_between(_TIMES, *_band(human)[..., index], color="tab:green", alpha=0.4, zorder=3)


def _over_time(humans: dict[str, MixtureHuman], validation: Logs, draw: Any, title: str) -> Figure:
    figure = Figure((10, 6), layout="constrained")
    grid = figure.subplots(2, 2, sharex=True, sharey="row")
    for column, name in enumerate(("unconstrained", "constrained")):
        for index, axes in enumerate(grid[:, column]):
            trials = validation.inputs[:, index].reshape(-1, STEPS).T
            axes.plot(_TIMES, trials, color="tab:blue", linewidth=0.3, alpha=0.5)
            for limit in (_PLANT.human_limits.low, _PLANT.human_limits.high):
                axes.axhline(limit[index], color="black", linestyle="--")
            draw(axes, humans[name], index)
            axes.set(xlim=(0, 10), ylabel=f"$u_{index + 1}$")
        grid[0, column].set_title(name)
        grid[1, column].set_xlabel("time (s)")
    figure.suptitle(f"{title}, over the validation trials and the limits")
    return figure


def _one_step(humans: dict[str, MixtureHuman], validation: Logs) -> Figure:
    figure = Figure((8, 6), layout="constrained")
    axes = figure.subplots()
    for name, colour in (("unconstrained", "tab:blue"), ("constrained", "tab:green")):
        inside = _in_region(humans[name])
        axes.contourf(
            _STATES[..., 0], _STATES[..., 1], inside, [0.5, 1.5], colors=colour, alpha=0.35
        )
        axes.fill([], [], color=colour, alpha=0.35, label=f"{name}, 99.7%")
    state = humans["constrained"].predict(_ORIGIN, _MOMENT).mixture.affine(_PLANT.B_human)
    levels = confidence_of(reach_distances(_PLANT, _ORIGIN, state).min(axis=(1, 2)), 2)
    for j, level in enumerate(levels):
        label = f"weight {state.weights[j]:.2g}: its {level:.1%} region meets the worst case"
        outline = _ellipse(state.means[j], state.covariances[j])
        axes.plot(*outline, color="hotpink", dashes=(2 + 3 * j, 2), label=label)
    corners = worst_case_sets(_PLANT, _ORIGIN, 1)[0].vertices()
    axes.fill(*corners.T, fill=False, color="tab:red", linewidth=2, label="worst case")
    reached = _PLANT.step(_ORIGIN, validation.inputs[np.isclose(validation.t, _MOMENT)])
    axes.plot(*reached.T, "s", color="navy", markersize=4, label="validation")
    axes.set(xlabel="$x_1$", ylabel="$x_2$", title=f"One step from the origin at t = {_MOMENT} s")
    axes.legend(fontsize="small")
    return figure
