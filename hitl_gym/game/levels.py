"""The human's side of a ladder, in the form that a simulation runs and a file holds."""

from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.critic import SolveStatus
from hitl_gym.game.game import PAPER_START, Game, paper_game
from hitl_gym.game.grid.axes import as_axes, axes_for, extents_of, points_of
from hitl_gym.game.grid.interpolation import look_up
from hitl_gym.game.grid.value import at_origin
from hitl_gym.game.ladder import Ladder, solve_ladder
from hitl_gym.game.riccati import RiccatiCritic
from hitl_gym.game.solve import GRID_STATES
from hitl_gym.support.checks import Array, as_array, as_positive
from hitl_gym.support.files import PathLike, open_archive, save_archive
from hitl_gym.support.kernels import inlined

FORMAT, VERSION = "ladder", 1
SHIPPED = "game_ladder.npz"


class Levels(NamedTuple):
    """Each level's input as a table on `axes`, or, if those are empty, as −gains·x."""

    axes: Array  # (n, nodes)
    tables: Array  # (levels, nodesⁿ, m)
    gains: Array  # (levels, m, n)
    errors: Array  # (levels,): the distance of each from the optimum, which the softmax weighs
    found: Array  # (levels,): False where the critic diverged
    dt: float  # the step that a game in discrete time was solved for, and otherwise 0

    @classmethod
    def of(cls, ladder: Ladder, starts: ArrayLike | None = None) -> "Levels":
        """`starts` are those of `Ladder.errors`."""
        game, critics = ladder.optimum.game, [rung.critic for rung in ladder.human]
        count, n, m = len(critics), game.plant.n_states, game.plant.n_human
        gains = np.zeros((count, m, n))
        if linear := [critic.K for critic in critics if isinstance(critic, RiccatiCritic)]:
            axes, tables, gains = np.zeros((n, 0)), np.zeros((count, 0, m)), np.array(linear)
        elif n > GRID_STATES:
            raise ValueError(f"past {GRID_STATES} states a level-k human needs critic='riccati'")
        else:
            problem = ladder.optimum.critic.problem
            quadratic, K, _ = at_origin(problem)
            axes = axes_for(game, table_nodes(game), *extents_of(problem, quadratic.P, K))
            tables = np.array([critic.inputs(points_of(axes)) for critic in critics])
        found = np.array([rung.status is not SolveStatus.DIVERGED for rung in ladder.human])
        tables = tables.astype(np.float32).astype(float)  # as a file will hold them
        errors, dt = ladder.errors(starts), game.discrete * game.plant.dt
        return cls(axes, tables, gains, errors, found, dt)._frozen()

    def _frozen(self) -> "Levels":
        """Humans and their beliefs keep what they derive from the arrays, so none may change."""
        for array in self[:-1]:
            array.flags.writeable = False
        return self

    def save(self, path: PathLike) -> None:
        """Write an NPZ file."""
        arrays = self._asdict() | {"tables": self.tables.astype(np.float32)}
        save_archive(path, FORMAT, VERSION, {"dt": arrays.pop("dt")}, arrays)

    @classmethod
    def load(cls, path: PathLike) -> "Levels":
        with open_archive(path, FORMAT, VERSION) as (header, arrays):
            gains = as_array(arrays["gains"], "gains", (None, None, None))
            count, m, n = gains.shape
            axes = as_axes(arrays["axes"], n)
            return cls(
                axes,
                as_array(arrays["tables"], "tables", (count, axes.shape[1] ** n, m)),
                gains,
                as_array(arrays["errors"], "errors", (count,)),
                as_array(arrays["found"], "found", (count,)) > 0,
                as_positive(header["dt"], "dt", or_zero=True),
            )._frozen()


def table_nodes(game: Game) -> int:
    """The nodes on each axis of a level's table."""
    return {1: 257, 2: 65}.get(game.plant.n_states, 25)


def shipped_levels() -> Levels:
    """The levels of the paper's game, from the package's data."""
    return Levels.load(str(files("hitl_gym") / "data" / SHIPPED))


def build_shipped_levels(nodes: int | None = None) -> Levels:
    """Solve for what `shipped_levels` reads."""
    return Levels.of(solve_ladder(paper_game(), nodes=nodes), PAPER_START)


@inlined
def level_input(levels: Levels, level: int, x: Array, fractions: Array, out: Array) -> None:
    """out = the input of one level at x, before limits. `fractions` is (n,) of scratch."""
    if len(levels.axes[0]):
        look_up(levels.axes, levels.tables[level], x, len(out), fractions, out)
    else:
        for a in range(len(out)):
            out[a] = 0.0
            for r in range(len(x)):
                out[a] -= levels.gains[level, a, r] * x[r]
