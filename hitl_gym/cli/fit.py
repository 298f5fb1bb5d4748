"""`hitl-gym fit`."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hitl_gym.cli.log_arguments import add_log_arguments, load_logs
from hitl_gym.support.files import replacing

if TYPE_CHECKING:
    from hitl_gym.humans.habits import Habits
    from hitl_gym.plants.base import Plant


def configure(parser: argparse.ArgumentParser) -> None:
    add_log_arguments(parser)
    default = Path("hitl-gym-human.json")
    parser.add_argument("--out", type=Path, default=default, help=f"default: {default}")
    parser.add_argument(
        "--method",
        choices=["censored", "paper", "unconstrained"],
        default="censored",
        help="default: censored; the other two condition on time alone",
    )
    parser.add_argument("--components", type=int, help="default: chosen from the logs")
    parser.add_argument(
        "--context", nargs="+", default=[], metavar="NAME", help="columns that the person sees"
    )
    parser.add_argument(
        "--plot",
        type=Path,
        nargs="?",
        const=default.with_suffix(".png"),
        metavar="FILE",
        help=f"draw the simulated human beside the logs, by default in {default.stem}.png",
    )


def run(arguments: argparse.Namespace) -> tuple[dict[str, Any], str]:
    from hitl_gym.humans.fitting import fit_human
    from hitl_gym.humans.habits import Habits, simulate_logs

    out, plot, seed = arguments.out, arguments.plot, arguments.seed
    _check_outputs(out, plot, [*arguments.logs, arguments.plant])
    logs = load_logs(arguments)
    human = fit_human(
        logs,
        seed=seed,
        method=arguments.method,
        components=arguments.components,
        context=[name.strip() for word in arguments.context for name in word.split(",")],
        progress=True,
    )
    human.save(out)
    simulated = simulate_logs(human, logs, seed=seed)
    logged = Habits.of(logs)
    habits = {"logs": logged, "simulated": Habits.of(simulated, logged.lags)}
    rows = _compared(logs.plant, habits)
    lines = [f"Fitted {human} to {logs}.", f"Saved it to {out}."]
    if plot is not None:
        from hitl_gym.views.humans import plot_habits

        with replacing(plot) as scratch:
            plot_habits(logs, simulated).savefig(scratch, dpi=110)
        lines.append(f"Drew it beside the logs in {plot}.")
    width = max(map(len, rows))
    lines += ["", f"{'':{width}}  {'logs':>10}  {'simulated':>10}"]
    for name, row in rows.items():
        lines.append(f"{name:{width}}  {row['logs']:10.3g}  {row['simulated']:10.3g}")
    document = {
        "out": out,
        "plot": plot,
        "method": human.method,
        "components": len(human.mixture),
        "cues": asdict(human.cues),
        "rows": len(logs),
        "habits": rows,
    }
    return document, "\n".join(lines)


def _check_outputs(out: Path, plot: Path | None, sources: list[Path | None]) -> None:
    """Refuse, before the work, what would fail after it or overwrite what it was made from."""
    taken = [path.resolve() for path in sources if path is not None]
    for option, path in (("--out", out), ("--plot", plot)):
        if path is not None:
            if path.is_dir() or path.resolve() in taken:
                raise ValueError(f"{option} {path} is a folder or a file in use; give another name")
            taken.append(path.resolve())
    if plot is not None and plot.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg"):
        raise ValueError(f"--plot must end in .png, .pdf, .svg or .jpg; got {plot}")


def _compared(plant: "Plant", habits: dict[str, "Habits"]) -> dict[str, dict[str, float]]:
    rows: dict[str, dict[str, float]] = {}
    for label, each in habits.items():
        lag = each.lags[-1] * plant.dt
        for title, names, values in (
            ("spread of {}", plant.states, each.state_spread),
            ("spread of {}", plant.inputs, each.input_spread),
            ("spread of a step's change in {}", plant.inputs, each.change_spread),
            (f"autocorrelation of {{}} at {lag:.2g} s", plant.inputs, each.autocorrelation[-1]),
            ("share of {} at a limit", plant.inputs, each.at_limits),
        ):
            for name, value in zip(names, values, strict=True):
                rows.setdefault(title.format(name), {})[label] = float(value)
    return rows
