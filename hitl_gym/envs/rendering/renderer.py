"""Frames of a running simulation."""

from collections.abc import Callable, Sequence

import numpy as np

from hitl_gym.drawing.painting import paint
from hitl_gym.drawing.palette import PAGE
from hitl_gym.drawing.window import Window
from hitl_gym.envs.rendering.car_following import CarPicture
from hitl_gym.envs.rendering.dashboard import SIZE, gauges, heading
from hitl_gym.envs.rendering.general import Picture
from hitl_gym.envs.rendering.hidden_goal import GoalPicture
from hitl_gym.envs.rendering.lane_keeping import LanePicture
from hitl_gym.envs.rendering.moment import Moment
from hitl_gym.envs.rendering.multirotor import MultirotorPicture
from hitl_gym.envs.rendering.slices import ConvexSlices, SampledSlices
from hitl_gym.envs.rendering.wheelchair import WheelchairPicture
from hitl_gym.envs.shards import locate
from hitl_gym.envs.simulation import Simulation
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.limits import MAX_FRAMES

# By `Scenario.name`. Any other scenario gets the general `Picture`.
PICTURES: dict[str, type[Picture]] = {
    "CarFollowing": CarPicture,
    "LaneKeeping": LanePicture,
    "HiddenGoal": GoalPicture,
    "Multirotor": MultirotorPicture,
    "Wheelchair": WheelchairPicture,
}
_TRAIL = 1000  # frames


class Renderer:
    """Draws each copy of the `simulations`, with the paths that `overlays` give as its tube."""

    def __init__(
        self,
        simulations: Sequence[Simulation],
        mode: str,
        overlays: Sequence[Callable[[int], Array]],
    ) -> None:
        scenario, self._sizes = simulations[0].scenario, [one.batch.size for one in simulations]
        self._simulations, self._overlays, self._mode = simulations, overlays, mode
        self.picture = PICTURES.get(scenario.name, Picture)(scenario)
        copies = 1 if mode == "human" else sum(self._sizes)
        as_count(copies, "the number of environments to draw", 1, MAX_FRAMES)
        slices = ConvexSlices if scenario.safe_set.convex else SampledSlices
        self._slices = slices(scenario.safe_set, self.picture.plane)
        # For each copy, its episode's key and the (time, state) of each frame drawn in it.
        self._trails = [(0, np.zeros((0, 1 + scenario.plant.n_states)))] * copies
        self._window: Window | None = None

    def render(self) -> list[Array] | None:
        """A frame (432, 768, 3) of each copy. In the mode "human" the first goes to a window."""
        if self._mode != "human":
            return [self.frame(index) for index in range(len(self._trails))]
        if self._window is None:
            scenario = self.picture.scenario
            self._window = Window(scenario.name, SIZE, 1 / scenario.plant.dt)
        window = self._window
        if window.is_open and any(e.type == window.pygame.QUIT for e in window.pygame.event.get()):
            window.close()  # the program goes on without it
        if window.is_open:
            window.show(self.frame(0))
        return None

    def frame(self, index: int, notice: str = "") -> Array:
        """One copy's frame, with a `notice` in place of the legend."""
        moment, scenario = self._moment(index), self.picture.scenario
        scene = [heading(scenario, moment, notice), *self.picture.views(moment)]
        return paint([*scene, *gauges(scenario.plant, moment)], SIZE, PAGE)

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def _moment(self, index: int) -> Moment:
        shard, place = locate(self._sizes, index)
        batch, keys = self._simulations[shard].batch, self._simulations[shard].episode_keys
        named = {name: rows[..., place].copy() for name, rows in batch.named.items()}
        now, key = np.concatenate([named["time"], named["state"]]), keys.item(place)
        drawn_in, past = self._trails[index]
        # A seed that is used again gives the same key, but the time runs back.
        earlier = past[(past[:, 0] < now[0]) & (drawn_in == key)]
        past = np.concatenate([earlier[-_TRAIL:], now[None]])
        self._trails[index] = key, past
        tubes = [_from_state(named["state"], overlay(index)) for overlay in self._overlays]
        trail, violated = past[:, 1:], bool(batch.cost[place])
        safe, shown = self._slices.ranges(trail, tubes)
        return Moment(named, past[:, 0], trail, tubes, violated, self._slices, safe, shown)


def _from_state(state: Array, paths: Array) -> Array:
    """Paths (k, steps, n) that begin at the present state."""
    paths = np.nan_to_num(paths).clip(-1e30, 1e30)
    if (paths[:, 0] == state).all() and paths.shape[1] > 1:
        return paths
    return np.concatenate([np.broadcast_to(state, (len(paths), 1, len(state))), paths], axis=1)
