"""Plants whose equations are a user's functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hitl_gym.geometry.box import Box, Limits
from hitl_gym.plants.base import Names, Plant, check_result
from hitl_gym.plants.exits.nonlinear import NonlinearPath
from hitl_gym.plants.integrator import at_points
from hitl_gym.plants.probing import is_affine, warn_if_swapped
from hitl_gym.plants.stiffness import ACCURATE, STABLE, default_substeps
from hitl_gym.support.checks import Array, as_count
from hitl_gym.support.limits import MAX_SUBSTEPS
from hitl_gym.support.portable import Portable


class CompiledPlant(Plant):
    """A plant that compiles its equations, and integrates them if they are continuous."""

    parameters: Array = np.zeros(0)

    def _compile(self, terms: tuple[Any, ...], substeps: int | None, summed: int = 0) -> None:
        """For `terms` and `summed` see `compile_rate`."""
        from hitl_gym.plants.jit.compile import compile_rate

        if substeps is not None:
            self.require("continuous", "substeps=", "leave it out, or give a rate")
            self.substeps = as_count(substeps, "substeps", 1, MAX_SUBSTEPS)
        tolerance = ACCURATE if substeps is None else STABLE
        stopped = len(self.state_limits.halfspaces()[1]) > 0
        sizes, discrete = (*self.sizes, len(self.parameters)), not self.continuous
        settings = (self.parameters, tolerance, stopped, discrete)
        periodic = tuple(self.periodic.tolist())
        self._address = compile_rate(terms, sizes, *settings, periodic=periodic, summed=summed)
        if substeps is None and self.continuous:
            self.substeps = default_substeps(self.rate, self.state_limits, self.dt)

    def _dynamics(self) -> tuple[Array, Any, Array]:
        return np.zeros((0, 0)), self._address, self.parameters.copy()

    def within_steps(self) -> NonlinearPath:
        return NonlinearPath.of(self.n_states, max(self.sizes[1:]))

    def rate(
        self,
        x: ArrayLike,
        human: ArrayLike | None = None,
        machine: ArrayLike | None = None,
        disturbance: ArrayLike | None = None,
    ) -> Array:
        """ẋ, (..., n). Arguments broadcast, and an absent input is zero."""
        self.require("continuous", "rate", "call step")
        return at_points(self.model, self._as_points(x, human, machine, disturbance), None)[0]


class NonlinearPlant(CompiledPlant):
    """ẋ = rate(x, u) with u held for `dt` seconds, or x⁺ = step(x, u).

    The function takes one state and one vector of inputs, and the disturbances third if the plant
    has any. u is the sum of the human's input and the machine's, or the one command under
    `sharing="residual"`. By default the machine can cancel any input of the human's: its limits are
    ± the larger of the human's two. It is `affine` if every branch of the function only adds and
    scales the inputs. For the other arguments see `Plant`.

    The function is compiled, with the values that its globals and closure have when the plant is
    made. The result is compared with Python's at 256 states, from 0 to 1e7 in size. If they differ,
    or if it does not compile, the plant warns and runs as Python. Integers do not wrap.

    A step is `substeps` classical Runge-Kutta steps. By default there are 4, or up to 256 if the
    plant has a fast mode near rest. Each step estimates its own error, and is integrated again in
    adaptive steps if that is too large. If you give `substeps`, that happens only where they would
    be unstable.

    - Where the plant is stiff, adaptive steps keep a mode of rate λ to |λh| ≤ 0.4. A mode that is
      faster than 500,000/`dt` is refused.
    - Under dry friction, such as `np.sign(v)`, the state sticks until a larger force frees it.
    - Any other jump is crossed in short steps, each with an error below about 1e-3.
    - A state that grows without bound stops at ±1e15.
    - After NaN, or a million adaptive steps, `step` gives NaN. An environment then leaves the state
      where it was, counts a violation and terminates the episode.
    """

    def __init__(
        self,
        rate: Callable[..., Any] | None = None,
        states: Names | int = None,
        inputs: Names | int = None,
        dt: float | None = None,
        human_limits: Limits = None,
        machine_limits: Limits = None,
        *,
        step: Callable[..., Any] | None = None,
        substeps: int | None = None,
        **common: Any,
    ) -> None:
        if (rate is None) == (step is None):
            raise ValueError("give either rate, a function (x, u) → ẋ, or step=, one (x, u) → x⁺")
        if states is None or inputs is None or dt is None:
            raise ValueError(
                "give states= and inputs=, each a list of names or a number, and dt=, in seconds"
            )
        super().__init__(
            states=states,
            inputs=inputs,
            dt=dt,
            human_limits=human_limits,
            machine_limits=machine_limits,
            **common,
        )
        if self.n_machine != self.n_human:
            raise ValueError(
                f"the machine's input is added to the human's, so machine_inputs must have "
                f"{self.n_human} names; for other channels use a ControlAffinePlant"
            )
        if machine_limits is None:
            reach = np.maximum(-self.human_limits.low, self.human_limits.high)
            vars(self)["machine_limits"] = Box(-reach, reach).over(self.machine_inputs, "limits")
        self.continuous = rate is not None
        name = "step" if rate is None else "rate"
        function: Any = step if rate is None else rate
        if inspect.isfunction(type(function).__call__):
            function = function.__call__  # a method compiles, and an object does not
        law = Portable(function, name)
        sizes = [size for size in (self.n_states, self.n_human, self.n_disturbances) if size]
        call = f"{name}(x, u, d)" if self.n_disturbances else f"{name}(x, u)"
        check_result(law.function, call, sizes)
        self._compile((law,), substeps, summed=len(sizes))
        self.affine = is_affine(self, law.function, len(sizes) - 1)
        warn_if_swapped(self)
