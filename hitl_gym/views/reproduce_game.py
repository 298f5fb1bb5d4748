"""Redraw Figures 1 to 3 of the game paper, and say where they differ from it."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from hitl_gym.game.closed_loop import play
from hitl_gym.game.critic import SolveStatus
from hitl_gym.game.game import PAPER_BOX, PAPER_START, Game, paper_game
from hitl_gym.game.paper.algorithm import algorithm_1, follow
from hitl_gym.game.solve import solve_game
from hitl_gym.support.checks import Array
from hitl_gym.support.files import PathLike, check_outputs, replacing
from hitl_gym.support.progress import progress_bar

_FIGURES = ("weights", "levels", "paths")


def reproduce_game(
    folder: PathLike, printed: bool = False, seed: int = 0
) -> tuple[dict[str, Any], str]:
    """Run Algorithm 1 with and without the transform, and write three PNG files to `folder`.

    `printed` takes the plant as the paper prints it, and not the one that it cites.
    """
    files = [Path(folder) / f"figure{k}-{name}.png" for k, name in enumerate(_FIGURES, 1)]
    check_outputs(*((file, "figure") for file in files))
    game, limited = paper_game(printed, limits=False), paper_game(printed)
    games = progress_bar([game, Game(game.plant, R_human=game.R_human)], "Algorithm 1")
    transformed, plain = (algorithm_1(one, PAPER_START, seed=seed) for one in games)
    critic: Any = transformed.solution.critic
    plain_critic: Any = plain.solution.critic
    unconverged = {
        f"{name}, {coordinates}": str(status)
        for coordinates, outcome in (("transformed", transformed), ("untransformed", plain))
        for name, status in outcome.unconverged.items()
    }
    ours = play(limited, solve_game(limited).inputs, PAPER_START, 500)
    paths = {
        "transformed": critic.path,
        "untransformed": plain_critic.path,
        "learned_weights": follow(transformed.solution, PAPER_START).states,
        "grid_critic": ours.states[:, 0],
    }
    figures = (
        _draw_weights(critic.times, critic.weight_history),
        _draw_levels(transformed.probabilities),
        _draw_paths(paths),
    )
    for file, figure in zip(files, figures, strict=True):
        with replacing(file, "figure") as scratch:
            figure.savefig(scratch, dpi=130)
    unlearned = follow(solve_game(game, "paper", stack=0), PAPER_START)
    document: dict[str, Any] = {
        "plant": "printed" if printed else "default",
        "figures": [str(file) for file in files],
        "weights": critic.weights.tolist(),
        "status": next(iter(unconverged.values()), str(SolveStatus.CONVERGED)),
        "unconverged": unconverged,
        "stack": len(critic.stack),
        "stack_rank": critic.rank,
        "settling_seconds": _settling_time(critic.times, critic.weight_history),
        "level_probabilities": transformed.probabilities.tolist(),
        "interactions": [
            {"seconds": float(path.times[-1]), **_summary(path.states)}
            for path in transformed.interactions
        ],
        "paths": {name: _summary(states) for name, states in paths.items()},
        "cost": {"initial_weights": unlearned.cost, "grid_critic": float(ours.cost[0])},
        "peak_inputs": np.abs(unlearned.inputs).max(axis=0).tolist(),
    }
    document["differences"] = _differences(document)
    return document, "\n".join(
        [*document["differences"], "Wrote " + ", ".join(document["figures"])]
    )


def _settling_time(times: Array, weights: Array) -> float:
    """The last time at which the weights are more than 1% from their final values."""
    off = np.linalg.norm(weights - weights[-1], axis=1) > 0.01 * np.linalg.norm(weights[-1])
    return float(times[off].max(initial=0.0))


def _summary(states: Array) -> dict[str, Any]:
    return {
        "stays_in_box": bool(PAPER_BOX.contains(states).all()),
        "peak_x2": float(states[:, 1].max()),
        "final_distance": float(np.linalg.norm(states[-1])),
    }


def _differences(found: dict[str, Any]) -> list[str]:
    paths, chances, cost = found["paths"], np.array(found["level_probabilities"]), found["cost"]

    def fate(name: str) -> str:
        return "stays in the box" if paths[name]["stays_in_box"] else "leaves the box"

    failures = "; ".join(f"{name}: {status}" for name, status in found["unconverged"].items())
    cut = [one["seconds"] for one in found["interactions"] if not one["stays_in_box"]]
    return [
        f"Plant: the {found['plant']} one, with the cost sᵀs of the derivation and not the xᵀx of "
        "the paper's example.",
        f"The figures cannot be trusted, as these critics did not converge. {failures}."
        if failures
        else "Every critic converged: each level of both players, the optimum and the answer.",
        f"Figure 1: the paper shows the weights converging. Here they end at "
        f"{np.round(found['weights'], 3).tolist()}, from a stack of {found['stack']} "
        f"states spread over the box (rank {found['stack_rank']} of 3), and take "
        f"{found['settling_seconds']:.0f} s to come within 1%. The paper gives no stack.",
        f"Figure 2: in the paper level 3 is the likeliest and level 1 the least likely. Here level "
        f"{chances.argmax() + 1} is the likeliest ({chances.max():.3f}) and level "
        f"{chances.argmin() + 1} the least ({chances.min():.3f}). Levels 2 to 5 lie within "
        f"{np.ptp(chances[1:]):.3f} of each other. They are weighed over an interaction with "
        f"each of the machine's {len(found['interactions'])} levels"
        + (f", of which {len(cut)} leave the box within {max(cut):.2f} s and end." if cut else "."),
        f"Figure 3: in the paper only the untransformed path leaves the box. Here, while the "
        f"critic learns, that path {fate('untransformed')} (x₂ peaks at "
        f"{paths['untransformed']['peak_x2']:.2f}; the bound is {PAPER_BOX.high[1]:g}), and the "
        f"transformed one {fate('transformed')} and ends "
        f"{paths['transformed']['final_distance']:.3f} from the origin.",
        f"Not in the paper: run again with the weights that it has learned, the critic "
        f"{fate('learned_weights')}. With its initial weights it pays "
        f"{cost['initial_weights']:.1f}, with inputs of up to {max(found['peak_inputs']):.0f}. The "
        f"grid critic, with inputs of up to 20 held for 0.02 s, {fate('grid_critic')} and pays "
        f"{cost['grid_critic']:.1f}.",
    ]


def _axes(**labels: Any) -> Any:
    return Figure((6.4, 4.4), layout="constrained").add_subplot(**labels)


def _draw_weights(times: Array, weights: Array) -> Figure:
    axes = _axes(title="The machine's critic", xlabel="time (s)", ylabel="weight")
    axes.plot(times, weights, label=["$s_1^2$", "$s_1 s_2$", "$s_2^2$"])
    axes.set_xlim(0, min(times[-1], 1.5 * _settling_time(times, weights)) or None)
    axes.legend()
    return axes.figure


def _draw_levels(probabilities: Array) -> Figure:
    axes = _axes(title="The modelled human", xlabel="level", ylabel="probability")
    axes.bar_label(axes.bar(np.arange(len(probabilities)) + 1, probabilities), fmt="%.3f")
    return axes.figure


def _draw_paths(paths: dict[str, Array]) -> Figure:
    axes = _axes(title="Paths from (−1, −3)", xlabel="$x_1$", ylabel="$x_2$")
    corner, size = PAPER_BOX.low.tolist(), 2 * PAPER_BOX.half_widths
    axes.add_patch(Rectangle(corner, *size, fill=False, color="0.3", label="safe set"))
    for (name, states), style in zip(paths.items(), ("-", "-", ":", "--"), strict=True):
        axes.plot(*states.T, style, label=name.replace("_", " "))
    axes.legend(loc="lower right", bbox_to_anchor=(0.93, 0.06))
    return axes.figure
