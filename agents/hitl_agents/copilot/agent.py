"""`CopilotAgent`."""

import time
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hitl_agents.base import Agent
from hitl_agents.copilot import network
from hitl_agents.copilot.episodes import assisted_episodes, copies_of, counts_of
from hitl_agents.copilot.features import Features
from hitl_agents.copilot.outcomes import share_to_mend
from hitl_agents.copilot.people import people_like, typical_of
from hitl_agents.task import AnyEnv
from hitl_gym.plants.probing import shares_channels
from hitl_gym.support.checks import Array, as_array, as_count, as_positive
from hitl_gym.support.extras import require
from hitl_gym.support.files import PathLike
from hitl_gym.support.limits import MAX_AGENT_NUMBERS, MAX_COPILOT_WIDTH
from hitl_gym.wrappers.base import time_limit_of

_PLANT_STEPS, _SIMULATOR_STEPS = 4_000_000, 500_000  # a plant's cost far less
_LEARNED, _PASSES = 12_000_000, (3.0, 10.0)  # by default: steps × passes, within these passes
_KEPT = 1_000_000  # steps to learn from, at most
_ROUNDS = 32  # that training takes if all episodes reach the time limit
_FEWEST, _MOST = 4, 128  # episodes in a round
_LONG = 1_000  # steps of an episode, which training cuts short only beyond that
_OWN: Any = object()  # the state that the agent keeps for a caller who passes none


