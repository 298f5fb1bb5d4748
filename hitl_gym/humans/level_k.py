"""A boundedly rational human, who plays one rung of a game's ladder at a time."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.game import PAPER_START, Game, is_paper_plant, paper_game
from hitl_gym.game.ladder import level_probabilities, solve_ladder
from hitl_gym.game.levels import Levels, level_input, shipped_levels, table_nodes
from hitl_gym.game.solve import CRITICS, GRID_STATES
from hitl_gym.humans.base import Forecast, Human, InputChannel
from hitl_gym.humans.belief import Belief
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.support.checks import Array, as_choice, as_count, as_positive
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage, kernel, stage
from hitl_gym.support.limits import MAX_LEVEL
from hitl_gym.support.noise import uniform

TOP_LEVEL = 5
_RESOLUTION = 1e-9  # the deviation that stands for an exact input, in a forecast


class LevelKHuman(Immutable, Human):
    """Plays `level`, or else a level from 1 up that is drawn anew every `dwell` seconds.

    The draw is the softmax of −r^k / `temperature`, where r^k is how far level k's inputs lie from
    the optimal ones. The levels are those of `game`, solved by `critic` ("paper" gives the paper's
    quadratic ladder), or are given ready as `Levels`. With no game they suit the plant that the
    human meets: the paper's game on its plant, and otherwise the cost xᵀx + uᵀu.
    """

    def __init__(
        self,
        level: int | None = None,
        game: Game | Levels | None = None,
        *,
        temperature: float = 1.0,
        dwell: float = 0.5,
        critic: str | None = None,
    ) -> None:
        self.level = None if level is None else as_count(level, "level", 0, MAX_LEVEL)
        self.temperature = as_positive(temperature, "temperature")
        self.dwell = as_positive(dwell, "dwell")
        self.critic = None if critic is None else as_choice(critic, "critic", CRITICS)
        self._given: Levels | None = None
        self._met: tuple[Plant, Levels] | None = None
        if game is not None:
            if not isinstance(game, Game | Levels):
                raise ValueError(f"game must be a Game or its Levels; got {game!r:.60}")
            self._given = self._checked(self._solve(game) if isinstance(game, Game) else game)
            self.n_inputs, self.n_states = self._given.gains.shape[1:]
            self.dt = self._given.dt or None

    def levels_on(self, plant: Plant) -> Levels:
        """The ladder that this human climbs on `plant`."""
        if self._given is not None:
            return self._given
        if self._met is None or self._met[0] is not plant:
            if not is_paper_plant(plant):
                levels = self._solve(Game(plant))
            elif self.critic in (None, "grid") and (self.level or 0) <= TOP_LEVEL:
                levels = shipped_levels()
            else:
                levels = self._solve(paper_game())
            self._met = plant, self._checked(levels)
        return self._met[1]

    def probabilities(self, plant: Plant) -> Array:
        """The chance of each level from 0 up, at each draw."""
        return self._chances(self.levels_on(plant))

    def bind(self, seat: InputChannel) -> Stage:
        batch, plant = seat.batch, seat.batch.plant
        drawing = (
            self.probabilities(plant).cumsum(),
            self._dwell(plant),
            batch.noise_slots(1, leap=0.0),
        )
        memory = (batch.steps, batch.keys, batch.memory(1, "level"))
        where = (batch.state, np.zeros(plant.n_states))
        return stage(_act, drawing, memory, self.levels_on(plant), where, seat.out)

    def belief(
        self, plant: Plant, noise: ArrayLike | None = None, name: str | None = "belief"
    ) -> Belief:
        """A belief over the level from 0 up, for inputs that are seen with `noise`.

        Without noise it is the paper's softmax of the distances so far. For the mixture it starts
        from the chances of the draw, and returns to them at each; otherwise all levels start equal.
        """
        levels, mixing = self.levels_on(plant), self.level is None
        return Belief(
            partial(_bind_predictions, levels),
            self._chances(levels) if mixing else levels.found,
            noise,
            temperature=self.temperature if noise is None else None,
            dwell=self._dwell(plant) if mixing else None,
            name=name,
        )

    def forecast(self, batch: Batch) -> Forecast:
        plant, levels = batch.plant, self.levels_on(batch.plant)
        predict, chances = partial(_bind_predictions, levels), self._chances(levels)
        belief = Belief(predict, chances, _RESOLUTION, dwell=self._dwell(plant), name=None)
        weights, means, update = belief.bind(batch)
        covariances = np.tile(_RESOLUTION**2 * np.eye(plant.n_human), (len(weights), 1, 1))
        return Forecast(weights, means, covariances, update)

    def _dwell(self, plant: Plant) -> int:
        return int(np.clip(round(self.dwell / plant.dt), 1, 2**31))

    def _chances(self, levels: Levels) -> Array:
        if self.level is not None:
            return np.eye(len(levels.errors))[self.level]
        return np.append(0.0, level_probabilities(levels.errors[1:], self.temperature))

    def _solve(self, game: Game) -> Levels:
        linear = (game.discrete and not game.constrained) or game.plant.n_states > GRID_STATES
        critic = self.critic or ("riccati" if linear else "grid")
        coarse: Any = {"nodes": table_nodes(game)} if critic == "grid" else {}
        ladder = solve_ladder(game, max(TOP_LEVEL, self.level or 0), critic, **coarse)
        as_in_paper = is_paper_plant(game.plant) and game.barrier.inside(PAPER_START)
        return Levels.of(ladder, PAPER_START if as_in_paper else None)

    def _checked(self, levels: Levels) -> Levels:
        top = len(levels.errors) - 1
        if (needed := 1 if self.level is None else self.level) > top:
            raise ValueError(f"this ladder ends at level {top}; solve it up to level {needed}")
        for level in np.flatnonzero(~levels.found & (self._chances(levels) > 0)):
            raise ValueError(
                f"the critic of level {level} diverged: it found no way to bring the plant to "
                "rest. Choose another level or critic, or check that the inputs can steer the plant"
            )
        return levels


def _bind_predictions(levels: Levels, batch: Batch, out: Array) -> Stage:
    return stage(_predict, levels, batch.state, np.zeros(len(batch.state)), out)


@kernel
def _act(
    drawing: tuple[Array, int, int],
    memory: tuple[Array, Array, Array],
    levels: Levels,
    where: tuple[Array, Array],
    out: Array,
) -> None:
    (cumulative, dwell, slot), (steps, keys, level), (state, fractions) = drawing, memory, where
    for i in range(len(steps)):
        if np.uint32(steps[i]) % np.uint32(dwell) == 0:
            draw, level[0, i] = uniform(keys[i], slot) * cumulative[-1], 0.0
            for below in cumulative[:-1]:
                level[0, i] += below < draw
        level_input(levels, int(level[0, i]), state[:, i], fractions, out[:, i])


@kernel
def _predict(levels: Levels, state: Array, fractions: Array, out: Array) -> None:
    for i in range(state.shape[1]):
        for level in range(len(out)):
            level_input(levels, level, state[:, i], fractions, out[level, :, i])
