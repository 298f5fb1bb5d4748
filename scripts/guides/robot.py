"""Your own robot among obstacles. docs/guides/robot.md explains each step."""

from pathlib import Path

import gymnasium as gym
import numpy as np

import hitl_gym as hg

pixels = np.full((80, 120), 254)
pixels[:31, 60] = pixels[49:, 60] = 0  # a wall with a door 0.9 m wide
np.savetxt("example.pgm", pixels, "%d", header="P2 120 80 255", comments="")
Path("example.yaml").write_text("{image: example.pgm, resolution: 0.05, origin: [0, 0, 0]}")

room = hg.OccupancyMap.from_ros("example.yaml", states=["x", "y"], radius=0.35)


def rate(x, u):
    return x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), x[4], 3 * (u[0] - x[3]), 4 * (u[1] - x[4])


states, inputs = ["x", "y", "heading", "v", "w"], ["speed", "turn"]
limits = [-0.3, -1.0], [0.8, 1.0]  # the lowest and the highest commands
chair = hg.NonlinearPlant(rate, states, inputs, dt=0.1, human_limits=limits, pose=states[:3])

driver = hg.Noisy(hg.Driver(room, destinations=[(5.0, 3.0)]), std=[0.8, 1.8])
arrived = hg.LevelSet(lambda x: 0.3 - np.hypot(x[0] - 5.0, x[1] - 3.0))
parts = {"plant": chair, "human": driver, "safe_set": room, "sharing": "residual"}
task = {"start": [1, 1, 0, 0, 0], "success": arrived, "terminate_on_violation": True}
env = gym.make("hitl/SharedControl-v0", **parts, **task, max_episode_steps=300)

quick = {"seeds": 1, "episodes": 50, "probes": 0, "workers": 1}
results = hg.evaluate(env, "human-alone", filters=["none", "worst-case"], **quick)
print(results)
hg.write_report(results, "report.html")

# The picture.
from matplotlib.figure import Figure

panels = {"The driver alone": env, "With the safety filter": hg.SafetyFilter(env)}
(x, y), (deep, wide) = room.origin[:2], room.resolution * np.array(room.occupied.shape)
figure = Figure((9, 3.3), layout="constrained")
for axes, (title, shown) in zip(figure.subplots(1, 2), panels.items(), strict=True):
    axes.imshow(room.occupied, "binary", origin="lower", extent=(x, x + wide, y, y + deep))
    for _, trial in hg.record(shown, episodes=30).to_frame().groupby("trial"):
        axes.plot(trial.x, trial.y, "tab:blue", linewidth=0.6)
        axes.scatter("x", "y", c="tab:red", marker="x", data=trial[trial.cost > 0], zorder=3)
    axes.set(title=title, xlabel="x (m)", ylabel="y (m)")
figure.savefig("robot.png")
