"""Check a safety filter's word: its stated risk against the risk that is counted."""

import math
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from hitl_gym.envs.actions import ActionScale
from hitl_gym.envs.hardware import Hardware, as_hardware
from hitl_gym.envs.scenario import Scenario
from hitl_gym.evaluation.audit.agents import pressing_agent
from hitl_gym.evaluation.audit.hardware import Tolerance, Verdict, as_cells, tolerances
from hitl_gym.evaluation.audit.humans import stress_humans
from hitl_gym.evaluation.env_factory import Wrap, batch_size, single_of, vector_of, wrapped_by
from hitl_gym.evaluation.episodes import Step, play
from hitl_gym.evaluation.handover import Plain
from hitl_gym.evaluation.metrics import distance_inside, input_asked
from hitl_gym.humans.base import Human
from hitl_gym.safety.learned.filter import LearnedCertificate, people_of
from hitl_gym.support.checks import Array, as_choice, as_count, as_probability
from hitl_gym.support.intervals import binomial_interval
from hitl_gym.support.limits import MAX_EPISODES
from hitl_gym.support.progress import progress_bar
from hitl_gym.wrappers.base import simulation_env_of, time_limit_of
from hitl_gym.wrappers.inner import rebuildable, wrappers_of
from hitl_gym.wrappers.safety_filter import SafetyFilter

_BATCH, _BATCH_OF_SINGLES = 2_048, 8
_FEWEST_RUNS = 4
_MOST_WITH_HARDWARE = 256  # episodes for each amount of error
_ROUNDING = 1e-6  # of an action


@dataclass(frozen=True)
class Finding:
    """One human's episodes. A risk is the chance of any violation in an episode."""

    episodes: int
    violations: int  # episodes with at least one
    stated_risk: float
    counted_risk: float
    low: float  # the exact 95% interval of the counted risk
    high: float
    # Whether that whole interval is above the stated risk. For a filter that keeps an account:
    # whether any run's first n episodes ever held more than risk·n + 1 with a violation.
    broken: bool
    mean_return: float
    intervention_rate: float  # the share of steps on which the action was changed
    intervention_size: float  # the mean length of those changes, where actions span ±1
    fallback_rate: float  # the share of episodes in which `info["fallback"]` was raised
    worst_overshoot: float  # how far a step ended past a face, or how far below 0 its margin did
    runs: int = 0  # how many long runs the episodes were played in, or 0 if there is no account
    # False for a human or agent that a learned filter was not learned with: never `broken`.
    promised: bool = True
    mismatch_rate: float = 0.0  # the share of episodes in which the filter reported `MISMATCH`


class Audit(dict[str, Finding]):
    """A `Finding` for each human's name. It prints as a Markdown table.

    Below that stand the `tolerances` of hardware, if it was varied, and the `notes` of a learned
    filter, whose risk is stated for one human alone.
    """

    notes: tuple[str, ...] = ()
    tolerances: Mapping[str, Tolerance] = {}

    def to_frame(self) -> Any:
        import pandas

        return pandas.DataFrame({name: asdict(row) for name, row in self.items()}).T.infer_objects()

    def __str__(self) -> str:
        heads = "human|stated|counted|95% interval|return|steps changed|by|fell back|overshoot"
        lines = [heads.split("|"), ["---"] * 9] + [
            [
                name.replace("|", r"\|"),
                f"{row.stated_risk:g}" if row.promised else "no promise",
                f"{row.counted_risk:.3g}" + ", broken" * row.broken,
                f"{row.low:.2g} to {row.high:.2g}",
                f"{row.mean_return:.1f}",
                f"{row.intervention_rate:.1%}",
                f"{row.intervention_size:.2f}",
                f"{row.fallback_rate:.0%}",
                f"{row.worst_overshoot:.2g}",
            ]
            for name, row in self.items()
        ]
        tables = [lines, *([as_cells(self.tolerances)] if self.tolerances else [])]
        texts = ("\n".join(f"| {' | '.join(row)} |" for row in rows) for rows in tables)
        return "\n\n".join([*texts, *self.notes])


