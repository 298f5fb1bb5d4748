"""Blending by a fixed share, and by the confidence in the goal."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_agents.arbitration.base import Arbiter, Situation
from hitl_agents.task import AnyEnv
from hitl_gym.support.checks import Array, as_positive, as_probability

_ALIKE = 0.25  # of a command's half-range: two goals whose commands are nearer ask for the same


class BlendingAgent(Arbiter):
    """u = (1 − α)·u_human + α·u_machine, for a fixed α, the machine's `share`.

    u_machine is the command of `policy`, in plant units: a function of one state, anything with
    `predict(states)`, or one of our agents. For several goals give a list of those, or `goals` and
    a function of (state, goal). `goals` alone are states, which LQR steers to. The machine follows
    the goal that best explains the person's recent commands. By default the policies are the
    task's own, or else `LQRAgent`.

    The wheelchair, the hidden goal and the multirotor have policies of their own. The goal is
    inferred from about the last 30 commands, so pass the `state` that `predict` returns back to it.
    With discrete actions, the machine's is taken on the share α of the steps. If the machine has
    other inputs than the person, it gives α times its own.
    """

    def __init__(
        self,
        env: AnyEnv,
        seed: int = 0,
        policy: Any = None,
        goals: ArrayLike | None = None,
        share: float = 0.5,
    ) -> None:
        super().__init__(env, seed, policy, goals, share=_as_share(share))

    def authority(self, situation: Situation) -> float:
        return self.settings["share"]


class ConfidenceBlendingAgent(Arbiter):
    """As `BlendingAgent`, but α rises from 0 at the confidence `threshold` to `share` at 1.

    The confidence is the belief in the likeliest goal and in those that call for the same command,
    so the machine also helps on a stretch that several goals have in common. With one goal it is 1.
    """

    def __init__(
        self,
        env: AnyEnv,
        seed: int = 0,
        policy: Any = None,
        goals: ArrayLike | None = None,
        share: float = 0.6,
        threshold: float = 0.3,
    ) -> None:
        least = as_probability(threshold, "threshold")
        super().__init__(env, seed, policy, goals, share=_as_share(share), threshold=least)

    def authority(self, situation: Situation) -> Array:
        alike = self.differences(situation.commands, situation.best) <= _ALIKE**2
        confidence, least = (situation.belief * alike).sum(axis=1), self.settings["threshold"]
        return self.settings["share"] * np.clip((confidence - least) / (1 - least), 0.0, 1.0)


def _as_share(share: float) -> float:
    if (share := as_positive(share, "share", or_zero=True)) > 1:
        raise ValueError(f"share is the machine's part of the command, from 0 to 1; got {share}")
    return share
