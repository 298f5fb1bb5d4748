"""Policy evaluation by simulation: the cost to go of a critic's own policy, and its gradient."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hitl_gym.game.critic import Critic
from hitl_gym.game.game import quadratic_form
from hitl_gym.game.problem import ControlProblem
from hitl_gym.game.riccati import feedback_gain
from hitl_gym.support.checks import Array

MOST_STEPS = 120
_INNER = 0.99  # of the way to a face: past it the state's cost gives way to a penalty
_CLEAR = 0.5  # of the way to a face
_PROBE = 1e-6
_LONGEST_HOLD = 0.25  # in time constants of the fastest mode

HeldPolicy = Callable[[Array, float], Array]
"""From states (k, n), and the seconds for which they will be held, to both players' inputs."""


class Course(NamedTuple):
    """Where and for how long a policy is tried."""

    problem: ControlProblem
    scale: Array  # (n,), the size of each state
    penalty: float  # on the square of how far a face is passed
    holds: Array  # (steps,), the seconds of each step

    @classmethod
    def of(cls, problem: ControlProblem, scale: Array, P: Array) -> "Course":
        """Paths that last two time constants of the linearised optimum's slowest mode.

        A round corrects only what a path sees of that mode. So where the plant's own steps are too
        short, they lengthen along the path, as the fast modes die out.
        """
        (A, B, Q), dt = problem.linearisation, problem.game.plant.dt
        poles = np.linalg.eigvals(A - B @ feedback_gain(problem, A, B, P))
        if problem.game.discrete:
            slowest, longest = (1 - np.abs(poles).max()) / dt, dt
        else:
            slowest = -poles.real.max()
            longest = _LONGEST_HOLD / np.abs([poles, np.linalg.eigvals(A)]).max()
        steps = int(np.clip(2 / (slowest * dt), 10, MOST_STEPS))
        growth = max(min(3 * (2 / (slowest * steps) - dt), longest - dt), 0.0)
        holds = dt + (steps == MOST_STEPS) * growth * np.linspace(0, 1, steps) ** 2
        return cls(problem, scale, 100 * float(np.diag(Q) @ scale**2), holds)

    def step(self, policy: HeldPolicy, x: Array, hold: float) -> tuple[Array, Array]:
        """The next state (k, n) and the step's cost (k,)."""
        from scipy.integrate import simpson  # slow to import

        game, inputs = self.problem.game, policy(x, hold)
        # Where a policy runs away, or the dynamics fail, the state stays finite and dear.
        far = 10 * self.scale[:, None]
        moved = game.motion.paths(x, inputs, hold).clip(-far, far)
        path = np.concatenate([x.T, *moved], axis=1)
        depth = (game.faces @ path).max(axis=0, initial=_INNER)
        rates = game.cost_at((path * (_INNER / depth)).T) + self.penalty * (depth - _INNER) ** 2
        rates = rates.reshape(-1, len(x)) + quadratic_form(self.problem.all_effort.weight, inputs)
        cost = rates[0] if game.discrete else simpson(rates, dx=hold / len(moved), axis=0)
        return moved[-1].T, cost


class Targets(NamedTuple):
    states: Array  # (k, n)
    values: Array  # (k,)
    gradients: Array  # (k, n)


def largest_miss(critic: Critic, policy: HeldPolicy, course: Course, starts: Array) -> float:
    """The largest relative gap between the fall of V and what is paid, on paths from `starts`.

    The steps are the plant's own. V is steep near a face, so paths that go over halfway to one
    count only through a fifth of the 95th percentile of all. No policy keeps some starts safe: a
    path that passes a face misses by the share of its value that is left.
    """
    game = course.problem.game
    x, paid, deepest = starts, np.zeros(len(starts)), np.zeros(len(starts))
    for _ in range(5 * len(course.holds)):
        deepest = np.maximum(deepest, (game.faces @ x.T).max(axis=0, initial=0.0))
        x, cost = course.step(policy, x, game.plant.dt)
        paid += cost
    foreseen, left = critic.value(starts), critic.value(x)
    gaps = np.where(deepest <= _INNER, np.abs((foreseen - left) / paid - 1), left / foreseen)
    return float(gaps[deepest <= _CLEAR].max(initial=np.quantile(gaps, 0.95) / 5))


def evaluate_policy(critic: Critic, policy: HeldPolicy, course: Course, starts: Array) -> Targets:
    """TD(λ) targets at every state of the paths from `starts` (k, n), the earliest first.

    With F the closed loop's step and c its cost, V ← c + V⁺ and ∇V ← ∇c + (∂F/∂x)ᵀ∇V⁺, where V⁺
    mixes the next state's target and the critic's own estimate. Slopes are finite differences,
    so the plant need not be written in torch.
    """
    k, n = starts.shape
    probes = _PROBE * course.scale
    offsets = np.vstack([np.zeros(n), np.diag(probes)])
    x, steps = starts, []
    for hold in course.holds.tolist():
        moved, costs = course.step(policy, (offsets[:, None] + x).reshape(-1, n), hold)
        moved, costs = moved.reshape(n + 1, k, n), costs.reshape(n + 1, k)
        steps.append((x, moved, costs))
        x = moved[0]
    targets, value, gradient = [], critic.value(x), critic.gradient(x)
    doubts = course.holds / course.holds.sum()
    for (x, moved, costs), doubt in zip(reversed(steps), doubts[::-1], strict=True):
        changes = costs[1:] - costs[0] + ((moved[1:] - moved[0]) * gradient).sum(axis=-1)
        targets.append(target := Targets(x, costs[0] + value, changes.T / probes))
        value = (1 - doubt) * target.values + doubt * critic.value(x)
        gradient = (1 - doubt) * target.gradients + doubt * critic.gradient(x)
    return Targets(*map(np.concatenate, zip(*reversed(targets), strict=True)))