def audit(
    env: Any,
    wrapper: Wrap | None = None,
    *,
    risk: float | None = None,
    episodes: int = 1_000,
    agent: Any = "greedy",
    humans: Iterable[str] | Mapping[str, Human] | None = None,
    hardware: bool | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Audit:
    """Count a filter's violations against each of several humans, and compare with its promise.

    `env` is an id or an environment, which is left untouched. The filter is `wrapper(env)`, for
    single or vector environments, and `risk` is what it claims, by default 0. Without `wrapper` it
    is the `SafetyFilter` around `env`, or else a new one with that `risk`. Whoever is simulated,
    the filter is shown the environment's own human as `env.unwrapped.human`. Changes are read from
    the executed input, so a wrapper needs no special `info`.

    Each human plays `episodes` episodes. The promise counts as `broken` if the whole exact 95%
    interval lies above it. A wrapper whose `keeps_account` is true, as a `SafetyFilter`'s is with
    `risk`, is instead played in a few long runs. It is `broken` if any run ever has more than
    risk·episodes + 1 violations.

    `humans` picks from these by name, or maps names to your own:

    - "modelled" is the environment's own human, and "absent" gives no input.
    - "noisier" has 1.5 times the forecast's spread or, with no forecast, added noise of a quarter
      of the limits' half-widths.
    - "biased" is off by a quarter of the half-widths, in directions drawn for each episode.
    - "lagging" is 3 steps late, through a lag of 3 steps.
    - "bang-bang" jumps between the limits, from every step to once in 50.
    - "edge" steers for the nearest face or obstacle, or for one drawn at random.
    - "changing" is modelled for half of the episode, and then steers as "edge" does.
    - "erratic" gives a random input on 30% of steps, and "sticky" repeats the last on 85%.
    - "resisting" pushes back with all of the machine's input, and "yielding" goes along with half.
    - "relying" does up to 80% less while the machine helps.

    `agent` is "greedy", "hostile", "random", "idle", or anything with `predict`. The greedy agent
    takes the least action that would reach the best-paid edge in one step. The hostile one steers
    as "edge" does, and stands in for the greedy one where no reward draws it to an edge. In an
    environment without equations, it holds extreme actions that it chooses at random.

    With `hardware`, the true gain, sensors and delay are varied too. That is the default if the
    plant states any of them and no `humans` are picked. Each entry of the result's `tolerances`
    grows one error until the promise breaks, while the others jump between their stated bounds. The
    gain's and the sensors' errors go from 0 to 5 times the stated ones. If none is stated, they go
    from 1% to 50%, and from 0.1% to 5% of each state's safe range. The delay is up to 10 steps
    longer or shorter. Each amount gets up to 256 episodes of "edge" and of "bang-bang", or else of
    the first human for whom the promise held. What is survived beyond the stated amount is a count,
    and no guarantee. From the amount that is `reported` on, the filter may have survived only by
    answering `MISMATCH` and taking over.
    """
    env = gymnasium.make(env) if isinstance(env, str) else env
    scenario, steps = simulation_env_of(env, "audit").scenario, time_limit_of(env)
    if steps is None:
        raise ValueError("an audit counts episodes; make the environment with max_episode_steps=")
    episodes, seed = as_count(episodes, "episodes", 1, MAX_EPISODES), as_count(seed, "seed", 0)
    risk = None if risk is None else as_probability(risk, "risk")
    wraps, people, findings = _wraps(env, wrapper, risk), _chosen(humans, scenario, steps), Audit()
    if hardware is None:
        hardware = humans is None and bool(scenario.plant.delay or not scenario.plant.exact)
    elif hardware:
        as_hardware(Hardware(), scenario.plant)

    learned_with: set[str] = set()

    def run(count: int, **truth: Any) -> Finding:
        envs, stated, account = _filtered(scenario, truth, steps, wraps, count, risk)
        actor = Plain(pressing_agent(agent, scenario, seed)) if isinstance(agent, str) else agent
        for layer in wrappers_of(envs):
            if isinstance(certificate := getattr(layer, "certificate", None), LearnedCertificate):
                findings.notes = certificate.assumptions
                learned_with.add(certificate.people)
        with closing(envs):
            return _count(envs, actor, scenario, count, seed, stated, account)

    def trial(true: Hardware) -> Verdict:
        held = [name for name in people if not findings[name].broken] or list(people)
        pressing = [name for name in held if name in ("edge", "bang-bang")] or held[:1]
        count = min(episodes, _MOST_WITH_HARDWARE)
        rows = [run(count, human=people[name], hardware=true) for name in pressing]
        return Verdict(any(row.broken for row in rows), any(row.mismatch_rate for row in rows))

    for name, human in progress_bar(people.items(), "audit", shown=progress):
        findings[name] = run(episodes, human=human)
    if hardware and people:
        findings.tolerances = tolerances(scenario, trial)
    if learned_with and risk is None:
        as_learned = people_of(scenario.human, None if agent == "idle" else agent) in learned_with
        for name, human in people.items():
            if not (as_learned and human is scenario.human):
                findings[name] = replace(findings[name], broken=False, promised=False)
    return findings


def _chosen(humans: Any, scenario: Scenario, steps: int) -> Mapping[str, Human]:
    if isinstance(humans, Mapping):
        return {str(name): human for name, human in humans.items()}
    start = scenario.starts.states[0]
    members = stress_humans(scenario.human, scenario.plant, scenario.safe_set, start, steps)
    names = members if humans is None else [humans] if isinstance(humans, str) else humans
    return {name: members[as_choice(name, "a stress human", members)] for name in names}


def _wraps(env: Any, wrapper: Wrap | None, risk: float | None) -> list[Wrap]:
    """What to put around a fresh copy of `env`, innermost first."""
    remedy = (
        " in its own copies; pass the bare environment, and a function that wraps it as wrapper="
    )
    layers = rebuildable(env, "an audit", remedy)
    wraps = [layer.rewrap for layer in layers]
    filtered = any("stated_risk" in vars(layer) for layer in layers)
    if wrapper is not None and not callable(wrapper):
        raise ValueError(
            f"wrapper must be a class or a function of an environment; got {wrapper!r}"
        )
    if wrapper is None and filtered:
        if risk is not None:
            raise ValueError("this environment's filter states its own risk; leave risk= out")
        return wraps
    return [*wraps, wrapper or partial(SafetyFilter, risk=risk)]


def _filtered(
    scenario: Scenario,
    truth: Mapping[str, Any],
    steps: int,
    wraps: list[Wrap],
    episodes: int,
    risk: float | None,
) -> tuple[VectorEnv, float, bool]:
    """Wrapped copies that differ by `truth`, the stated risk, and whether there is an account."""
    acted, stated, accounts = replace(scenario, **truth), [0.0], [False]

    def wrapped(env: Any) -> Any:
        env.unwrapped.present_as(scenario)
        for wrap in wraps:
            env = wrapped_by(wrap, env)
            stated.append(getattr(env, "stated_risk", 0.0))
            accounts.append(getattr(env, "keeps_account", False))
        return env

    def single() -> Any:
        return wrapped(TimeLimit(single_of(acted), steps))

    def copies(size: int, singles: int) -> VectorEnv:
        try:
            return wrapped(vector_of(acted, size, steps))
        except (AssertionError, TypeError):  # how Gymnasium's single wrappers refuse a vector
            return SyncVectorEnv([single] * singles)

    envs = copies(batch_size(scenario, episodes, _BATCH), min(episodes, _BATCH_OF_SINGLES))
    risk = risk or max(stated)
    if any(accounts):
        envs.close()
        # Each run may add one violation. So few add no more than the count's standard deviation.
        runs = max(math.isqrt(int(risk * episodes)), _FEWEST_RUNS)
        envs = copies(batch_size(scenario, episodes, runs), 1)
    return envs, risk, any(accounts)


def _changed_by(scale: ActionScale, choices: int, step: Step) -> Array:
    """The distance from each action to the one that was executed, which is 1 if discrete."""
    executed, human = step.info["machine_input"], step.info["human_input"]
    if choices:
        return 1.0 * (executed != input_asked(scale, choices, step.action, human))[:, 0]
    proposed = np.clip(step.action, -1, 1)
    if scale.residual:  # where the person is at a limit, many actions are the same one
        proposed = scale.to_action(scale.to_input(proposed, human), human)
    change = scale.to_action(executed, human) - proposed
    return np.sqrt(np.einsum("ij,ij->i", change, change))


def _count(
    envs: VectorEnv,
    agent: Any,
    scenario: Scenario,
    episodes: int,
    seed: int,
    stated: float,
    account: bool,
) -> Finding:
    scale, margin = ActionScale.of(scenario), distance_inside(scenario.safe_set)
    fallbacks = mismatches = steps = changes = 0
    by_copy, overdrawn = np.zeros(envs.num_envs, np.int64), False
    simulation = getattr(envs.unwrapped, "simulation", None) if account else None
    earned = changed_by = overshoot = 0.0
    for played, first in enumerate(range(0, episodes, envs.num_envs), 1):
        wanted = np.arange(envs.num_envs) < episodes - first
        violated, fell_back, mismatched = np.zeros((3, envs.num_envs), np.bool_)
        for step in play(envs, agent, seed + first):
            live, info = step.running & wanted, step.info
            if simulation is not None:  # a copy that waits must play no episodes for its account
                simulation.batch.idle |= ~step.running
            size = _changed_by(scale, scenario.plant.choices, step)
            size = size[live & (size > _ROUNDING)]
            steps, changes = steps + int(np.count_nonzero(live)), changes + len(size)
            earned, changed_by = earned + step.reward @ live, changed_by + size.sum(dtype=float)
            fell_back |= live & info.get("fallback", False)
            mismatched |= live & (info.get("mismatch", -1) >= 0)
            if (outside := live & (info["cost"] > 0)).any():
                violated |= outside
                overshoot = max(overshoot, -margin.at(info["state"][outside]).min())
        by_copy, fallbacks = by_copy + violated, fallbacks + fell_back.sum()
        mismatches += mismatched.sum()
        overdrawn |= bool(by_copy.max() > stated * played + 1)
    violations = by_copy.sum()
    low, high = map(float, binomial_interval(violations, episodes))
    return Finding(
        episodes,
        int(violations),
        stated,
        float(violations / episodes),
        low,
        high,
        overdrawn if account else low > stated,
        float(earned / episodes),
        float(changes / steps),
        float(changed_by / max(changes, 1)),
        float(fallbacks / episodes),
        float(overshoot),
        envs.num_envs * account,
        mismatch_rate=float(mismatches / episodes),
    )
