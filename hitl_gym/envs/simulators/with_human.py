"""`WithHuman`: a person in any Gymnasium environment."""

import inspect
from dataclasses import replace
from typing import Any

from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.vector import VectorEnv

from hitl_gym.envs.base import NO_TIME_LIMIT, as_autoreset_mode
from hitl_gym.envs.simulators.drivers import Singles, Vector
from hitl_gym.envs.simulators.forms import SimulatorEnv, SimulatorVectorEnv
from hitl_gym.envs.simulators.scenario import simulator_scenario
from hitl_gym.envs.simulators.simulation import SimulatorSimulation
from hitl_gym.humans.base import Human


class WithHuman(SimulatorEnv):
    """`human` drives `env`, and the agent's action corrects the human's command.

    `env` is a single or vector environment with a flat `Box` observation and a `Box` or `Discrete`
    action, or a function that makes a single one. Its observation is the human's state.

    **Action.** In [-1, 1] for each input: 0 passes the command on, and ±1 reaches either limit.
    With `sharing="add"`, ±1 adds half of the input's range, and the sum is clipped. With discrete
    actions, 0 passes the person's choice on and k takes the environment's k-th action.

    **Observation.** The environment's, less the places or names in `hidden`, and then the person's
    command: the coming one, or under "add" the last one. A discrete one is shown one-hot.

    **Info.** The environment's own, with `state`, `human_input`, `machine_input`, `command` and
    `cost`, which is 1 after a step that ends outside `safe_set` or of which `violation(observation,
    reward, terminated, info)` is true. By default that asks for a `cost` above 0 in the
    environment's own info. `success` is such a function too, and gives `info["success"]` on a step
    that is no violation. Neither ends an episode.

    `states` and `inputs` are the names that logs give to the numbers of an observation and an
    action. `dt` is the seconds of a step: by default the environment's `dt`, or 1/`render_fps`.

    It is its own `unwrapped`, with `plant`, `human` and `safe_set`. `env` is the one inside.

    Rewards, the ends of episodes, reset options and drawing stay the environment's own. A vector
    environment may use any autoreset mode. `hidden` acts on the observation alone: `info["state"]`,
    logs and a monitor's risk all draw on the whole state, so do not give those to an agent.
    `intended_input` is the command inside all of the human's modifiers, with a row for each copy.

    What a human gives for a discrete action is rounded. `Noisy`, `Biased` and the modifiers that
    feel the machine therefore treat neighbouring numbers as alike. Where the actions have no order,
    use `Erratic`, `Sticky`, `Delayed`, `Lagged` or `Distracted`.

    `evaluate`, `audit` and the learners copy the environment by pickling it. MuJoCo and Box2D
    environments pickle as their constructor's arguments and plain attributes, so an edited model is
    lost. In that case, or if the environment holds a connection, give a function that makes it. A
    human whose choices depend on the environment object would read the wrong copy, and is refused.
    Put what they need in the observation, and list it in `hidden`.
    """

    __signature__ = inspect.signature(simulator_scenario)
    _draws_as_told = False
    _registered: EnvSpec | None = None

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Any:
        if isinstance(env, VectorEnv):
            return _VectorWithHuman(simulator_scenario(env, *arguments, **options))
        return super().__new__(cls)

    def __init__(self, env: Any, human: Human, **options: Any) -> None:
        super().__init__(simulator_scenario(env, human, **options))
        vars(self).update(metadata=dict(self.env.metadata), render_mode=self.env.render_mode)
        self._options = {k: v for k, v in options.items() if k not in ("violation", "success")}

    @property
    def spec(self) -> EnvSpec | None:
        """That of an id that was registered for this, or else the inner one's with this added."""
        if self._registered or (inner := self.env.spec) is None:
            return self._registered
        simulator = self.simulation.scenario.simulator
        given = {
            "human": self.human,
            "violation": simulator.violation,
            "success": simulator.success,
        }
        own = WrapperSpec("WithHuman", f"{__name__}:WithHuman", given | self._options)
        return replace(inner, additional_wrappers=(*inner.additional_wrappers, own))

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._registered = spec

    def _simulate(self, scenario: Any, size: int, time_limit: int | None) -> SimulatorSimulation:
        driver = Singles([scenario.simulator], scenario.plant.n_states)
        return SimulatorSimulation(scenario, driver, None)

    def __str__(self) -> str:
        return f"<WithHuman{self.env}>"


class _VectorWithHuman(SimulatorVectorEnv):
    _draws_as_told = False

    def __init__(self, scenario: Any) -> None:
        envs, limit = scenario.simulator.env, scenario.simulator.time_limit
        mode = as_autoreset_mode(envs.metadata.get("autoreset_mode", "NextStep"))
        super().__init__(scenario, envs.num_envs, limit, autoreset_mode=mode)
        metadata = envs.metadata | {"autoreset_mode": mode}
        vars(self).update(metadata=metadata, render_mode=envs.render_mode)

    def _simulate(self, scenario: Any, size: int, time_limit: int | None) -> SimulatorSimulation:
        driver = Vector(scenario.simulator, scenario.plant.n_states, self.autoreset_mode)
        return SimulatorSimulation(scenario, driver, NO_TIME_LIMIT)  # it has its own

    def __repr__(self) -> str:
        return f"<WithHuman, {self.env}>"
