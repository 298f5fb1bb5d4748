"""The settings of each algorithm: defaults for any plant, and what each environment changes.

They favour CPU time over samples, since a step of the environment costs almost nothing: small
networks, many copies, and few gradient steps on large batches.
"""

import math
from itertools import pairwise
from numbers import Real
from typing import Any

from hitl_gym.support.checks import as_choice, as_count, as_positive
from hitl_gym.support.limits import MAX_AGENT_NUMBERS, MAX_ENVIRONMENTS, MAX_EPISODE_STEPS

_PPO = {
    "steps": 300_000,
    "copies": 32,
    "episode_steps": 0,
    "layers": [64, 64],
    "learning_rate": 2e-3,
    "gamma": 0.98,
    "batch_size": 512,
    "rollout": 6400,
    "n_epochs": 4,
    "gae_lambda": 0.9,
    "clip_range": 0.2,
    "ent_coef": 0.0,
    "log_std_init": -1.5,
}
_REPLAYING = {
    "steps": 100_000,
    "copies": 32,
    "episode_steps": 0,
    "layers": [64, 64],
    "learning_rate": 3e-3,
    "gamma": 0.98,
    "batch_size": 256,
    "buffer_size": 200_000,
    "learning_starts": 0,
    "actor_rate_share": 0.1,
    "tau": 0.03,
    "steps_per_update": 32,
    "n_steps": 1,
}
# `episode_steps` cuts training episodes short, and 0 leaves that to the time limit.
DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": _PPO,
    "ppo-lagrangian": _PPO | {"cost_limit": 0.05, "multiplier_rate": 0.5},
    "sac": _REPLAYING | {"first_ent_coef": 0.001, "entropy_per_action": -1.0, "log_std_init": -1.5},
    "td3": _REPLAYING | {"noise": 0.15},
}

# Where any stretch of time is like any other, a rollout need not be whole episodes.
_MIXING = {"copies": 64, "rollout": 4096}
_EDGE_SEEKING = {"steps": 48_000, "gamma": 0.9, "learning_starts": 2_000}
# By the scenario's name. PPO's entry also holds for PPO with a Lagrangian.
TUNED: dict[str, dict[str, dict[str, Any]]] = {
    # The plant forgets quickly, and the edge that pays best has to be found by large actions.
    "Reachability": {
        "ppo": {
            "steps": 224_000,
            "rollout": 1600,
            "batch_size": 400,
            "learning_rate": 3e-3,
            "gamma": 0.9,
            "gae_lambda": 0.7,
            "log_std_init": -1.0,
        },
        "sac": _EDGE_SEEKING | {"actor_rate_share": 0.5, "n_steps": 2},
        "td3": _EDGE_SEEKING | {"actor_rate_share": 1.0, "n_steps": 3, "noise": 0.2},
    },
    # The cost falls in the first second. A rollout of states at rest makes PPO forget the others.
    "CooperativeGame": {
        "ppo": {
            "steps": 358_400,
            "copies": 64,
            "episode_steps": 80,
            "rollout": 5120,
            "gamma": 0.99,
        },
        "sac": {"steps": 64_000, "entropy_per_action": -2.0},
        "td3": {"steps": 64_000},
    },
    # A crash is rare, and comes seconds after the braking that would have prevented it.
    "CarFollowing": {
        "ppo": _MIXING | {"log_std_init": -2.3, "gamma": 0.99, "gae_lambda": 0.95},
        "sac": {"steps": 57_600, "n_steps": 5, "entropy_per_action": -1.5},
        "td3": {"n_steps": 5, "noise": 0.1},
    },
    "LaneKeeping": {
        "ppo": _MIXING | {"steps": 192_000},
        "sac": {"steps": 57_600, "gamma": 0.95},
        "td3": {"steps": 76_800, "gamma": 0.95},
    },
    "Multirotor": {
        "ppo": _MIXING,
        "sac": {"steps": 57_600, "n_steps": 3},
        "td3": {"steps": 76_800, "n_steps": 3},
    },
    # The human alone is nearly right, so exploration has to be gentle.
    "HiddenGoal": {
        "ppo": {
            "rollout": 3200,
            "log_std_init": -2.8,
            "gamma": 0.95,
            "gae_lambda": 0.8,
            "learning_rate": 1e-3,
        },
    },
}

_LARGEST = {
    "copies": MAX_ENVIRONMENTS,
    "episode_steps": MAX_EPISODE_STEPS,
    "n_epochs": 1_000,
    "batch_size": 10_000_000,
    "rollout": 10_000_000,
    "buffer_size": 100_000_000,
    "n_steps": 1_000,
    "steps_per_update": 1_000_000,
}
_WIDEST_LAYER, _MOST_LAYERS = 8_192, 16
_SHARES = ("gamma", "gae_lambda", "tau")
_SIGNED = ("log_std_init", "entropy_per_action")
_MAY_BE_ZERO = (
    "gamma",
    "gae_lambda",
    "ent_coef",
    "cost_limit",
    "noise",
    "learning_starts",
    "episode_steps",
)


def settings_for(algorithm: str, environment: str, changes: dict[str, Any]) -> dict[str, Any]:
    """Every setting of `algorithm` on `environment`, with the user's `changes` checked."""
    defaults, tuned = DEFAULTS[algorithm], TUNED.get(environment, {})
    settings = defaults | tuned.get(algorithm.partition("-")[0], {}) | tuned.get(algorithm, {})
    for name, value in changes.items():
        as_choice(name, f"a setting of {algorithm}", defaults)
        settings[name] = _checked(name, value, defaults[name])
    return settings


def check_sizes(settings: dict[str, Any], width: int) -> None:
    """Refuse settings that would fill the memory. `width` is an observation and an action."""
    layers, steps = settings["layers"], settings.get("n_steps", 1)
    stored = max(settings.get("buffer_size", 0), settings.get("rollout", 0), settings["copies"])
    # Up to six networks, with gradients and two moments.
    weights = 16 * sum(a * b for a, b in pairwise([width, *layers]))
    for what, numbers in {
        "the memory for layers of these widths, in numbers,": weights,
        "batch_size × the widths of layers": settings["batch_size"] * sum([width, steps, *layers]),
        "copies × the widths of layers": settings["copies"] * sum(layers),
        "buffer_size or rollout × observations and actions": stored * width,
    }.items():
        as_count(numbers, what, 0, MAX_AGENT_NUMBERS)


def _checked(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, list):
        if not isinstance(value, list | tuple) or len(value) > _MOST_LAYERS:
            raise ValueError(f"{name} must list up to {_MOST_LAYERS} widths, such as {default}")
        return [as_count(width, "a layer's width", 1, _WIDEST_LAYER) for width in value]
    if isinstance(default, int):
        least = 0 if name in _MAY_BE_ZERO else 2 if name in ("batch_size", "rollout") else 1
        return as_count(value, name, least, _LARGEST.get(name))
    if name in _SIGNED:
        if not isinstance(value, Real) or not math.isfinite(value):
            raise ValueError(f"{name} must be a number; got {value!r}")
        return float(value)
    number = as_positive(value, name, or_zero=name in _MAY_BE_ZERO)
    if name in _SHARES and number > 1:
        raise ValueError(f"{name} must be at most 1; got {value!r}")
    return number
