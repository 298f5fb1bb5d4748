"""The cooperative game: one plant and one cost, which the human and the machine share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.game.dynamics import Dynamics
from hitl_gym.geometry.barrier import Barrier, transform_columns
from hitl_gym.geometry.box import Box, Limits
from hitl_gym.geometry.polytope import Polytope
from hitl_gym.plants.base import Plant
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.circle import centres, on_circle
from hitl_gym.plants.command import Command
from hitl_gym.plants.examples import game_plant
from hitl_gym.plants.step import bind_motion
from hitl_gym.support.checks import Array, as_array, as_choice, as_points, by_name, frozen
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.labels import unlabel

PAPER_BOX = Box([-1.3, -3.1], [0.5, 0.5])
PAPER_START = (-1.0, -3.0)


class Game(Immutable):
    """Bring `plant` to the origin inside `safe_set`, at the least total of the running cost

        r = zᵀQz + u_hᵀ R_human u_h + u_mᵀ R_machine u_m.

    z is the barrier coordinate s with `cost="barrier"`, and the state x with `cost="state"`; with
    no safe set they are the same. The game is `discrete`, and its total a sum over steps, if the
    plant's equations give its next state, as a `LinearPlant`'s do; otherwise it is an integral.
    A weight is a number, a diagonal or a matrix. Disturbances are zero. On a plant with a delay an
    input is paid for when it is commanded. The plant's `angles` count the short way round to 0.
    """

    def __init__(
        self,
        plant: Plant,
        safe_set: Polytope | Limits = None,
        Q: ArrayLike = 1.0,
        R_human: ArrayLike = 1.0,
        R_machine: ArrayLike = 1.0,
        cost: str = "barrier",
    ) -> None:
        if not isinstance(plant, Plant):
            raise ValueError(f"plant must be a Plant, such as a LinearPlant; got {plant!r:.60}")
        self.plant = plant.require(
            "affine",
            "a game",
            "use LQR, MPC or PPO. If it is affine, write it as a ControlAffinePlant, or in a "
            "subclass set affine = True",
        )
        self.discrete = plant.linear is not None or not plant.continuous
        self.motion = Dynamics(plant)
        self.safe_set = on_circle(safe_set, plant)
        normals, offsets = self.safe_set.halfspaces_for(
            "a game", "give it one that lies inside your set, or use an agent that learns"
        )
        self.barrier = Barrier(self.safe_set)
        self.centres = centres(self.safe_set, plant)
        self.turning = plant.periodic & ~normals.any(axis=0)  # the angles that may go all round
        self.faces = normals / offsets[:, None]  # the safe set is faces·x ≤ 1
        self.constrained = len(offsets) > 0
        self.cost = as_choice(cost, "cost", ("barrier", "state"))
        self.coordinates = self.barrier if cost == "barrier" else Barrier.identity(plant.n_states)
        by_state = cost == "state" or isinstance(self.safe_set, Box)
        names = plant.states if by_state else [f"s{k + 1}" for k in range(self.barrier.dimension)]
        self.Q = _as_weight(Q, "Q", names, definite=False)
        self.R_human = _as_weight(R_human, "R_human", plant.inputs)
        self.R_machine = _as_weight(R_machine, "R_machine", plant.machine_inputs)

    def as_states(self, x: ArrayLike, name: str = "x") -> Array:
        """Checked states (..., n). Labelled ones are read by the plant's names."""
        return self.wrap(as_points(x, name, self.plant.n_states, names=self.plant.states))

    def wrap(self, x: Array) -> Array:
        """States (..., n) with their angles on the turn that critics and the cost take."""
        return self.plant.wrap(x, self.centres)

    def state_cost(self, x: ArrayLike) -> Array:
        """zᵀQz at each state (..., n). It saturates outside the safe set."""
        points = self.as_states(x)
        return self.cost_at(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])

    def cost_at(self, x: Array) -> Array:
        """`state_cost` at checked states (k, n)."""
        z = np.empty((len(self.Q), len(x)))
        transform_columns(self.coordinates.model, np.ascontiguousarray(x.T), z)
        return (self.Q.dot(z) * z).sum(axis=0)

    def exits(self, size: int) -> Callable[[Array, Array], Array]:
        """A function that says which steps leave the safe set, as an environment counts them.

        It takes up to `size` states (k, n), and the inputs (k, m) that act on them.
        """
        batch = Batch(self.plant, size)
        acting = np.zeros((self.plant.n_human + self.plant.n_machine, size))
        command = Command((), *np.vsplit(acting, [self.plant.n_human]))
        move = bind_motion(batch, self.safe_set, False, command)

        def leaves(x: Array, inputs: Array) -> Array:
            batch.state[:], acting[:] = 0.0, 0.0
            batch.state[:, : len(x)], acting[:, : len(x)] = x.T, inputs.T
            move()
            return batch.cost[: len(x)] > 0

        return leaves

    def running_cost(self, x: ArrayLike, human: ArrayLike, machine: ArrayLike) -> Array:
        """r(x, u_h, u_m). Arguments are (..., size), and broadcast."""
        plant = self.plant
        u_h = as_points(human, "human", plant.n_human, names=plant.inputs)
        u_m = as_points(machine, "machine", plant.n_machine, names=plant.machine_inputs)
        efforts = quadratic_form(self.R_human, u_h), quadratic_form(self.R_machine, u_m)
        return self.state_cost(x) + efforts[0] + efforts[1]

    def dynamics(self, x: ArrayLike) -> tuple[Array, Array, Array]:
        """f (..., n), g_h and g_m (..., n, inputs) of ẋ (or x⁺) = f + g_h u_h + g_m u_m.

        The inputs are those that act, which a delay makes earlier commands.
        """
        points, split = self.as_states(x), self.plant.n_human
        drift, gain = self.motion.affine(points.reshape(-1, points.shape[-1]))
        gain = gain.reshape(*points.shape, gain.shape[-1])
        return drift.reshape(points.shape), gain[..., :split], gain[..., split:]

    def region(self) -> Box:
        """The box around the safe set, out to ±1 where that has no bound."""
        box = self.safe_set.bounding_box()
        return Box(*np.nan_to_num([box.low, box.high], neginf=-1.0, posinf=1.0))

    def transformed_dynamics(self, s: ArrayLike) -> tuple[Array, Array, Array]:
        """F, G_h and G_m of ṡ = F(s) + G_h(s)u_h + G_m(s)u_m, for a game in continuous time."""
        if self.discrete:
            raise ValueError("this plant has no rate; transform the result of plant.step instead")
        x = self.barrier.inverse(by_name(s, self.plant.states, "s"))
        slope, (drift, human, machine) = self.barrier.jacobian(x), self.dynamics(x)
        return np.einsum("...kn,...n->...k", slope, drift), slope @ human, slope @ machine

    def __repr__(self) -> str:
        return f"Game({self.plant}, {self.safe_set}, cost={self.cost!r})"