class CopilotAgent(Agent):
    """Infers what the person means from their commands so far, and gives that command.

    A command within `tolerance` of the inferred one, as a share of its range, is passed on. So is
    every command until the first that is not zero, so that it never sets off by itself.

    It learns by DAgger. While it assists simulated people who make errors, an LSTM of `width` cells
    is fitted to the commands that they intended. So it corrects their slips but not their plan.
    Each step is learned from `passes` times on average, at a falling `learning_rate`. The default
    is 10 passes in a short training, and down to 3 in a long one.

    The people are the environment's own human, and that human under `Erratic`, `Sticky`, `Noisy`
    and `Lagged` of random strength. Some of them depart from the usual plan on purpose, which
    teaches it not to fight a stranger. Others change their goal on the way, and its memory is
    sometimes swapped for that of another episode, so that it learns to drop a wrong belief. For
    short spells it leaves people alone, so that it learns to recover.

    A plant's reward may charge more for a correction than that gains. So a few hundred episodes,
    which `history` leaves out, first show for each kind of slip what share of it pays to correct.
    """

    needs_env = False
    interacts = True

    def __init__(
        self,
        env: AnyEnv,
        seed: int = 0,
        tolerance: float = 0.03,
        width: int = 64,
        passes: float | None = None,
        learning_rate: float = 0.004,
    ) -> None:
        super().__init__(
            env,
            seed,
            tolerance=as_positive(tolerance, "tolerance", or_zero=True),
            width=as_count(width, "width", 1, MAX_COPILOT_WIDTH),
            passes=None if passes is None else as_positive(passes, "passes"),
            learning_rate=as_positive(learning_rate, "learning_rate"),
        )
        plant = None if self.env is None else env.unwrapped.plant
        if plant is not None and plant.equations and not shares_channels(plant):
            raise ValueError(
                f"a copilot corrects the person's command, but the machine of {self.task.name} has "
                "other inputs; make the environment with sharing='residual'"
            )
        self._features = features = Features(self.task)
        shapes = network.shapes_of(features.size, self.settings["width"], features.commands)
        self._weights = network.initial_weights(shapes, np.random.default_rng(self.seed))
        self._kept: Array | None = None

    def _check_actions(self) -> None:
        self._refuse_action_wrappers()

    def predict(
        self,
        observation: ArrayLike,
        state: Any = _OWN,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[Array, Any]:
        """As for any agent. With no `state` at all, as in `predict(observation)`, it keeps its own.

        It then starts afresh at `episode_start`, or where the observation jumps as at a reset.
        """
        return super().predict(observation, state, episode_start, deterministic)

    def act(
        self, observations: Array, state: Any, starts: Array, deterministic: bool
    ) -> tuple[Array, Any]:
        if state is not _OWN:
            return self._assist(observations, state, starts)
        state = self._kept if self._kept is not None and len(self._kept) == len(starts) else None
        if state is not None:
            starts = starts | self._features.jumped(observations, state[:, : observations.shape[1]])
        actions, self._kept = self._assist(observations, state, starts)
        return actions, self._kept

    def _assist(self, observations: Array, state: Any, starts: Array) -> tuple[Array, Array]:
        """A row of the state is the last observation, the memory, and 1 once the person acted."""
        (count, size), task = observations.shape, self.task
        shape = (count, size + 2 * self.settings["width"] + 1)
        if state is None:
            state = np.zeros(shape)
        elif np.shape(state) != shape:
            raise ValueError(
                f"state must be what predict returned for these {count} observations, or None"
            )
        elif starts.any():
            state = np.where(starts[:, None], 0.0, state)
        memory, begun = state[:, size:-1].astype(np.float32), state[:, -1:]
        features, asked = self._features.of(observations, state[:, :size])
        meant = network.step(self._weights, features, asked, memory) if self.history else asked
        if not begun.all():
            begun = np.maximum(begun, self._features.acting(observations))
            meant = np.where(begun, meant, asked)
        state = np.concatenate([observations, memory, begun], axis=1)
        band = 2 * self.settings["tolerance"]
        if task.choices:
            stands = (meant * asked).sum(axis=1) >= meant.max(axis=1) - band
            return np.where(stands, 0, 1 + meant.argmax(axis=1)), state
        change = meant - asked
        corrections = change * (np.abs(change) > band) * self._features.scales["half_range"]
        return task.to_action(corrections, observations), state

    def learn(
        self, steps: int | None = None, *, folder: PathLike | None = None, progress: bool = False
    ) -> Self:
        """Train for `steps` more, rounded up to whole episodes.

        The default is 4,000,000 on a plant, and 500,000 on a simulator. `folder` gets checkpoints
        and TensorBoard's logs. Steps that a checkpoint there has taken are not taken again.
        """
        usual = _PLANT_STEPS if self.task.response else _SIMULATOR_STEPS
        wanted = usual if steps is None else as_count(steps, "steps")
        goal = self._taken() + wanted
        with self._resuming(folder) as file:
            if self._taken() < goal:
                self._train(goal, wanted, file, progress)
        return self

    def _train(self, goal: int, wanted: int, file: Path | None, progress: bool) -> None:
        require("torch", "agents")
        from hitl_agents.copilot.imitation import Imitation
        from hitl_agents.sb3.watching import Watcher, deferred_interruptions

        bare, features = self.env.unwrapped, self._features
        rng, self._kept = np.random.default_rng([self.seed, self._taken()]), None
        if not self.task.choices:
            features.scale_commands(bare.plant.human_limits)
        half_ranges = features.scales["half_range"]
        people = people_like(bare.human, bare.plant, half_ranges, rng)
        shares: dict[tuple[type, bool], float] = {}  # of a slip to mend, for each kind of person
        room = MAX_AGENT_NUMBERS // (4 * features.size)  # steps, with the arrays behind them
        imitation = Imitation(self._weights, min(wanted // 2, room, _KEPT), rng)
        passes = self.settings["passes"] or float(np.clip(_LEARNED / wanted, *_PASSES))
        a_round = min(wanted // _ROUNDS, room)
        limit = min(time_limit_of(self.env) or _LONG, max(a_round // _FEWEST, _LONG))
        copies = min(max(a_round // limit, _FEWEST), _MOST)
        with (
            deferred_interruptions() as interrupted,
            closing(Watcher(self._taken(), goal, file, progress)) as watcher,
        ):
            while (left := (goal - self._taken()) / wanted) > 0 and not interrupted:
                started = time.process_time()
                person = next(people)
                if (kind := (type(person), person is bare.human)) not in shares:
                    typical = typical_of(person, bare.human, half_ranges)
                    shares[kind] = share_to_mend(self.env, typical, limit, self._mend)
                with closing(copies_of(self.env, person, copies, limit)) as envs:
                    episodes = assisted_episodes(envs, self.act, rng)
                if not self.history:
                    features.scale_observations(episodes)
                rate = self.settings["learning_rate"] * min(max(1.5 * left, 0.02), 1.0)
                rows = [features.labelled(episode, shares[kind]) for episode in episodes]
                loss = imitation.train(rows, passes, rate)
                self.record(**counts_of(episodes), cpu_seconds=time.process_time() - started)
                watcher.show(self.history[-1], {"train/loss": loss})
                watcher.checkpoint(self.save, now=False)
            watcher.checkpoint(self.save, now=True)
            if interrupted:
                watcher.report_interruption()

    def _mend(self, observations: Array, intended: Array, share: float) -> Array:
        asked = self.task.read(observations, self._features.part)
        return self.task.to_action(share * (intended - asked), observations)

    def arrays(self) -> dict[str, Array]:
        return {
            name: array.copy() for name, array in (self._weights | self._features.scales).items()
        }

    def restore(self, arrays: dict[str, Array]) -> None:
        for own in (self._weights, self._features.scales):
            for name, array in own.items():
                own[name] = as_array(arrays[name], name, array.shape).astype(array.dtype)
