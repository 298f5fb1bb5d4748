"""A critic of the cooperative game, as the machine's agent."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from hitl_agents.base import Agent
from hitl_agents.dead_time import check_shows_pending
from hitl_agents.task import AnyEnv
from hitl_gym.game.critic import Critic, SolveStatus, in_blocks
from hitl_gym.game.delay import after_delay
from hitl_gym.game.paper.critic import PaperCritic
from hitl_gym.game.problem import ControlProblem
from hitl_gym.game.solve import best_critic, critic_class, solve_game
from hitl_gym.geometry.box import Box
from hitl_gym.support.checks import Array, as_array
from hitl_gym.support.progress import progress_bar

# The model of the human is refitted after this many steps; the paper's critic needs no new solve.
_ROUND, _PAPER_ROUND = 5000, 200
_PRIOR = 1e-2  # how hard that model is pulled towards the optimal human


class CriticAgent(Agent):
    """Plays the machine's part of the environment's game, by a critic of `hitl_gym.solve_game`.

    `learn()` solves the game from the plant's model. `learn(steps)` then goes on online, for that
    many steps beside the environment's human: it regresses their input on the optimal human's and
    on the cost's coordinates, and learns the best response to that model. The paper's critic
    follows its learning law at every step; the others solve again now and then.

    `critic` is "paper", or by default the best for the game, and `options` go to its fit. `status`
    tells how the last fit ended. The grid critic answers the human's coming input, if it sees it.
    Under a delay it acts for the state that the pending commands lead to.
    """

    def __init__(
        self, env: AnyEnv, seed: int = 0, critic: str | None = None, **options: Any
    ) -> None:
        options = {name: _plain(value) for name, value in options.items()}
        super().__init__(env, seed, **options)
        self.game = env.unwrapped.scenario.game
        if self.game is None:
            raise ValueError(
                f"{self.task.name} has no game, so a critic has nothing to solve; use an "
                "environment that has one, such as hitl/CooperativeGame-v0"
            )
        check_shows_pending(self.task)
        self._name = best_critic(ControlProblem(self.game)) if critic is None else critic
        self._kind, self.settings["critic"] = critic_class(self._name), self._name
        self._solve = partial(solve_game, self.game, self._name, seed=seed, **options)
        self.status: SolveStatus | None = None
        self.optimum: Critic | None = None
        self.response: Critic | None = None  # to the human that it has met, if any
        m, n = self.game.plant.n_human, self.game.coordinates.dimension
        # The regression's sums, [FᵀF, FᵀU], starting from u = the optimal human's input.
        self._moments = _PRIOR * np.hstack([np.eye(m + n), np.eye(m + n, m)])

    @property
    def critic(self) -> Critic:
        """The critic in use. The game is solved first, if it has not been."""
        return self.response or self._optimum()

    def act(
        self, observations: Array, state: Any, starts: Array, deterministic: bool
    ) -> tuple[Array, Any]:
        x, critic = self.game.wrap(self.task.read(observations)), self.critic
        if delay := self.game.plant.delay:
            queues = (
                self.task.read(observations, f"pending_{who}") for who in ("human", "machine")
            )
            commands = np.concatenate(
                [queue.reshape(len(x), delay, -1) for queue in queues], axis=2
            )
            x = after_delay(self.game, x, commands).states
        if self.task.shows("human_choice"):
            coming = self.game.plant.human_limits.clip(self.task.read(observations, "human_choice"))
            inputs = in_blocks(critic.answer, x, coming)
        else:
            inputs = in_blocks(critic.held_inputs, x)[:, -self.task.action_size :]
        return self.task.to_action(inputs, observations), None

    def fit(self, steps: int | None, progress: bool) -> None:
        if steps is not None:
            self.game.plant.refuse_delay("learning beside a human", "call learn() with no steps")
        if self._name == "neural":
            self._solve = partial(self._solve, progress=progress)
        self._optimum()
        if steps is not None:
            with progress_bar(None, "learning online", total=steps, shown=progress) as bar:
                self._learn_online(steps, bar)

    def _optimum(self) -> Critic:
        if self.optimum is None:
            solution = self._solve()
            self.status = solution.status
            if solution.status is SolveStatus.DIVERGED:
                raise ValueError(
                    f"the {self._name} critic diverged: it found no way to bring the plant to "
                    "rest. Try another critic, or check that the inputs can steer the plant"
                )
            if not solution.converged:
                warnings.warn(f"the {self._name} critic ended as {self.status}", stacklevel=4)
            self.optimum = solution.critic
        return self.optimum

    def _learn_online(self, steps: int, bar: Any) -> None:
        env, vector = self.env, isinstance(self.env, VectorEnv)
        size, paper = env.num_envs if vector else 1, self._kind is PaperCritic
        if env.metadata.get("autoreset_mode") is AutoresetMode.SAME_STEP:
            raise ValueError("to learn online, env must use Gymnasium's default autoreset, or none")
        observation, info = env.reset(seed=self.seed + len(self.history))
        returns, violated = np.zeros((2, size))
        while steps > 0:
            taken, seen, costs = 0, [], 0.0
            finished: list[tuple[float, bool]] = []
            while taken < min(steps, _PAPER_ROUND if paper else _ROUND):
                x = np.array(info["state"], ndmin=2)
                observation, reward, terminated, truncated, info = env.step(
                    self.predict(observation)[0]
                )
                seen.append((x, np.array(info["human_input"], ndmin=2)))
                if paper:
                    self._follow_law(*seen[-1])
                taken, costs = taken + size, costs + np.sum(info["cost"])
                returns, violated = returns + reward, violated + info["cost"]
                ended = np.atleast_1d(terminated | truncated)
                finished += zip(returns[ended], violated[ended] > 0, strict=True)
                returns[ended] = violated[ended] = 0.0
                if ended.any():
                    observation, info = env.reset(options={"reset_mask": ended} if vector else None)
            self._respond_to(*map(np.concatenate, zip(*seen, strict=True)))
            totals, unsafe = np.reshape(finished, (-1, 2)).T
            self.record(
                float(totals.mean()) if finished else None,
                steps=taken,
                episodes=len(finished),
                violations=int(unsafe.sum()),
                violating_steps=int(costs),
            )
            bar.update(min(taken, steps))
            steps -= taken

    def _follow_law(self, x: Array, human: Array) -> None:
        """One step of the paper's law, with the human's measured input in the current record."""
        if self.response is None:
            self.response = self._kind.from_arrays(self._beside_human(), self.critic.arrays())
        assert isinstance(self.response, PaperCritic)
        terms = ControlProblem(self.game, human=lambda _: human).terms(x)
        self.response.observe(x, terms, self.game.plant.dt * self.settings.get("rate", 1.0))

    def _respond_to(self, x: Array, human: Array) -> None:
        features = _features(self._optimum(), x)
        self._moments = self._moments + features.T @ np.hstack([features, human])
        problem, critic = self._beside_human(), self.critic
        if self._kind is not PaperCritic:
            solution = self._solve(human=problem.fixed_policy)
            self.status = solution.status
            critic = critic if self.status is SolveStatus.DIVERGED else solution.critic
        self.response = self._kind.from_arrays(problem, critic.arrays())

    def _beside_human(self) -> ControlProblem:
        """The machine's problem beside the human as modelled so far."""
        gains = np.linalg.solve(*np.hsplit(self._moments, [len(self._moments)]))
        return ControlProblem(self.game, human=partial(_modelled_input, self._optimum(), gains))

    def arrays(self) -> dict[str, Array]:
        saved = {"moments": self._moments, "status": np.array(self.status or "")}
        for role, critic in (("optimum", self.optimum), ("response", self.response)):
            if critic is not None:
                saved |= {f"{role}.{name}": array for name, array in critic.arrays().items()}
        return saved

    def restore(self, arrays: dict[str, Array]) -> None:
        def part(role: str) -> dict[str, Array]:
            return {k.removeprefix(role): v for k, v in arrays.items() if k.startswith(role)}

        self._moments = as_array(arrays["moments"], "the saved moments", self._moments.shape)
        if optimum := part("optimum."):
            self.status = SolveStatus(str(arrays["status"]))
            self.optimum = self._kind.from_arrays(ControlProblem(self.game), optimum)
        if response := part("response."):
            self.response = self._kind.from_arrays(self._beside_human(), response)


def _plain(option: Any) -> Any:
    """An option as a file holds it, with its labels."""
    if hasattr(option, "keys") and all(isinstance(label, str) for label in list(option.keys())):
        return {label: _plain(value) for label, value in option.items()}
    if isinstance(option, Box):
        corners = option.low.tolist(), option.high.tolist()
        return [dict(zip(option.names, c, strict=True)) if option.names else c for c in corners]
    return np.asarray(option).tolist()


def _features(optimum: Critic, x: Array) -> Array:
    game = optimum.problem.game
    optimal = optimum.inputs(x)[:, : game.plant.n_human]
    return np.hstack([optimal, game.coordinates.transform(x, saturate=True)])


def _modelled_input(optimum: Critic, gains: Array, x: Array) -> Array:
    return _features(optimum, x) @ gains
