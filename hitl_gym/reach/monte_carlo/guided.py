"""Normal draws z for futures that tell the most, and the weights that keep their count unbiased.

Along a direction a that leads out of the safe set, a·z is stratified. Where the risk is small, it
is also shifted out to the edge (importance sampling). Each future then aims at one target t, a part
of the margin at one step, which it takes with chance αₜ. With shifts θₜ its weight is

    1 / Σₜ αₜ exp(θₜ aₜ·z − θₜ²/2).

One target has no shift, which bounds the weights, and one has rare `events` in place of a shift.

In the other directions, neighbours take opposite draws, unless two parts of the margin are both
near: on a symmetric set they would then leave together.
"""

import math
from typing import NamedTuple

import numpy as np

from hitl_gym.humans.fitted.kernels import draw_noise
from hitl_gym.reach.monte_carlo.events import key_with, likelihood
from hitl_gym.reach.monte_carlo.linearised import (
    EXPLAINED,
    REST,
    Linearisation,
    distance,
    dot,
    normalise,
    write_direction,
)
from hitl_gym.support.checks import Array
from hitl_gym.support.elementary import clamp, exp
from hitl_gym.support.kernels import inlined, kernel
from hitl_gym.support.noise import SLOTS, random_bits, uniform
from hitl_gym.support.normal import normal_cdf, normal_quantile

UNSHIFTED = 0.1  # the share of the futures, and more where the draws explain little
_FOR_LEAPS = 0.75  # that share where a leap may come, which would weigh much if they were few
FURTHEST = 5.0  # shift
SLIGHT = 0.02  # of the likeliest target's chance, below which a target is left out
_SMALL = 0.25  # the sum of the targets' chances, below which the risk counts as small
_EVENTS = 0.25  # the share with a rare event; or without one, if the draws alone stay far inside
_BLENDED = 1.0  # standard deviations behind a part's nearest step, within which others count
_BLENDED_STEPS = 16  # at most
_OUT_OF_REACH = 30.0  # standard deviations
MOST_TARGETS = 256
_SLOT = SLOTS // 2 - 3  # of a future's noise, which no stage is given
_GOLDEN = (math.sqrt(5) - 1) / 2
_PLAIN, _EVENT, _AIMED = range(3)  # the first targets
_SHARE, _SHIFT = range(2)
_ALONG, _ACROSS, _SUM = range(3)


