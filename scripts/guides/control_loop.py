"""A control loop. docs/guides/control-loop.md explains each step."""

import gymnasium as gym
import numpy as np

import hitl_gym as hg

cart = hg.LinearPlant.from_continuous([[0, 1], [0, -0.5]], [0, 1], dt=0.05, human_limits=(-3, 3))
track = hg.Box([-1, -np.inf], [1, np.inf])
hg.Shield(cart, track, sharing="residual").certificate.save("filter.npz")

person = hg.FeedbackHuman([[4.0, 2.0]], target=[0.9, 0], noise=2.0)
env = gym.make("hitl/SharedControl-v0", plant=cart, human=person, safe_set=track)
logs = hg.record(env, episodes=12)
hg.fit_predictor(logs, horizon=10).save("predictor.npz")

shield = hg.Shield(cart, track, sharing="residual", certificate=hg.load_filter("filter.npz"))
monitor = hg.Monitor(hg.load_predictor("predictor.npz"), track, sharing="residual")

rng, history = np.random.default_rng(0), []
x, wanted, command = np.zeros(2), None, None
shield.reset()
monitor.reset()
for _ in range(200):
    risk, trust = monitor(x, wanted, command)  # with the inputs of the step before
    wanted = np.clip(4 * (1.0 - x[:1]) - 2 * x[1:] + rng.normal(0, 2), -3, 3)  # read the stick
    command, status = shield(x, wanted)
    history.append([x[0], wanted[0], command[0], risk])
    x = cart.step(x, command)  # drive the motor, and read the sensors
    assert track.contains(x)

# The picture.
from matplotlib.figure import Figure

t, (positions, asked, executed, risks) = cart.dt * np.arange(len(history)), np.transpose(history)
figure = Figure((9, 4.6), layout="constrained")
top, middle, bottom = figure.subplots(3, sharex=True)
top.plot(t, positions, "black")
top.axhspan(1, 1.2, color="tab:red", alpha=0.15, linewidth=0)
top.set(ylabel="position (m)", ylim=(0, 1.2), xlim=(0, t[-1]))
middle.step(t, asked, "tab:orange", where="post", label="asked for")
middle.step(t, executed, "tab:blue", where="post", label="executed")
middle.set(ylabel="command (m/s²)")
middle.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
bottom.plot(t, risks, "tab:purple")
bottom.set(ylabel="risk within 0.5 s", xlabel="time (s)")
figure.savefig("control-loop.png")
