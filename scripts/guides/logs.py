"""From logs to a filtered agent. docs/guides/logs.md explains each step."""

import gymnasium as gym
import numpy as np

import hitl_gym as hg

path = "example.csv"
hg.paper_logs(40, kind="ar").to_frame().to_csv(path, index=False)

limits = {"human_limits": ([-0.5, -1.7], [0.5, 1.7]), "machine_limits": ([-1, -2], [1, 2])}
plant = hg.identify_plant(path, ["x1", "x2"], ["u1", "u2"], dt=0.1, **limits)

logs = hg.read_logs(path, plant)
human = hg.fit_human(logs)
human.save("human.json")

safe_set = hg.Box([-1, -5], [1, 5])
env = gym.make("hitl/SharedControl-v0", plant=plant, human=human, safe_set=safe_set)


class Reckless:
    def predict(self, observations):  # one row for each copy of the environment
        return np.ones((len(observations), *env.action_space.shape))


safe_env = hg.SafetyFilter(env)
filtered = hg.record(safe_env, episodes=20, agent=Reckless())
assert not filtered.context["cost"].any()  # no step left the safe set

quick = {"seeds": 1, "episodes": 50, "probes": 0, "workers": 1}
results = hg.evaluate(env, Reckless(), filters=["none", "worst-case"], **quick)
print(results)
hg.write_report(results, "report.html")

# The picture.
from matplotlib.figure import Figure

panels = {
    "The logs": logs,
    "The simulated human": hg.record(env, episodes=20),
    "With a reckless agent": hg.record(env, episodes=20, agent=Reckless()),
    "With that agent, filtered": filtered,
}
figure = Figure((10, 2.8), layout="constrained")
for axes, (title, shown) in zip(figure.subplots(1, 4, sharey=True), panels.items(), strict=True):
    for _, trial in list(shown.to_frame().groupby("trial"))[:20]:
        axes.plot(trial.t, trial[plant.states[0]], "tab:blue", linewidth=0.6)
    for edge, beyond in ((-1, -4), (1, 4)):
        axes.axhspan(edge, beyond, color="tab:red", alpha=0.15, linewidth=0)
    axes.set(title=title, xlabel="time (s)", xlim=(0, 10), ylim=(-4, 4))
figure.axes[0].set_ylabel(plant.states[0])
figure.savefig("logs.png")
