"""`hitl/CooperativeGame-v0`."""

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.envs.scenario import Scenario, Starts, as_starts, with_pending
from hitl_gym.game.game import PAPER_BOX, Game, is_paper_plant
from hitl_gym.game.reward import BarrierObserver, GameReward
from hitl_gym.geometry.box import Box, Limits
from hitl_gym.geometry.polytope import Polytope
from hitl_gym.humans.base import Human
from hitl_gym.humans.level_k import LevelKHuman
from hitl_gym.plants.base import Plant
from hitl_gym.plants.examples import game_plant
from hitl_gym.support.checks import as_probability

_CELLS = 24  # on each side of the box, of which the starts are a part
_MARGIN = 0.1  # between a start, or where it can be stopped, and each bound


def scenario(
    human: Human | None = None,
    plant: Plant | None = None,
    safe_set: Polytope | Limits = PAPER_BOX,
    cost: str = "barrier",
    Q: ArrayLike = 1.0,
    R_human: ArrayLike = 2.0,
    R_machine: ArrayLike = 1.0,
    printed: bool = False,
    blend: float | None = None,
    level: int | None = None,
    start: Starts | Box | ArrayLike | None = None,
    violation_penalty: float = 100.0,
) -> Scenario:
    """The game paper's nonlinear plant, which a level-k human and the machine bring to rest.

    Actions: a, for the machine's input 20·a·|a|. The human, who has up to ±5, has chosen already.

    Observations: x₁, x₂, their barrier coordinates s/2, and half the human's coming input. If the
    plant has a delay, the human's and then the machine's pending commands, oldest first.

    Reward: minus the integral over the step of sᵀs + 2u_h² + u_m², less 100 on a violation.

    Start: uniform over states from which the machine can stop short of the bounds, whatever the
    human does.

    End: terminated by leaving −1.3 < x₁ < 0.5, −3.1 < x₂ < 0.5; truncated after 200 steps (4 s).

    Arguments: `human`, by default the softmax mixture of this game's levels, or its one `level`;
    `plant`, or the paper's as `printed`, or with its inputs in a `blend` (the human's share) rather
    than added; `safe_set`, `cost`, `Q`, `R_human` and `R_machine`, as for `Game`; `start`, a state,
    several, or a `Box`; `violation_penalty`.
    """
    if plant is not None and (printed or blend is not None):
        raise ValueError("printed= and blend= change the paper's plant; leave them out, or plant=")
    if human is not None and level is not None:
        raise ValueError("level= sets the default human's level; leave it out, or human=")
    shares = (1.0, 1.0) if blend is None else (as_probability(blend, "blend"), 1.0 - blend)
    game = Game(
        game_plant(printed, shares) if plant is None else plant,
        safe_set,
        Q,
        R_human,
        R_machine,
        cost,
    )
    like_paper = (plant is None or is_paper_plant(plant)) and game.safe_set == PAPER_BOX
    if start is None:
        start = _stoppable_starts(game) if like_paper else _central_starts(game)
    if human is None:
        human = LevelKHuman(level, None if _is_paper_game(game) else game)
    return Scenario(
        "CooperativeGame",
        game.plant,
        human,
        game.safe_set,
        as_starts(start, game.plant.states),
        GameReward(game),
        observation=with_pending({"state": 1.0, "barrier": 0.5, "human_choice": 0.5}, game.plant),
        observers=(BarrierObserver(game.barrier),),
        human_first=True,
        terminate_on_violation=True,
        violation_penalty=violation_penalty,
        squared_action=True,
        game=game,
    )


def _is_paper_game(game: Game) -> bool:
    return (
        is_paper_plant(game.plant)
        and (game.safe_set, game.cost) == (PAPER_BOX, "barrier")
        and (game.Q.tolist(), game.R_human.item(), game.R_machine.item())
        == ([[1, 0], [0, 1]], 2, 1)
    )


def _stoppable_starts(game: Game) -> Starts:
    """The cells from which one step's delay and the weakest braking stop x₁ within the margin."""
    plant, low, high = game.plant, PAPER_BOX.low + _MARGIN, PAPER_BOX.high - _MARGIN
    _, human, machine = game.dynamics(np.linspace(PAPER_BOX.low, PAPER_BOX.high, 200))
    spare = plant.machine_limits.high * machine[:, 1] - plant.human_limits.high * human[:, 1]
    braking = max(spare.min(), 1.0)
    spread = (high - low) / (2 * _CELLS)
    position, speed = np.meshgrid(*np.linspace(low + spread, high - spread, _CELLS).T)
    fastest = np.abs(speed) + spread[1]
    travel = spread[0] + fastest * plant.dt + fastest**2 / (2 * braking)
    kept = np.where(speed < 0, position - low[0], high[0] - position) > travel
    return Starts(np.column_stack([position[kept], speed[kept]]), spread)


def _central_starts(game: Game) -> Box:
    """A box around the origin that reaches at most halfway to each face of the safe set."""
    box, (normals, offsets) = game.safe_set.bounding_box(), game.safe_set.halfspaces()
    low, high = np.nan_to_num([box.low, box.high], neginf=-2.0, posinf=2.0)
    share = 0.5 / (np.maximum(normals * low, normals * high).sum(axis=1) / offsets).max(initial=1.0)
    return Box(*game.plant.state_limits.clip([share * low, share * high]))
