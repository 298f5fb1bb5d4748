import gymnasium as gym
import numpy as np
import pytest

import hitl_gym as hg

CART = hg.LinearPlant(
    [[1, 0.1], [0, 1]], [0.005, 0.1], human_limits=(-1, 1), machine_limits=(-2, 2)
)


@pytest.mark.parametrize("delay", [1, 3])
def test_both_commands_act_after_the_delay_and_a_reset_drops_those_on_their_way(delay):
    env = gym.make(
        "hitl/SharedControl-v0",
        plant=CART.replace(delay=delay),
        human=hg.ScriptedHuman(lambda t, x, rng: [3 * np.sin(7 * t + 1)]),
        safe_set=hg.Box([-9, -9], [9, 9]),
    )
    for episode in range(2):
        env.reset(seed=episode)
        x, queue = np.zeros(2), [0.0] * delay
        for k in range(10):
            info = env.step([k / 16])[-1]
            asked = np.clip(3 * np.sin(0.7 * k + 1), -1, 1)
            queue.append(asked + k / 8)
            x = CART.A @ x + CART.B_human[:, 0] * queue.pop(0)
            assert info["human_input"] == pytest.approx(asked)
            assert info["state"] == pytest.approx(x)


def test_a_delay_and_a_range_survive_a_file(tmp_path):
    CART.replace(delay=2, state_range=(-1, 3)).to_toml(tmp_path / "plant.toml")
    plant = hg.LinearPlant.from_toml(tmp_path / "plant.toml")
    assert (plant.delay, plant.state_range) == (2, hg.Box([-1, -1], [3, 3]))
