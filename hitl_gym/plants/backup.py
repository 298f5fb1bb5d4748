"""A plant's own way out of trouble, which a safety filter keeps open."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Limits
from hitl_gym.geometry.safe_set import SafeSet, as_safe_set
from hitl_gym.plants.integrator import PlantModel, add_product, rate
from hitl_gym.support.checks import Array, as_array, as_positive
from hitl_gym.support.elementary import clamp
from hitl_gym.support.immutable import Immutable
from hitl_gym.support.kernels import inlined
from hitl_gym.support.labels import unlabel
from hitl_gym.support.portable import Portable, of_state_and_parameters

if TYPE_CHECKING:
    from hitl_gym.plants.base import Plant


class Backup(Immutable):
    """A controller that brings the plant to `terminal_set` within `horizon` seconds.

    `controller` is a plain function of one state, `controller(x)` or `controller(x, p)` with the
    plant's parameters, or a constant input such as full braking. With `gain` (inputs, n) the input
    is that constant less gain·(x − target). It is always clipped to the machine's limits.

    The terminal set, which may be any `SafeSet`, need not be invariant. From anywhere in it, the
    controller must keep the plant safe for ever, whatever the human and the disturbances do. A
    filter checks that when it is built, unless it can prove the recovery safe without the set.

    A machine that sees the human's input first, and has the same channels, takes that input off the
    controller's. The controller then has what is left of the machine's limits.
    """

    def __init__(
        self,
        controller: Callable[..., Any] | ArrayLike = 0.0,
        *,
        terminal_set: SafeSet | Limits,
        horizon: float,
        gain: ArrayLike | None = None,
        target: ArrayLike = 0.0,
    ) -> None:
        if callable(controller) and gain is not None:
            raise ValueError("give the backup a function or a gain, not both")
        controller, self._inputs = unlabel(controller, "the backup's controller")
        gain, self._gain = unlabel(gain, "the backup's gain")
        target, self._target = unlabel(target, "the backup's target")
        self.controller = (
            Portable(controller) if callable(controller) else as_array(controller, "controller")
        )
        self.gain = None if gain is None else np.atleast_2d(as_array(gain, "gain"))
        self.target = as_array(target, "target")
        self.terminal_set = terminal_set
        self.horizon = as_positive(horizon, "the backup's horizon")

    def check(self, plant: "Plant") -> None:
        """Refuse a plant whose sizes do not fit."""
        n, m = plant.n_states, plant.n_machine
        as_safe_set(self.terminal_set, plant.states, "the backup's terminal_set")
        if self.gain is not None:
            as_array(self.gain, "the backup's gain", (m, n))
        if self.target.shape not in ((), (n,)):
            raise ValueError(f"the backup's target must have {n} numbers; got {self.target.shape}")
        if isinstance(self.controller, Portable):
            x = np.linspace(0.1, 0.2, n)
            try:
                size = self.inputs(plant, x[None]).size
            except Exception as error:
                raise ValueError(
                    f"the backup's controller failed on the state {x.tolist()} ({error!r}); it "
                    f"must take one state, of {n} numbers, and return numbers"
                ) from error
            if m > n:
                raise ValueError("with more machine inputs than states, give the backup a gain")
        else:
            size = self.controller.size if self.controller.ndim else m
        if size != m:
            raise ValueError(f"the backup's controller must give {m} input(s); got {size}")
        if not self.is_function:
            self.affine(plant)  # which refuses labels that are not the plant's

    @property
    def is_function(self) -> bool:
        return isinstance(self.controller, Portable)

    def affine(self, plant: "Plant") -> tuple[Array, Array]:
        """K and k of a controller Kx + k that is no function."""
        states, inputs = plant.states, plant.machine_inputs
        gain = np.zeros((len(inputs), len(states))) if self.gain is None else self.gain
        gain = self._gain.arrange(gain, states, inputs)
        target = self._target.arrange(np.broadcast_to(self.target, len(states)), states)
        constant = self._inputs.arrange(np.asarray(self.controller).ravel(), inputs)
        return -gain, constant + gain @ target

    def inputs(self, plant: "Plant", states: Array) -> Array:
        """The controller's inputs for `states` (k, n), before they are clipped."""
        if isinstance(self.controller, Portable):
            law, p = of_state_and_parameters(self.controller.function), plant.model.parameters
            return np.array([np.ravel(law(x, p)) for x in states], dtype=float)
        gain, offset = self.affine(plant)
        return offset + states @ gain.T

    def law(self, plant: "Plant") -> PlantModel:
        """The controller as `backup_input` takes it. A function is compiled on each call."""
        n, m, limits = plant.n_states, plant.n_machine, plant.action_limits
        ends = (plant.dt, limits.low.copy(), limits.high.copy())
        if not isinstance(self.controller, Portable):
            gain, offset = self.affine(plant)
            return PlantModel(np.ascontiguousarray(gain), 0, offset, *ends)
        from hitl_gym.plants.jit.compile import compile_rate

        function, padding = of_state_and_parameters(self.controller.function), (0.0,) * (n - m)
        parameters, nothing = plant.model.parameters, np.zeros((n, 0))
        # Padded to n numbers, the controller compiles as the drift of a plant with no inputs.
        drift = Portable(lambda x, p: (function(x, p), padding))
        sizes = (n, 0, 0, 0, len(parameters))
        address = compile_rate(
            (drift, nothing, nothing, nothing), sizes, parameters, owner="backup"
        )
        return PlantModel(np.zeros((0, 0)), address, parameters, *ends)


@inlined
def backup_input(law: PlantModel, x: Array, out: Array, work: Array, count: int) -> None:
    """Write the controller's input for `x` (n, batch) to `out`. `work` is scratch like `x`."""
    if law.address == 0:
        for r in range(len(out)):
            for i in range(count):
                out[r, i] = law.parameters[r]
        add_product(law.matrix, 0, x, out, count)
    else:
        rate(law, x, x, x, x, work, count)
        for r in range(len(out)):
            for i in range(count):
                out[r, i] = work[r, i]
    for r in range(len(out)):
        low, high = law.low[r], law.high[r]
        for i in range(count):
            out[r, i] = clamp(out[r, i], low, high)
