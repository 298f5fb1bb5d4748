"""Your own Gymnasium environment. docs/guides/simulator.md explains each step."""

import gymnasium as gym
import numpy as np

import hitl_gym as hg

cart = gym.make("CartPole-v1", max_episode_steps=100)


def balance(observation):
    return int(observation[2] + 0.5 * observation[3] > 0)


pilot = hg.Sticky(hg.PolicyHuman(balance), 0.7)


def fell(observation, reward, terminated, info):
    return terminated


env = hg.WithHuman(cart, pilot, violation=fell, states=["x", "speed", "angle", "turn"])
observation, info = env.reset(seed=0)
observation, reward, terminated, truncated, info = env.step(0)
print(info["human_input"], info["command"], info["cost"])


class Helper:
    def predict(self, observations):  # one row for each copy of the environment
        lean = observations[:, 2] + 0.5 * observations[:, 3]
        return np.where(np.abs(lean) < 0.2, 0, 1 + (lean > 0))


quick = {"seeds": 1, "episodes": 20, "workers": 1}
results = hg.evaluate(env, Helper(), humans=["nominal", "erratic"], **quick)
print(results)

logs = hg.record(env, episodes=20)
fitted = hg.WithHuman(cart, hg.fit_human(logs), violation=fell)

# The picture.
from matplotlib.figure import Figure

panels = {"The pilot alone": logs, "With the helper": hg.record(env, episodes=20, agent=Helper())}
figure = Figure((9, 2.8), layout="constrained")
for axes, (title, shown) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
    for _, trial in shown.to_frame().groupby("trial"):
        axes.plot(trial.t, trial.angle, "tab:blue", linewidth=0.6)
        axes.scatter("t", "angle", c="tab:red", marker="x", data=trial[trial.cost > 0], zorder=3)
    axes.set(title=title, xlabel="time (s)")
figure.axes[0].set_ylabel("the pole's angle (rad)")
figure.savefig("simulator.png")
