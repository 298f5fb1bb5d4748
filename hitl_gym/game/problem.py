"""What a critic is asked to solve: a game in which at most one player's policy is fixed."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hitl_gym.game.game import Game, quadratic_form
from hitl_gym.game.greedy import Effort
from hitl_gym.support.checks import Array, as_array, by_name
from hitl_gym.support.differences import jacobian
from hitl_gym.support.immutable import Immutable

_PROBE = 1e-6

# A fixed player's command acts on a later state, so an answer depends on every pending command.
NO_RESPONSE = (
    "a best response, such as a level of a ladder,",
    "solve_game solves for both players, and an environment takes any human that is not level-k",
)

Policy = Callable[[Array], Array]
"""From states (k, n) to one player's inputs (k, m)."""


class Terms(NamedTuple):
    """At k states: ẋ (or x⁺) = drift + gain·u, and r = cost + uᵀRu, for the free inputs u."""

    drift: Array  # (k, n)
    gain: Array  # (k, n, m)
    cost: Array  # (k,)


class Linearisation(NamedTuple):
    """ẋ (or x⁺) ≈ Ax + Bu and r ≈ xᵀQx + uᵀRu, with a fixed player's feedback in A and Q."""

    A: Array
    B: Array
    Q: Array


class ControlProblem(Immutable):
    """An optimal control problem in the free inputs u, whose weight and limits are `effort`.

    `free` is their place among the human's inputs and then the machine's, which have `all_effort`.
    """

    def __init__(
        self, game: Game, human: Policy | None = None, machine: Policy | None = None
    ) -> None:
        if human is not None and machine is not None:
            raise ValueError(
                "fix the human or the machine, not both: one must be left to solve for"
            )
        plant, split = game.plant, game.plant.n_human
        self.game, self.fixed_policy = game, machine if human is None else human
        if self.fixed_policy is not None:
            plant.refuse_delay(*NO_RESPONSE)
        self._fixed_names = plant.machine_inputs if human is None else plant.inputs
        self.size = split + plant.n_machine
        self.free = slice(0 if human is None else split, self.size if machine is None else split)
        self._fixed = slice(split, self.size) if human is None else slice(0, split)
        weight = np.zeros((self.size, self.size))
        weight[:split, :split], weight[split:, split:] = game.R_human, game.R_machine
        self.all_effort = Effort(
            weight,
            np.append(plant.human_limits.low, plant.machine_limits.low),
            np.append(plant.human_limits.high, plant.machine_limits.high),
        )
        self.effort = self.all_effort.part(self.free)

    @property
    def linear_quadratic(self) -> bool:
        """Whether Riccati's equation is known to solve it exactly."""
        game, (_, low, high) = self.game, self.effort
        limits = np.concatenate([low, high, game.plant.state_limits.halfspaces()[1]])
        bounded = game.constrained or game.turning.any() or np.isfinite(limits).any()
        return game.plant.linear is not None and not bounded and self.fixed_policy is None

    def all_inputs(self, x: Array, free: Array | float) -> Array:
        """Both players' inputs at states (k, n): the fixed one's, within limits, beside `free`."""
        inputs = np.zeros((self.size, len(x))).T
        if self.fixed_policy is not None:
            what = "the fixed player's input"
            fixed = as_array(by_name(self.fixed_policy(x), self._fixed_names, what), what)
            if fixed.size != len(x) * (width := self._fixed.stop - self._fixed.start):
                raise ValueError(
                    f"the fixed player's policy must turn states (k, n) into inputs (k, {width}); "
                    f"for k = {len(x)} it gave shape {fixed.shape}"
                )
            inputs[:, self._fixed] = fixed.reshape(len(x), width)
            inputs = self.all_effort.clip(inputs)
        inputs[:, self.free] = free
        return inputs

    def terms(self, x: Array) -> Terms:
        """The dynamics and the cost at states (k, n), with the fixed player folded in."""
        (drift, gain), cost = self.game.motion.affine(x), self.game.cost_at(x)
        if self.fixed_policy is not None:
            fixed = self.all_inputs(x, 0.0)
            drift = drift + np.einsum("knm,km->kn", gain, fixed)
            cost += quadratic_form(self.all_effort.weight, fixed)
        return Terms(drift, gain[..., self.free], cost)

    @cached_property
    def linearisation(self) -> Linearisation:
        """By central differences at the origin."""
        game, n = self.game, self.game.plant.n_states
        stretch = game.barrier.jacobian(np.zeros(n))
        steps = _PROBE / np.maximum(np.abs(stretch).max(axis=0), 1.0)

        def motion(probes: Array) -> Array:
            """ẋ (or x⁺) with no free input, beside both players' inputs."""
            x = probes.reshape(-1, n)
            return np.hstack([self.terms(x).drift, self.all_inputs(x, 0.0)]).reshape(2, n, -1)

        A, feedback = np.split(jacobian(motion, np.zeros(n), steps), [n])
        Q = stretch.T @ game.Q @ stretch if game.cost == "barrier" else game.Q
        Q = Q + feedback.T @ self.all_effort.weight @ feedback
        return Linearisation(A, self.terms(np.zeros((1, n))).gain[0], (Q + Q.T) / 2)
