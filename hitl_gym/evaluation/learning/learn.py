"""A safety filter for a simulator with no equations: learned from episodes, and then counted."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from scipy.special import bdtr

from hitl_gym.envs.simulators.scenario import judged_by_own_cost
from hitl_gym.evaluation.env_factory import EnvFactory
from hitl_gym.evaluation.episodes import run_episodes
from hitl_gym.evaluation.learning.rollouts import Explorer, count, explore
from hitl_gym.safety.learned.critic import Commands, critic_sizes
from hitl_gym.safety.learned.filter import CONFIDENCE, Count, LearnedCertificate, people_of
from hitl_gym.safety.learned.training import Learner
from hitl_gym.safety.problem import NoGuaranteeError
from hitl_gym.support.actor import check_agent
from hitl_gym.support.checks import as_count, as_probability
from hitl_gym.support.intervals import binomial_interval
from hitl_gym.support.limits import MAX_COUNTED_STEPS, MAX_LEARNED_COLUMNS, MAX_ROWS
from hitl_gym.support.progress import progress_bar
from hitl_gym.wrappers.learned_filter import state_columns, traits_of
from hitl_gym.wrappers.safety_filter import SafetyFilter

# The threshold starts high and falls with each round, since a critic that overrules the person
# before it knows much leads them into states of which it knows still less.
_FIRST_THRESHOLD, _FALL, _USUAL_THRESHOLD = 0.04, 0.85, 0.012
_ATTEMPTS, _ROUNDS = 4, 20  # and the rounds of each
_PATIENCE = 4  # rounds in which to see a "cost", which may be reported only at a violation
_LADDER = (0.25, 0.5, 1, 2, 4, 8)  # the thresholds to try, in units of the one that was learned at
_SCREENED = 0.16  # of a test's episodes, run to choose the first threshold to test
_EXPECTED = 40  # violations in a test, at exactly the stated risk
_WORTHWHILE = 0.9  # of the share of changed steps, below which a looser threshold is worth its risk
_COPIES, _FEWEST_COPIES, _FIRST_SEED = 128, 8, 1 << 30  # far from the seeds that people choose


def learn_filter(
    env: Any,
    risk: float,
    *,
    agent: Any = None,
    steps: int = 1_500_000,
    seed: int = 0,
    progress: bool = True,
) -> LearnedCertificate:
    """Learn a filter from episodes, for `SafetyFilter(env, certificate=)`. No equations are used.

    With 95% confidence, the chance of any violation in an episode behind the filter is at most
    `risk`. That is a counted bound, not a worst case. It holds for the environment's own human,
    with `agent` acting between them and the filter, or with no agent. `env` is a single or vector
    environment, which is left untouched. `steps` is about the most steps to learn from, and
    counting the risk takes more. The same `seed` gives the same filter.

    Learning alternates between running episodes behind the latest filter and fitting the critic to
    them. The critic is then frozen, and a few episodes show which threshold is safest. From that
    one up, each threshold gets an exact binomial test on 40/`risk` fresh episodes. Testing stops at
    the first failure, which keeps the chance of any false pass within the level of one test. If the
    first threshold fails, learning goes on. There are up to four such attempts, each with a quarter
    of `steps` and a level of 1.25%. If all fail, `NoGuaranteeError` says what was reached. A
    warning says so if the filter takes away more than half of the success rate or the return.

    `SafetyFilter` refuses the result in another environment. It compares the observations, the
    limits, the safe set and the time limit, and runs two short seeded episodes to compare the
    dynamics and the violations. It takes any human.
    """
    factory = EnvFactory.of(gymnasium.make(env) if isinstance(env, str) else env, "learn_filter")
    risk, seed = as_probability(risk, "risk"), as_count(seed, "seed", 0)
    steps = as_count(steps, "steps", 1_000, MAX_ROWS)
    if factory.filter is not None:
        raise ValueError("the environment has a SafetyFilter; give learn_filter the one inside")
    if agent is not None:
        check_agent(agent)
    if _EXPECTED / risk * factory.time_limit > MAX_COUNTED_STEPS:
        raise ValueError(
            f"risk={risk:g} is too small to count: that takes {_EXPECTED / risk:,.0f} episodes of "
            f"up to {factory.time_limit:,} steps, past the limit of {MAX_COUNTED_STEPS:,} steps. "
            f"Give a risk above {_EXPECTED * factory.time_limit / MAX_COUNTED_STEPS:.2g}, or a "
            "shorter time limit"
        )
    with (
        closing(factory.bare(_COPIES, None)) as envs,
        progress_bar(None, "learn_filter", total=_ROUNDS, shown=progress) as bar,
    ):
        return _Search(factory, envs, agent, risk, steps, seed, bar).run()


def loosest_passing(
    test: Callable[[float], Count], thresholds: Sequence[float], risk: float
) -> tuple[float | None, Count]:
    """The last of `thresholds` to pass, or None, and its count. Testing stops at a failure.

    A filter that is too risky is returned only if the first such one in the order passed. So one
    test's level bounds that chance, however many are tried: this is fixed-sequence testing.
    """
    best, kept = None, None
    for threshold in thresholds:
        counted = test(threshold)
        passed = counted.episodes == _episodes_for(risk) and counted.violations <= _allowed(risk)
        if not passed or (kept and counted.changed >= _WORTHWHILE * kept.changed):
            break
        best, kept = threshold, counted
    return best, kept or counted


def _episodes_for(risk: float) -> int:
    return math.ceil(_EXPECTED / risk)


def _allowed(risk: float) -> int:
    """The most violations that pass an exact binomial test. The attempts share its level."""
    chances = bdtr(np.arange(_EXPECTED), _episodes_for(risk), risk)
    return int(np.count_nonzero(chances <= (1 - CONFIDENCE) / _ATTEMPTS)) - 1


def _check_judged(envs: Any) -> None:
    """Any risk would hold where nothing counts as a violation, however often the person crashes."""
    if judged_by_own_cost(envs.scenario) and not any(
        simulator.gave_cost for simulator in envs.simulation.driver.simulators
    ):
        raise ValueError(
            "nothing counts as a violation here, since no step had a 'cost' in the environment's "
            "own info; give WithHuman violation= or safe_set="
        )


class _Search:
    """Learning and counting in turn, on one vector. No seed of an episode is used twice."""

    def __init__(
        self,
        factory: EnvFactory,
        envs: Any,
        agent: Any,
        risk: float,
        steps: int,
        seed: int,
        bar: Any,
    ) -> None:
        scale, observed = envs.action_scale, len(state_columns(envs))
        commands = Commands(scale.low, scale.high, bool(envs.plant.choices))
        columns = critic_sizes(commands, observed)[0][0]
        as_count(columns, "the number of observed columns and inputs", 1, MAX_LEARNED_COLUMNS)
        self._factory, self._envs, self._agent, self._bar = factory, envs, agent, bar
        self._round_steps, rng = steps // (_ATTEMPTS * _ROUNDS), np.random.default_rng(seed)
        self._seed = _FIRST_SEED + int(rng.integers(_FIRST_SEED // 2))
        self._learner = Learner(commands, observed, self._round_steps, rng)
        self._length = factory.time_limit / 4  # of an episode, as last seen
        blank: Any = None
        self._latest = LearnedCertificate(
            blank,
            _FIRST_THRESHOLD,
            risk,
            blank,
            people_of(envs.human, agent),
            factory.name,
            factory.time_limit,
            traits_of(envs),
        )
        self._explorer = Explorer(self._latest, commands, envs, rng)
        self._exploring = self._behind(self._explorer)

    def run(self) -> LearnedCertificate:
        risk, aim, failures = self._latest.risk, _USUAL_THRESHOLD, []
        for attempt in range(1, _ATTEMPTS + 1):
            self._show(f"attempt {attempt}, learning", _ROUNDS)
            for turn in range(1, _ROUNDS + 1):
                self._learn(aim)
                if turn == _PATIENCE:
                    _check_judged(self._envs)
                self._bar.update()
            thresholds = self._from_safest([aim * factor for factor in _LADDER])
            test = partial(self._count, episodes=_episodes_for(risk))
            threshold, counted = loosest_passing(test, thresholds, risk)
            if threshold is not None:
                certificate = replace(self._latest, threshold=threshold, counted=counted)
                self._warn_of_hindrance(certificate)
                return certificate
            aim = thresholds[0]
            failures.append(counted)
        raise NoGuaranteeError(_refusal(risk, failures))

    def _learn(self, aim: float) -> None:
        """One round: episodes behind the latest critic, and a better one from them."""
        new, wanted = [], self._round_steps
        while wanted > self._round_steps / 3:
            episodes = int(np.clip(wanted / self._length, _FEWEST_COPIES, _COPIES))
            new.append(steps := explore(self._exploring, self._agent, self._seeds(), episodes))
            wanted, self._length = wanted - len(steps.last), len(steps.last) / episodes
        first = self._latest.critic is None
        threshold = _FIRST_THRESHOLD if first else max(aim, _FALL * self._latest.threshold)
        critic = self._learner.fit(new)
        self._latest = replace(self._latest, critic=critic, threshold=threshold)
        vars(self._explorer).update(vars(self._latest))

    def _from_safest(self, thresholds: list[float]) -> list[float]:
        """The threshold that does best in a few episodes, and those above it.

        The lowest need not be the safest, since it also follows the critic's errors.
        """
        risk, least, first = self._latest.risk, 1.0, 0
        for index, threshold in enumerate(thresholds):
            counted = self._count(threshold, math.ceil(_SCREENED * _episodes_for(risk)))
            if (share := counted.violations / counted.episodes) <= least:
                least, first = share, index
            elif share > risk >= least:
                break
        return thresholds[first:]

    def _count(self, threshold: float, episodes: int) -> Count:
        """So many fresh episodes, or fewer once a test of them is sure or likely to fail."""
        envs, risk = self._behind(replace(self._latest, threshold=threshold)), self._latest.risk
        total, allowed = Count(0, 0, 0, 0), _allowed(risk)
        self._show(f"counting at threshold {threshold:.2g}", episodes)
        for first in range(0, episodes, _COPIES):
            batch = count(envs, self._agent, self._seeds(), min(_COPIES, episodes - first))
            total = Count(*np.add(total, batch).tolist())
            self._bar.update(batch.episodes)
            least = binomial_interval(total.violations, total.episodes)[0]
            if total.violations > allowed or least * _episodes_for(risk) > allowed:
                break
        return total

    def _warn_of_hindrance(self, certificate: LearnedCertificate) -> None:
        """Where a task can hardly be done safely, the filter may have learned to prevent it."""
        seed, success = self._seeds(), {"success rate": lambda step: step.info.get("success", 0)}
        self._envs.simulation.resting[:] = False
        alone, filtered = (
            run_episodes(envs, self._agent, _COPIES, seed, success)
            for envs in (self._factory.wrap(self._envs, None), self._behind(certificate))
        )
        for name in ("success rate", "return"):
            before, after = alone[name].mean(), filtered[name].mean()
            error = np.std(alone[name] - filtered[name]) / math.sqrt(_COPIES)
            if before - after > max(abs(before) / 2, 3 * error):
                warnings.warn(
                    f"this filter keeps its risk, but lowers the mean {name} from {before:.3g} to "
                    f"{after:.3g}. It found no safe way to do the task as the person does; check "
                    "whether what counts as a violation leaves one",
                    stacklevel=4,
                )
                return

    def _behind(self, certificate: LearnedCertificate) -> Any:
        return self._factory.wrap(self._envs, partial(SafetyFilter, certificate=certificate))

    def _seeds(self) -> int:
        self._seed += _COPIES
        return self._seed

    def _show(self, work: str, total: int) -> None:
        self._bar.set_description(f"learn_filter: {work}", refresh=False)
        self._bar.total = total
        self._bar.update(-self._bar.n)


def _refusal(risk: float, failures: list[Count]) -> str:
    highs = [float(binomial_interval(each.violations, each.episodes)[1]) for each in failures]
    best = failures[int(np.argmin(highs))]
    low, high = binomial_interval(best.violations, best.episodes)
    return (
        f"no learned filter was shown to keep the risk within {risk:g}. The best reached "
        f"{best.violations / best.episodes:.3g} ({low:.2g} to {high:.2g}): {best.violations:,} of "
        f"{best.episodes:,} fresh episodes had a violation. Ask for a larger risk, or give more "
        "steps=. If the machine cannot see or prevent what leads to a violation, neither will help"
    )