def paper_game(printed: bool = False, cost: str = "barrier", limits: bool = True) -> Game:
    """The game paper's example: its plant and box, with R_human = 2 and R_machine = 1.

    The limits on the inputs are ours; the paper has none.
    """
    plant = game_plant(printed, limits=limits)
    return Game(plant, PAPER_BOX, R_human=2.0, cost=cost)


def is_paper_plant(plant: Any) -> bool:
    """Whether `plant` has the dynamics and limits of `paper_game`, at any time step."""
    if plant.delay or plant.linear or not (plant.continuous and plant.affine):
        return False
    if (plant.n_states, plant.n_human) != (2, 1):
        return False
    paper = game_plant()
    if (plant.human_limits, plant.machine_limits) != (paper.human_limits, paper.machine_limits):
        return False
    probes = (np.linspace(PAPER_BOX.low, PAPER_BOX.high, 7), [0.7], [-0.3])
    return np.allclose(plant.rate(*probes), paper.rate(*probes), rtol=1e-9, atol=0)


def quadratic_form(matrix: Array, vectors: Array) -> Array:
    """vᵀMv for each vector (..., size)."""
    return np.einsum("...i,...i->...", vectors @ matrix, vectors)


def _as_weight(value: ArrayLike, name: str, names: Sequence[str], definite: bool = True) -> Array:
    numbers, labels = unlabel(value, name)
    size, weight = len(names), as_array(numbers, name)
    weight = labels.arrange(weight, names, names) if weight.ndim else weight
    if weight.shape in ((), (size,)):
        weight = np.eye(size) * weight
    if weight.shape != (size, size):
        raise ValueError(
            f"{name} must be a number, {size} diagonal entries or a {size} by {size} matrix; "
            f"got shape {weight.shape}"
        )
    if not np.allclose(weight, weight.T, rtol=1e-9, atol=0):
        raise ValueError(f"{name} must be symmetric; got {weight.tolist()}")
    least, most = np.linalg.eigvalsh(weight)[[0, -1]]
    if most <= 0 or least <= (1e-14 if definite else -1e-12) * most:
        kind = "positive definite" if definite else "positive semidefinite and not zero"
        raise ValueError(f"{name} must be {kind}, but its least eigenvalue is {least:g}")
    return frozen(weight)
