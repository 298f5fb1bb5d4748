"""Nonlinear plants that were identified from logs, and so are data."""

from collections.abc import Mapping
from typing import Any

from hitl_gym.plants.arguments import COMMON, changed, loaded, stored
from hitl_gym.plants.equations import Equations, name_of, written_sum
from hitl_gym.plants.nonlinear import CompiledPlant
from hitl_gym.plants.probing import is_affine
from hitl_gym.support.portable import Portable

_ARGUMENTS = ("dynamics", "own_channels", *COMMON)


class IdentifiedPlant(CompiledPlant):
    """A plant that moves by `dynamics`, whose residuals are its last n disturbances.

    Without `own_channels` a command is the sum of the human's input and the machine's. The other
    arguments are those of `Plant`.
    """

    def __init__(self, dynamics: Equations, own_channels: bool, **common: Any) -> None:
        from hitl_gym.plants.jit.sums import as_function

        super().__init__(**common)
        self.dynamics, self.own_channels = dynamics, bool(own_channels)
        self.continuous = dynamics.continuous
        commands = self.inputs + self.machine_inputs * self.own_channels
        self._columns = [*self.states, *commands, *self.disturbances[: -self.n_states]]
        used = {each.column for term in dynamics.terms for each in term}
        if not (
            len(dynamics.gains) == self.residual_columns[-self.n_states :].sum() == self.n_states
            and used <= set(range(len(self._columns)))
            and dynamics.pose == tuple(map(self.states.index, self.pose))
        ):
            raise ValueError("the equations are not those of these states, inputs and residuals")
        law = as_function(dynamics, self.sizes, self.own_channels, self.dt)
        self._compile((Portable(law),), None)
        self.affine = is_affine(self, law, 3)

    def replace(self, **changes: Any) -> "IdentifiedPlant":
        """A copy with other limits, another delay or a backup."""
        return IdentifiedPlant(**changed(self.under("add"), _ARGUMENTS, changes))

    @property
    def assumptions(self) -> tuple[str, ...]:
        dynamics, box = self.dynamics, self.state_range
        used = sorted({each.column for term in dynamics.terms for each in term})
        ranges = ", ".join(
            f"{self.states[k]} from {box.low[k]:.3g} to {box.high[k]:.3g}"
            for k in used
            if k < self.n_states and not self.periodic[k]
        )
        bounds = dynamics.rows(dynamics.bounds)
        resting = [name for name, row in zip(self.states, bounds, strict=True) if () not in row]
        said = [
            "The equations and their bounds were fitted to logs"
            + (f" with {ranges}" if ranges else "")
            + ", and hold for states and inputs beyond the logged ones too.",
            f"The rates are off by at most this, sensor noise aside: {'; '.join(self._bounds())}.",
        ]
        if resting:
            said.append(
                f"Nothing unmodelled moves {', '.join(resting)} while the plant is at rest."
            )
        return tuple(said)

    def _labels(self) -> list[str]:
        """What each row of the equations gives."""
        body = dict(zip(self.pose, ("forward speed", "leftward speed"), strict=False))
        return [body.get(name, f"d{name}/dt") for name in self.states]

    def _bounds(self) -> list[str]:
        names = [name_of(term, self._columns) for term in self.dynamics.terms]
        sizes = [name and f"|{name}|" for name in names]
        lines = []
        for k, (label, brake) in enumerate(zip(self._labels(), self.dynamics.brakes, strict=True)):
            slowing = f", or {brake:.2g} |{self.states[k]}| more toward 0" if brake else ""
            lines.append(f"{label} ± ({written_sum(self.dynamics.bounds[k], sizes, 2)}){slowing}")
        return lines

    def _written(self) -> list[str]:
        names = [name_of(term, self._columns) for term in self.dynamics.terms]
        rows = zip(self._labels(), self.dynamics.gains, strict=True)
        lines = [f"{label} = {written_sum(row, names, 4)}" for label, row in rows]
        if self.pose:
            x, y, heading = self.pose
            lines[:0] = [
                f"d{x}/dt = forward speed cos({heading}) - leftward speed sin({heading})",
                f"d{y}/dt = forward speed sin({heading}) + leftward speed cos({heading})",
            ]
        if not self.continuous:
            lines.append("each rate is held through the step")
        return [*lines, *(f"residual of {bound}" for bound in self._bounds())]

    def to_json(self) -> dict[str, Any]:
        return stored(self.under("add"), _ARGUMENTS)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "IdentifiedPlant":
        arguments = loaded(content)
        return cls(Equations.from_json(arguments.pop("dynamics")), **arguments)
