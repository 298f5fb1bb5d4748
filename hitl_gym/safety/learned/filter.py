"""A critic at a threshold, answering the requests of a batch."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hitl_gym.safety.learned.critic import Commands, Critic, critic_sizes
from hitl_gym.safety.problem import CORRECTED, INVALID, OUTSIDE, PASSED, FilterBuffers
from hitl_gym.support.checks import Array, as_array, as_count, as_positive, as_probability
from hitl_gym.support.files import PathLike, open_archive, save_archive

FORMAT, VERSION = "learned filter", 1
CONFIDENCE = 0.95
_AT_ONCE = 128  # copies, whose hidden layers then stay in the cache
_LOST = 0.5  # a cost to go above which a violation is likely whatever is done


class Count(NamedTuple):
    """Fresh episodes behind a filter, each up to its first violation."""

    episodes: int
    violations: int  # episodes with one
    steps: int
    changes: int  # steps on which the command was changed

    @property
    def changed(self) -> float:
        return self.changes / max(self.steps, 1)


def people_of(human: Any, agent: Any) -> str:
    """A certificate's `people`."""
    helper = "no agent" if agent is None else f"the agent {type(agent).__name__}"
    return f"the human that it was learned with ({type(human).__name__}) and {helper}"


@dataclass(frozen=True, repr=False, eq=False)
class LearnedCertificate:
    """What `learn_filter` gives, for `SafetyFilter(env, certificate=)`.

    A command is changed where that lowers the critic's cost by more than `threshold` × the change.
    `counted` is the evidence that an episode's chance of a violation is then at most `risk`.
    """

    method: ClassVar[str] = "learned"

    critic: Critic
    threshold: float
    risk: float
    counted: Count
    people: str  # who acted in those episodes, in words
    environment: str
    time_limit: int
    traits: dict[str, list[Any]]  # that tell this environment from another

    @property
    def assumptions(self) -> tuple[str, ...]:
        count, limit = self.counted, self.time_limit
        return (
            f"This is a counted bound, not a worst case. With {CONFIDENCE:.0%} confidence, the "
            f"chance of any violation in an episode of up to {limit:,} steps is at most "
            f"{self.risk:g}.",
            f"It was learned on {self.environment}. There {count.violations:,} of "
            f"{count.episodes:,} fresh episodes had a violation, and it changed "
            f"{count.changed:.1%} of the commands.",
            f"Episodes start as those did, and are driven by {self.people}. Nothing is promised "
            "for another person or agent.",
        )

    def __repr__(self) -> str:
        return f"<LearnedCertificate for {self.environment}, risk={self.risk:g}>"

    def __str__(self) -> str:
        return "\n".join(self.assumptions)

    def answer(self, buffers: FilterBuffers, observations: Array, copies: Array) -> None:
        """Answer the requests of these `copies`, from their `observations` (len(copies), n)."""
        for first in range(0, len(copies), _AT_ONCE):
            rows, seen = copies[first : first + _AT_ONCE], observations[first : first + _AT_ONCE]
            wanted, blind = buffers.machine.T[rows], ~np.isfinite(seen)
            fault = np.maximum(buffers.status[rows], INVALID * blind.any(axis=1))
            chosen, least = self.critic.choose(
                np.where(blind, self.critic.scales[0], seen),
                wanted,
                np.where(fault == INVALID, 0.0, self.threshold),
            )
            changed = np.where((chosen != wanted).any(axis=1), CORRECTED, PASSED)
            buffers.status[rows] = np.where(least > _LOST, OUTSIDE, np.maximum(fault, changed))
            buffers.machine.T[rows] = chosen

    def save(self, path: PathLike) -> None:
        """Write an NPZ file, which `load_filter` reads."""
        critic, commands = self.critic, self.critic.commands
        content = vars(self) | {"counted": self.counted._asdict(), "discrete": commands.discrete}
        del content["critic"]
        arrays = {"limits": np.array([commands.low, commands.high]), "scales": critic.scales}
        for name in ("model", "value"):
            arrays |= {f"{name}_{k}": layer for k, layer in enumerate(getattr(critic, name))}
        save_archive(path, FORMAT, VERSION, content, arrays)


def load_learned(path: PathLike) -> LearnedCertificate:
    """A learned filter that was saved, for `SafetyFilter(env, certificate=)`."""
    with open_archive(path, FORMAT, VERSION) as (content, arrays):
        low, high = as_array(arrays["limits"], "limits", (2, None))
        commands = Commands(low, high, bool(content["discrete"]))
        scales = as_array(arrays["scales"], "scales", (3, None))
        as_positive(scales[1:].min(), "each scale")
        sizes = critic_sizes(commands, scales.shape[1])
        model, value = (
            tuple(
                as_array(arrays[f"{name}_{k}"], f"{name}_{k}", (1 + inputs, outputs)).astype("f4")
                for k, (inputs, outputs) in enumerate(itertools.pairwise(widths))
            )
            for name, widths in zip(("model", "value"), sizes, strict=True)
        )
        counts = (as_count(content["counted"][name], name, 0) for name in Count._fields)
        return LearnedCertificate(
            Critic(commands, scales, model, value),
            as_positive(content["threshold"], "threshold"),
            as_probability(content["risk"], "risk"),
            Count(*counts),
            str(content["people"]),
            str(content["environment"]),
            as_count(content["time_limit"], "time_limit", 1),
            {name: list(values) for name, values in content["traits"].items()},
        )
