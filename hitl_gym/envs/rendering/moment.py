"""What a picture is drawn from."""

from dataclasses import dataclass

from hitl_gym.drawing.view import Range
from hitl_gym.envs.rendering.slices import ConvexSlices, SampledSlices
from hitl_gym.support.checks import Array


@dataclass(frozen=True)
class Moment:
    """One copy of a simulation, now."""

    named: dict[str, Array]  # its column of each named array: "state", "human_input", "belief", …
    times: Array  # (frames,), of this episode's frames up to this one
    trail: Array  # (frames, n), the states at those times
    tubes: list[Array]  # each (k, steps, n): sampled paths from the present state on
    violated: bool  # whether the last step left the safe set
    slices: ConvexSlices | SampledSlices  # of the safe set
    safe: list[Range]  # for each state, its safe values while the others stay as they are
    shown: list[Range]  # for each state, the values that a chart spans

    @property
    def state(self) -> Array:
        return self.trail[-1]

    @property
    def time(self) -> float:
        return float(self.times[-1])
