"""`hitl/Wheelchair-v0`.

Where the values come from:

- The chair is 0.64 m wide, as [one owner's
  powerchair](http://www.wheelchairdriver.com/quiz-answers.htm) is. Doors are 0.2 m wider. The ADA
  [asks for 0.81 m](https://ada-infonet.org/3811.html).
- The speeds are our choice, within the 0.83 m/s backwards and 1.67 m/s forwards that [WHILL's ROS
  driver](https://github.com/WHILL/ros_whill) allows for its Model CR. The acceleration of 1.25 m/s²
  is that driver's default braking, and its highest forward acceleration. Turning at up to 0.8 rad/s
  and 1.8 rad/s² is its default rate of turn, and its default braking of a turn.
- The walker can reach 1.41 m/s. People [prefer about 1.4
  m/s](https://en.m.wikipedia.org/wiki/Preferred_Walking_Speed).
- The tremor is white noise. In multiple sclerosis it [was measured at 3.5 to 13
  Hz](https://pmc.ncbi.nlm.nih.gov/articles/PMC7869147), which is mostly too fast for a stick that
  is read at 10 Hz to resolve.

Everything else is our own choice, and none of it is fitted to people: the flat, the chair's lag,
the walker's radius of 0.25 m, the size of the tremor, and how the driver steers. The chair is a
disc of its width. The real one is 1 m long, and would be harder to turn into a door.

A filter takes the walker to go any way at any moment, even through walls. So it slows the chair
whenever they are within a few metres, as the steady driver does.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from hitl_gym.envs.scenario import Scenario, Starts
from hitl_gym.geometry.level_set import LevelSet
from hitl_gym.geometry.occupancy_map import OccupancyMap
from hitl_gym.humans.base import Human, InputChannel
from hitl_gym.humans.driver import Driver, marked
from hitl_gym.humans.goal import ensure_goal
from hitl_gym.humans.modifiers import Noisy
from hitl_gym.humans.navigation import Routes, look_up
from hitl_gym.plants.batch import Batch
from hitl_gym.plants.nonlinear import NonlinearPlant
from hitl_gym.support.checks import Array, as_positive
from hitl_gym.support.elementary import clamp
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import Stage, kernel, stage
from hitl_gym.support.noise import uniform

RADIUS, WALKER_RADIUS = 0.32, 0.25  # m
STANDING = 0.02  # m/s
_ACCELERATION, _TURN_ACCELERATION, _RESPONSE = 1.25, 1.8, 5.0  # m/s², rad/s² and 1/s

# Rectangles (left, bottom, right, top), in m. Both doors are 0.84 wide.
SIZE = (10.0, 6.0)
WALLS = (
    (3.6, 0.0, 3.72, 1.2),
    (3.6, 2.04, 3.72, 3.6),
    (3.6, 4.44, 3.72, 6.0),
    (0.0, 2.48, 3.6, 2.6),
)
FURNITURE = {
    "bed": (0.0, 2.6, 2.0, 4.0),
    "wardrobe": (0.0, 5.4, 1.6, 6.0),
    "bath": (0.0, 0.0, 0.76, 1.7),
    "basin": (1.4, 0.0, 2.2, 0.5),
    "sofa": (5.6, 5.1, 7.6, 6.0),
    "table": (6.0, 2.4, 7.4, 3.2),
    "desk": (9.3, 4.4, 10.0, 6.0),
    "counter": (7.2, 0.0, 10.0, 0.6),
    "stove": (9.4, 0.6, 10.0, 2.2),
}
DESTINATIONS = {
    "bathroom": (1.8, 1.2),
    "front door": (5.2, 0.6),
    "kitchen": (8.8, 1.2),
    "desk": (8.7, 5.3),
    "window": (4.7, 5.4),
}
ARRIVED, _SLOW = 0.3, 0.2  # m from a destination, and m/s
_CELL = 0.02  # m, of which every length above is a multiple
_ROUND = (6.7, 2.8, 1.7, 1.1)  # the centre and the half-axes of the walker's way round the table


def _rate(x: Array, u: Array, d: Array) -> tuple[float, ...]:
    heading, speed, turn = x[2], x[3], x[4]
    push, twist = (u[0] - speed) * _RESPONSE, (u[1] - turn) * _RESPONSE
    return (
        speed * math.cos(heading),
        speed * math.sin(heading),
        turn,
        push / math.sqrt(1.0 + push * push * (1 / _ACCELERATION**2)),
        twist / math.sqrt(1.0 + twist * twist * (1 / _TURN_ACCELERATION**2)),
        d[0],
        d[1],
    )


def _clear_or_standing(x: Array) -> float:
    east, north = x[5] - x[0], x[6] - x[1]
    gap = math.sqrt(east * east + north * north) - RADIUS - WALKER_RADIUS
    return max(gap, STANDING - abs(x[3]))


@cache
def chair_plant() -> NonlinearPlant:
    """A chair whose speed and rate of turn follow the stick, and a walker who goes as they like.

    Each follows with a lag of 0.2 s, at an acceleration a that is eased to a/√(1 + (a/limit)²).
    """
    return NonlinearPlant(
        _rate,
        states=["x", "y", "heading", "speed", "turn_rate", "walker_x", "walker_y"],
        inputs=["speed_command", "turn_command"],
        dt=0.1,
        human_limits=([-0.5, -0.8], [1.0, 0.8]),
        disturbances=["walker_vx", "walker_vy"],
        disturbance_limits=(-1.0, 1.0),
        pose=["x", "y", "heading"],
        substeps=2,
    )


@cache
def driver() -> Driver:
    """The driver with a steady hand, whose `room` is the flat."""
    occupied = np.zeros([round(side / _CELL) for side in SIZE[::-1]], np.bool_)
    for rectangle in (*WALLS, *FURNITURE.values()):
        left, bottom, right, top = (round(side / _CELL) for side in rectangle)
        occupied[bottom:top, left:right] = True
    room = OccupancyMap(occupied, _CELL, radius=RADIUS)
    return Driver(room, list(DESTINATIONS.values()), yields_to=["walker_x", "walker_y"])


def scenario(
    human: Human | None = None,
    tremor: float = 0.8,
    walker: Human | None = None,
    errors: Mapping[str, Any] | None = None,
) -> Scenario:
    """A powered wheelchair is driven through a flat, to a destination that only its driver knows.

    Actions: corrections of the driver's two commands, a speed of −0.5 to 1 m/s and a turn of up to
    0.8 rad/s leftwards. 0 passes a command on, and ±1 takes it to either limit.

    Observations: x, y (m), heading (rad), speed, turn_rate, walker_x, walker_y, and the driver's
    coming commands. `info["goal"]` is 1 at the true one of the five destinations.

    Reward: the metres by which the way to it has shortened; 10 on success, and −10 on a violation.

    Start: at rest in the bedroom, facing any way, behind a door 0.2 m wider than the chair.

    End: truncated after 600 steps of 0.1 s. Terminated within 0.3 m of any destination at up to
    0.2 m/s, which is a success at the true one. Terminated by a violation: contact with anything
    fixed, or with the walker while the chair moves faster than 2 cm/s.

    Arguments: `human`, by default `driver()` with white noise on each command, whose deviation is
    `tremor` times half that command's range. `walker` gives the walker's velocity, up to 1 m/s
    along each axis. By default they stroll round the table. `errors` gives the chair a `delay`,
    `state_error`, `gain_error` or `measured`, by those names.
    """
    plant, steady = chair_plant(), driver()
    if errors is not None:
        if not isinstance(errors, Mapping):
            raise ValueError(f"errors must be a dict, such as {{'delay': 2}}; got {errors!r:.60}")
        plant = plant.with_errors(**errors)
    shake = as_positive(tremor, "tremor", or_zero=True) * plant.human_limits.half_widths
    if human is None:
        human = Noisy(steady, shake) if tremor else steady
    x, y, wide, deep = _ROUND
    angles = np.arange(12) * math.tau / 12
    walkers = np.column_stack([x + wide * np.cos(angles), y + deep * np.sin(angles)])
    starts = np.hstack([np.tile([1.2, 4.7, 0.0, 0.0, 0.0], (len(walkers), 1)), walkers])
    return Scenario(
        "Wheelchair",
        plant,
        human,
        steady.room & LevelSet(_clear_or_standing),
        Starts(starts, np.array([0.5, 0.15, math.pi, 0.0, 0.0, 0.0, 0.0])),
        partial(_bind_progress, steady.routes),
        disturbance=Stroller() if walker is None else walker,
        observers=(partial(ensure_goal, steady.prior),),
        info=("goal",),
        terminate_on_violation=True,
        violation_penalty=10.0,
        sharing="residual",
        success=_Arrival(steady.destinations),
        success_reward=10.0,
        policies=steady.policies(plant),
    )


class Stroller(Immutable, Human):
    """Walks round the table, either way, at 0.5 to 1 m/s, and turns back on reaching the chair."""

    n_inputs = 2

    def bind(self, seat: InputChannel) -> Stage:
        batch = seat.batch
        clock = (batch.steps, batch.keys, batch.noise_slots(1, leap=0.0))
        return stage(_stroll, clock, batch.state, batch.memory(1), seat.out)


@dataclass(frozen=True)
class _Arrival:
    places: Array

    def bind(self, batch: Batch) -> Stage:
        if len(goal := batch.named["goal"]) != len(self.places):
            raise ValueError(
                f"the flat has {len(self.places)} destinations, but the human has {len(goal)}; "
                "use a Driver with the DESTINATIONS of hitl_gym.envs.scenarios.wheelchair"
            )
        outcome = (batch.named["success"], batch.terminated)
        return stage(_arrive, self.places.copy(), goal, batch.state, outcome)


def _bind_progress(routes: Routes, batch: Batch) -> Stage:
    states = (batch.previous_state, batch.state)
    return stage(_progress, routes, batch.named["goal"], states, batch.reward)


@kernel
def _stroll(clock: tuple[Array, Array, int], state: Array, pace: Array, out: Array) -> None:
    """`pace` is the walker's speed, positive if anticlockwise."""
    (steps, keys, slot), (x, y, wide, deep) = clock, _ROUND
    for i in range(len(steps)):
        if steps[i] == 0:
            draw = uniform(keys[i], slot) - 0.5
            pace[0, i] = draw + math.copysign(0.5, draw)
        across, up = (state[5, i] - x) / wide, (state[6, i] - y) / deep
        east, north = -wide * up, deep * across
        to_x, to_y = state[0, i] - state[5, i], state[1, i] - state[6, i]
        near = to_x * to_x + to_y * to_y < (RADIUS + WALKER_RADIUS + 0.1) ** 2
        if near and pace[0, i] * (east * to_x + north * to_y) > 0.0:
            pace[0, i] = -pace[0, i]
        along = pace[0, i] / max(math.sqrt(east * east + north * north), 1e-9)
        outwards = clamp(1.0 - across * across - up * up, -0.2, 0.2)
        out[0, i], out[1, i] = along * east + outwards * across, along * north + outwards * up


@kernel
def _arrive(places: Array, goal: Array, state: Array, outcome: tuple[Array, Array]) -> None:
    """Stopping at the wrong place ends the episode too, or a machine could try them all."""
    success, terminated = outcome
    for i in range(len(terminated)):
        success[0, i] = 0.0
        for k in range(len(places) if abs(state[3, i]) <= _SLOW else 0):
            if (state[0, i] - places[k, 0]) ** 2 + (state[1, i] - places[k, 1]) ** 2 <= ARRIVED**2:
                success[0, i], terminated[i] = goal[k, i], True


@kernel
def _progress(routes: Routes, goal: Array, states: tuple[Array, Array], reward: Array) -> None:
    before, after = states
    for i in range(len(reward)):
        place = marked(goal, i)
        reward[i] = look_up(routes, place, before[0, i], before[1, i], 2)
        reward[i] -= look_up(routes, place, after[0, i], after[1, i], 2)
