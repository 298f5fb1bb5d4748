"""Linear plants in discrete time."""

from __future__ import annotations

import inspect
import tomllib
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box, Limits
from hitl_gym.plants.arguments import COMMON, argument, changed, loaded, stored
from hitl_gym.plants.base import RESIDUAL, Names, Plant, named
from hitl_gym.plants.equations import written_sum
from hitl_gym.plants.exits.linear import LinearPath
from hitl_gym.plants.fit import Fit
from hitl_gym.plants.integrator import PlantModel
from hitl_gym.plants.outputs import in_outputs
from hitl_gym.plants.sampling import are_samples, knock_on, rates_behind, sampled
from hitl_gym.support.checks import Array, as_array, as_positive, frozen
from hitl_gym.support.files import PathLike, existing_file, replacing
from hitl_gym.support.labels import Labels, unlabel

_MATRICES = ("A", "B_human", "B_machine", "B_disturbance")


class LinearPlant(Plant):
    """x⁺ = Ax + B_human u_h + B_machine u_m + B_disturbance d, with a step of `dt` seconds.

    A is (n, n) and each B is (n, inputs); a vector is one column. Without `B_machine` the machine
    acts through the human's channels. For the other arguments see `Plant`.

    A plant that was sampled, as by `from_continuous`, keeps the four matrices of ẋ side by side in
    `rates`. It is then held to the safe set between samples too.

    A discrete plant meets its `state_limits` by clipping that one state after the step. In a
    continuous plant the limit also holds back the states that it drives, so a car that brakes at
    rest stays still. That is exact where the limited state changes at a steady rate, and otherwise
    right to first order.
    """

    affine = True

    def __init__(
        self,
        A: ArrayLike,
        B_human: ArrayLike,
        B_machine: ArrayLike | None = None,
        dt: float = 0.1,
        states: Names = None,
        inputs: Names = None,
        human_limits: Limits = None,
        machine_limits: Limits = None,
        *,
        machine_inputs: Names = None,
        B_disturbance: ArrayLike | None = None,
        disturbances: Names = None,
        rates: ArrayLike | None = None,
        **common: Any,
    ) -> None:
        A, labels = unlabel(A, "A")
        square = np.atleast_2d(as_array(A, "A"))
        n = len(square)
        if square.shape != (n, n):
            raise ValueError(f"A must be square, one row for each state; got shape {square.shape}")
        human = _as_gain(B_human, "B_human", n)
        gains = (
            human,
            human if B_machine is None else _as_gain(B_machine, "B_machine", n),
            _as_gain(
                np.zeros((n, 0)) if B_disturbance is None else B_disturbance, "B_disturbance", n
            ),
        )
        super().__init__(
            states=named(states, n, "states"),
            inputs=named(inputs, gains[0][0].shape[1], "inputs"),
            machine_inputs=named(machine_inputs, gains[1][0].shape[1], "machine_inputs"),
            disturbances=named(disturbances, gains[2][0].shape[1], "disturbances"),
            dt=dt,
            human_limits=human_limits,
            machine_limits=machine_limits,
            **common,
        )
        # Labelled axes follow the names that are given, and otherwise stay as they stand.
        rows = labels.columns or labels.rows if states is None else self.states
        given = (inputs, inputs if B_machine is None else machine_inputs, disturbances)
        self.A = labels.arrange(square, rows, rows)
        self.B_human, self.B_machine, self.B_disturbance = (
            own.arrange(gain, names, rows) for (gain, own), names in zip(gains, given, strict=True)
        )
        matrix = self._matrix()
        self.rates = None if rates is None else as_array(rates, "rates", matrix.shape)
        if self.rates is not None and not are_samples(matrix, self.rates, self.dt):
            raise ValueError(
                f"A and the B matrices are not what the continuous plant's rates give at "
                f"dt={self.dt:g}; make the plant again by from_continuous, or give rates=None "
                "to have it move only in whole steps"
            )
        self.continuous = self.rates is not None

    @property
    def linear(self) -> LinearPlant:
        return self

    def _matrix(self) -> Array:
        return np.hstack([self.A, self.B_human, self.B_machine, self.B_disturbance])

    def _dynamics(self) -> tuple[Array, int, Array]:
        return self._matrix(), 0, self._flat_knock_on(self.dt)

    def stops(self) -> list[tuple[Array, float, Array]]:
        """Each state limit as normal·x ≤ offset, with the directions (1 or 2, n) of its push.

        A step that would pass the limit by e moves back by e along the first direction. In a
        continuous plant, the states that it drives also move, by up to e along the second. The
        limits come in the order in which a step meets them.
        """
        (normals, offsets), gains = self.state_limits.halfspaces(), self._knock_on(self.dt)
        ways = [-np.array([normal, gains @ normal]) for normal in normals]
        order = np.argsort(-np.abs(normals).argmax(axis=1), kind="stable")
        return [(normals[k], offsets[k], ways[k][ways[k].any(axis=1)]) for k in order]

    def _knock_on(self, seconds: float) -> Array:
        limited = np.isfinite([self.state_limits.low, self.state_limits.high]).any(axis=0)
        if self.rates is None or not limited.any():
            return np.zeros_like(self.A)
        return knock_on(self.rates[:, : self.n_states], seconds) * limited

    def _flat_knock_on(self, seconds: float) -> Array:
        gains = self._knock_on(seconds).flatten()
        return gains if gains.any() else np.zeros(0)

    def model_over(self, seconds: float) -> PlantModel:
        matrix = sampled(np.asarray(self.rates), seconds).copy()
        stops = self._flat_knock_on(seconds)
        return self.model._replace(matrix=matrix, parameters=stops, dt=seconds)

    def _rechannelled(self, n_human: int) -> dict[str, Any]:
        n, human = self.n_states, self.n_states + np.arange(self.n_human)
        disturbances = n + self.n_human + self.n_machine + np.arange(self.n_disturbances)
        columns = np.concatenate([np.arange(n), human[:n_human], human, disturbances])
        rates = None if self.rates is None else frozen(self.rates.take(columns, axis=1))
        return {"B_human": self.B_human[:, :n_human], "B_machine": self.B_human, "rates": rates}

    def within_steps(self) -> LinearPath | None:
        return None if self.rates is None else LinearPath.of(self.rates, self.dt)

    def replace(self, **changes: Any) -> LinearPlant:
        """A copy with some of the constructor's arguments changed.

        A continuous plant stays so, unless it is given another A. Another `dt` samples it again.
        """
        if not len(self.state_range.halfspaces()[1]):  # so that the number of states may change
            changes = {"state_range": None} | changes
        arguments = changed(self, _ARGUMENTS, changes)
        if self.rates is None or "rates" in changes:
            return LinearPlant(**arguments)
        if changes.keys().isdisjoint(_MATRICES):
            if arguments["dt"] == self.dt:
                return LinearPlant(**arguments)
            if (self.delay and "delay" not in changes) or self.residual_columns.any():
                raise ValueError(
                    f"the plant's delay and residuals are those of steps of {self.dt:g} s; give "
                    "delay= with dt=, and call with_residual afterwards"
                )
            return LinearPlant(**arguments | self._sampled(self.rates, arguments["dt"]))
        arguments["rates"] = None
        plant = LinearPlant(**arguments)
        if plant.dt != self.dt or not np.array_equal(plant.A, self.A):
            return plant
        return plant.replace(rates=rates_behind(plant.model.matrix, self.rates, self.dt))

    def _sampled(self, rates: Array, dt: float) -> dict[str, Any]:
        """The constructor's matrices for a plant of this one's sizes that moves at `rates`."""
        ends = np.cumsum([self.n_states, self.n_human, self.n_machine])
        blocks = np.split(sampled(rates, as_positive(dt, "dt")), ends, axis=1)
        return dict(zip(_MATRICES, blocks, strict=True), rates=rates)

    def with_residual(self, low: ArrayLike, high: ArrayLike) -> LinearPlant:
        """A copy whose x⁺ may be off by anything from `low` to `high`, each (n,).

        Each state with low < high gets a disturbance `residual_<state>`, in place of any earlier
        one, so worst-case sets and filters allow for it.
        """
        lows = as_array(low, "low", (self.n_states,), names=self.states)
        highs = as_array(high, "high", (self.n_states,), names=self.states)
        kept, added = ~self.residual_columns, lows != highs
        return self.replace(
            B_disturbance=np.hstack([self.B_disturbance[:, kept], np.eye(len(lows))[:, added]]),
            disturbances=[self.disturbances[k] for k in np.flatnonzero(kept)]
            + [RESIDUAL + self.states[k] for k in np.flatnonzero(added)],
            disturbance_limits=(
                np.concatenate([self.disturbance_limits.low[kept], lows[added]]),
                np.concatenate([self.disturbance_limits.high[kept], highs[added]]),
            ),
        )

    @classmethod
    def from_continuous(cls, *arguments: Any, **options: Any) -> LinearPlant:
        """From the matrices of ẋ = Ax + Bu, sampled exactly with each input held for `dt`.

        The arguments are the constructor's.
        """
        # These are checked against the sampled plant.
        later: Any = {name: options.pop(name, None) for name in ("backup", "angles", "pose")}
        given = cls(*arguments, **options)
        return given.replace(**given._sampled(given.model.matrix, given.dt), **later)

    @classmethod
    def from_control(
        cls,
        system: Any,
        dt: float | None = None,
        *,
        machine_inputs: Names = None,
        disturbances: Names = None,
        outputs: bool | None = None,
        **arguments: Any,
    ) -> LinearPlant:
        """From a `python-control` state-space system. A continuous one is sampled every `dt`.

        `machine_inputs` and `disturbances` pick inputs by the system's labels; the others are the
        human's. Further arguments go to the constructor.

        A plant has states and no outputs. With `outputs=True` the system's outputs y = Cx become
        the first states. With False its own states are kept and C and D are not used, which is
        also the default, with a warning unless y = x.
        """
        if not hasattr(system, "A") or not hasattr(system, "input_labels"):
            raise ValueError("system must be a python-control StateSpace; convert it by control.ss")
        if system.dt is None or system.dt is True:
            raise ValueError(
                f"the system has dt={system.dt}, which gives no time step; build it with dt=0 if "
                "it is continuous, or with its step in seconds"
            )
        if system.dt == 0:
            dt = as_positive(dt, "dt, the step to sample the system at,")
        elif dt is not None and not np.isclose(dt, system.dt):
            raise ValueError(f"the system's step is {system.dt}, not dt={dt}; leave dt out")
        labels = list(system.input_labels)
        others = [*(machine_inputs or []), *(disturbances or [])]
        if unknown := [name for name in others if name not in labels]:
            raise ValueError(f"the system has no input {unknown[0]!r}; its inputs are {labels}")
        human_inputs = [label for label in labels if label not in others]

        A, B, states = system.A, system.B, list(system.state_labels)
        if outputs:
            A, B, states = in_outputs(system)
        elif outputs is None and (np.any(system.D) or not np.array_equal(system.C, np.eye(len(A)))):
            warnings.warn(
                f"the system's C and D are not used: safe sets, logs and observations are of its "
                f"states {states}, not of its outputs {list(system.output_labels)}. Give "
                "outputs=True to make the outputs the first states, or outputs=False to keep them",
                stacklevel=2,
            )

        def gain(names: Names) -> Any:
            return None if names is None else B[:, [labels.index(name) for name in names]]

        arguments = {"states": states, "inputs": human_inputs} | arguments
        return (cls if system.dt else cls.from_continuous)(
            A,
            gain(human_inputs),
            gain(machine_inputs),
            float(system.dt or dt or 0),
            machine_inputs=machine_inputs,
            B_disturbance=gain(disturbances),
            disturbances=disturbances,
            **arguments,
        )

    @classmethod
    def from_toml(cls, path: PathLike) -> LinearPlant:
        """From a TOML file whose keys are the constructor's arguments, in any letter case."""
        file = existing_file(path, "plant")
        spellings = {name.casefold(): name for name in _ARGUMENTS}
        try:
            arguments = {}
            for key, value in tomllib.loads(file.read_text(encoding="utf-8-sig")).items():
                if key.casefold() not in spellings:
                    raise ValueError(f"unknown key {key!r}; the keys are {', '.join(_ARGUMENTS)}")
                if spellings[key.casefold()] in arguments:
                    raise ValueError(f"the key {key!r} is given twice; keep one")
                arguments[spellings[key.casefold()]] = value
            if missing := [name for name in ("A", "B_human", "dt") if name not in arguments]:
                raise ValueError(f"the key {missing[0]!r} is missing; add it")
            if "fit" in arguments:
                arguments["fit"] = Fit.from_json(arguments["fit"])
            return cls(**arguments)
        except (KeyError, TypeError) as error:
            raise ValueError(
                f"{path} is damaged ({error!r}); restore it or save it again"
            ) from None
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} is not valid UTF-8 TOML: {error}") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    def to_toml(self, path: PathLike) -> None:
        """Write the file that `from_toml` reads."""
        import tomlkit

        document = tomlkit.document()
        for name in _ARGUMENTS:
            value = argument(self, name)
            if isinstance(value, Box):
                value = [value.low, value.high] if len(value.halfspaces()[1]) else []
            if isinstance(value, Fit):
                document[name] = value.to_json()
            elif value is not None and np.size(value):
                entry: Any = tomlkit.item(np.asarray(value).tolist())
                document[name] = entry.multiline(True) if np.ndim(value) == 2 else entry
        with replacing(path) as scratch:
            scratch.write_text(document.as_string(), encoding="utf-8")

    def to_json(self) -> dict[str, Any]:
        """The constructor's arguments as plain data, for a stored model to hold."""
        return stored(self, _ARGUMENTS)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> LinearPlant:
        return cls(**loaded(content))

    def _written(self) -> list[str]:
        commands, gains = self.inputs + self.machine_inputs, self.model.matrix
        if np.array_equal(self.B_machine, self.B_human):
            pairs = zip(self.inputs, self.machine_inputs, strict=True)
            commands = [f"({human} + {machine})" for human, machine in pairs]
            gains = np.hstack([self.A, self.B_human, self.B_disturbance])
        names = [*self.states, *commands, *self.disturbances]
        rows = zip(self.states, gains, strict=True)
        return [f"next {state} = {written_sum(row, names)}" for state, row in rows]


_ARGUMENTS = tuple(
    name
    for name in dict.fromkeys([*inspect.signature(LinearPlant).parameters, *COMMON])
    if name != "common"
)


def _as_gain(value: ArrayLike, name: str, n_states: int) -> tuple[Array, Labels]:
    value, labels = unlabel(value, name)
    gain = as_array(value, name)
    if gain.ndim < 2:
        gain, labels = gain.reshape(-1, 1), Labels(name, rows=labels.columns)
    if gain.ndim != 2 or len(gain) != n_states:
        raise ValueError(
            f"{name} must have one row for each of A's {n_states} states and one column for each "
            f"input; got shape {gain.shape}"
        )
    return gain, labels