class Guide(NamedTuple):
    """Scratch for one copy's futures."""

    directions: Array  # (targets, horizon·draws), and a last 0 if that is odd
    targets: Array  # (targets, 2)
    z: Array  # (horizon·draws, futures)
    aims: Array  # likewise: each future's direction
    lanes: Array  # (3, futures)
    keys: Array  # one for each pair of draws

    @classmethod
    def of(cls, model: Linearisation, futures: int) -> "Guide":
        _, parts, horizon, _ = model.margins.shape
        most = _AIMED + min(parts * horizon, MOST_TARGETS)
        size = 2 * math.ceil(horizon * model.responses.shape[2] / 2)
        shapes = [(most, size), (most, 2), (size, futures), (size, futures), (3, futures)]
        return cls._make([*map(np.zeros, shapes), np.zeros(size * futures // 2, np.uint64)])


@kernel
def draw_guided(
    model: Linearisation, place: int, trusted: bool, keys: Array, guide: Guide, weights: Array
) -> None:
    """Write `guide.z` and the futures' `weights`, and change the `keys` of those with an event.

    Only a `trusted` model shifts them.
    """
    z, along, across = guide.z, guide.lanes[_ALONG], guide.lanes[_ACROSS]
    key = random_bits(keys[0], _SLOT)
    count, turn = len(weights), uniform(key, -1)
    for c in range(len(guide.keys)):
        guide.keys[c] = random_bits(key, c)
    draw_noise(guide.keys, np.int64(0), len(guide.keys), z.reshape((2, len(guide.keys))))
    for i in range(count):  # a lattice, on which both coordinates are evenly spread
        along[i] = normal_quantile((i + uniform(key, -2 - i)) / count)
        place_in_turn = turn + i * _GOLDEN
        across[i], weights[i] = clamp(place_in_turn - math.floor(place_in_turn), 1e-16, 1.0), 1.0
    targets = _list_targets(model, place, guide) if trusted else 0
    if targets or _two_directions(model, place, guide):
        for c in range(len(z)):
            for i in range(1, count, 2):
                z[c, i] = -z[c, i - 1]
    if targets:
        _shift(model, guide, targets, keys, weights)
        return
    for i in range(count):
        across[i] = normal_quantile(across[i])
    for row in range(2):
        for c in range(len(z)):
            for i in range(count):
                guide.aims[c, i] = guide.directions[row, c]
        _align(z, guide.aims, guide.lanes[row], guide.lanes[_SUM])


@kernel
def _align(z: Array, aims: Array, values: Array, sums: Array) -> None:
    """Move each column of z along its unit vector in `aims`, until their product is its value."""
    for i in range(len(sums)):
        sums[i] = values[i]
    for c in range(len(z)):
        for i in range(len(sums)):
            sums[i] -= aims[c, i] * z[c, i]
    for c in range(len(z)):
        for i in range(len(sums)):
            z[c, i] += aims[c, i] * sums[i]


@kernel
def _list_targets(model: Linearisation, place: int, guide: Guide) -> int:
    """Returns how many there are, or 0 if the risk is not small."""
    margins, targets, nearest = model.margins[place], guide.targets, _OUT_OF_REACH
    for part in range(len(margins)):
        for k in range(margins.shape[1]):
            nearest = min(nearest, distance(margins, part, k))
    if not nearest > 0.0:
        return 0
    count, likeliest, doubt, chance, total = _AIMED, _AIMED, 1.0, 0.0, 0.0
    for part in range(len(margins) if nearest < _OUT_OF_REACH else 0):
        for k in range(margins.shape[1] - 1, -1, -1):
            far, explained = distance(margins, part, k), margins[part, k, EXPLAINED]
            if far * far < nearest * nearest - 2 * math.log(SLIGHT):
                chance += normal_cdf(-far)
                if chance > _SMALL or count == len(targets):
                    return 0
                if write_direction(model, place, part, k, guide.directions[count]):
                    share = math.exp((nearest * nearest - far * far) / 2)
                    guided = math.sqrt(explained / (explained + margins[part, k, REST] + 1e-300))
                    targets[count, _SHARE] = share
                    targets[count, _SHIFT] = min(far, FURTHEST) * guided
                    if far == nearest:
                        likeliest, doubt = count, 1 - guided * guided
                    count, total = count + 1, total + share
    events = 0.0
    if len(model.events.slots):
        events = _EVENTS if count > _AIMED and nearest < FURTHEST else 1 - _EVENTS
    plain = max(UNSHIFTED + doubt / 3, _FOR_LEAPS * model.events.unsought)
    unshifted = (1 - events) * (plain if count > _AIMED else 1.0)
    for t in range(_AIMED, count):
        targets[t, _SHARE] *= (1 - unshifted - events) / total
    targets[_PLAIN, _SHARE], targets[_EVENT, _SHARE] = unshifted, events
    for c in range(guide.directions.shape[1]):
        direction = guide.directions[likeliest, c] if count > _AIMED else 0.0
        guide.directions[_PLAIN, c], guide.directions[_EVENT, c] = direction, direction
    return count


@kernel
def _shift(model: Linearisation, guide: Guide, count: int, keys: Array, weights: Array) -> None:
    (directions, targets, z, aims, lanes), events = guide[:5], model.events
    along, across, sums = lanes[_ALONG], lanes[_ACROSS], lanes[_SUM]
    first, horizon, kinds = model.first, model.margins.shape[2], len(events.slots)
    for i in range(len(weights)):
        t, below = 0, targets[0, _SHARE]
        while below < across[i] and t + 1 < count:
            t += 1
            below += targets[t, _SHARE]
        if t == _EVENT and kinds:
            moments = kinds * (horizon - first)
            moment = min(int((below - across[i]) / targets[t, _SHARE] * moments), moments - 1)
            keys[i] = key_with(events, moment % kinds, first + moment // kinds, keys[i])
        along[i] += targets[t, _SHIFT]
        weights[i] = targets[_EVENT, _SHARE] * likelihood(events, first, horizon, keys[i])
        for c in range(len(z)):
            aims[c, i] = directions[t, c]
    _align(z, aims, along, sums)
    for t in range(_AIMED, count):
        share, shift = targets[t, _SHARE], targets[t, _SHIFT]
        for i in range(len(sums)):
            sums[i] = -shift / 2
        for c in range(len(z)):
            direction = directions[t, c]
            for i in range(len(sums)):
                sums[i] += direction * z[c, i]
        for i in range(len(sums)):
            weights[i] += share * exp(shift * sums[i])
    for i in range(len(weights)):
        weights[i] = 1 / (targets[_PLAIN, _SHARE] + weights[i])


@inlined
def _nearest_step(margins: Array, part: int) -> tuple[int, float]:
    step, least = 0, math.inf
    for k in range(margins.shape[1]):
        far = distance(margins, part, k)
        if far < least:
            step, least = k, far
    return step, least


@kernel
def _two_directions(model: Linearisation, place: int, guide: Guide) -> bool:
    """That of the likeliest part's nearest steps, and the best one at right angles to it.

    Returns whether all other parts are much less likely.
    """
    margins, (main, other, tried) = model.margins[place], guide.directions[:3]
    best, nearest, second, most = 0, math.inf, math.inf, 0.0
    for part in range(len(margins)):
        far = _nearest_step(margins, part)[1]
        second = min(second, max(far, nearest))
        if far < nearest:
            best, nearest = part, far
    for c in range(len(other)):
        main[c] = other[c] = 0.0
    stride = 1 + margins.shape[1] // _BLENDED_STEPS
    for k in range(_nearest_step(margins, best)[0] % stride, margins.shape[1], stride):
        behind = distance(margins, best, k) - nearest
        if behind < _BLENDED and write_direction(model, place, best, k, tried):
            for c in range(len(main)):
                main[c] += (_BLENDED - behind) ** 2 * tried[c]
    normalise(main)
    for part in range(len(margins)):
        k = _nearest_step(margins, part)[0]
        for at in (k, 2 * k // 3):
            far = distance(margins, part, at)
            if far < 3.0:
                write_direction(model, place, part, at, tried)
                shared = dot(main, tried)
                gain = (1 - shared * shared - 1e-6) * normal_cdf(-far)
                if gain > most:
                    most = gain
                    for c in range(len(other)):
                        other[c] = tried[c] - shared * main[c]
    normalise(other)
    return bool(second > max(nearest, 0.0) + _BLENDED)
