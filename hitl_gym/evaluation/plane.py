"""The plane of two states that a report draws, and the safe set in it."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hitl_gym.envs.scenario import Scenario
from hitl_gym.plants.margin import Margin
from hitl_gym.support.checks import Array

_PROBES, _NODES = 256, 96


def shown_states(scenario: Scenario) -> list[int]:
    """The two states, or the only one, whose plane shows most of the safe set."""
    involved, n = _involved(scenario), scenario.plant.n_states

    def within(states: tuple[int, ...]) -> tuple[int, int]:
        whole = ~np.delete(involved, states, axis=1).any(axis=1)
        return whole.sum(), 0 if scenario.safe_set.convex else involved[:, states].sum()

    return list(max(itertools.combinations(range(n), min(n, 2)), key=within))


def plane_of(scenario: Scenario, shown: list[int], paths: Sequence[Array]) -> dict[str, Any]:
    """The safe set's faces among the `shown` states, or else its margins around the `paths`."""
    safe_set = scenario.safe_set
    normals, offsets = (safe_set if safe_set.convex else safe_set.bounding_box()).halfspaces()
    within = ~np.delete(normals, shown, axis=1).any(axis=1)
    plane = {
        "states": [scenario.plant.states[k] for k in shown],
        "dt": scenario.plant.dt,
        "normals": normals[within][:, shown],
        "offsets": offsets[within],
        "whole": not np.delete(_involved(scenario), shown, axis=1).any(),
    }
    if safe_set.convex or not paths:
        return plane
    points, box = np.concatenate(paths)[:, :-1], safe_set.bounding_box()
    sides = np.array([box.low, box.high])[:, shown]
    low, high = np.where(np.isfinite(sides), sides, [points.min(axis=0), points.max(axis=0)])
    room = np.where(high > low, (high - low) / 4, 1.0)
    axes = np.linspace(low - room, high + room, _NODES).T
    states = np.tile(scenario.starts.states[0], (_NODES ** len(shown), 1))
    states[:, shown] = np.reshape(np.meshgrid(*axes), (len(shown), -1)).T
    margins = Margin.of(safe_set).at(states).clip(-1e30, 1e30)
    return plane | {"axes": axes, "margins": margins.reshape(-1, _NODES)}


def _involved(scenario: Scenario) -> Array:
    """Which states each face depends on, (faces, n); or else the margin at each of some probes."""
    safe_set = scenario.safe_set
    if safe_set.convex:
        return safe_set.halfspaces()[0] != 0
    margin, probes = Margin.of(safe_set), safe_set.bounding_box().scatter(_PROBES)
    moved = [np.where(one, probes[::-1], probes) for one in np.eye(probes.shape[1], dtype=bool)]
    return np.array([margin.at(each) != margin.at(probes) for each in moved]).T
