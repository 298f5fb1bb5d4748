"""Count how often a chair meets an obstacle, beside the risk that a monitor stated.

python scripts/count_obstacle_risk.py

One person wanders among obstacles that they ignore. The driver of the wheelchair steers round them.
"""

import math

import gymnasium as gym
import numpy as np

import hitl_gym as hg

ID, HORIZON, STEPS, COPIES = "hitl/SharedControl-v0", 10, 50, 500
EDGES = [0, 0.001, 0.01, 0.1, 0.3, 0.7, 0.95, 1.001]
POSTS = np.array([[2.6, 3.4], [3.0, 4.6], [3.9, 3.9], [4.7, 2.9], [4.8, 5.0]])


def rate(x, u):
    return u[0] * math.cos(x[2]), u[0] * math.sin(x[2]), u[1]


def among_posts(x):
    return np.linalg.norm(POSTS - x[:2], axis=1) - 0.3


def played(envs, seed, steps=STEPS):
    """Each entry of `info`, and whether the episode "ended", (steps + 1, copies, ...)."""
    idle = np.zeros(envs.action_space.shape)
    infos = [envs.reset(seed=seed)[1] | {"ended": np.zeros(envs.num_envs, bool)}]
    for _ in range(steps):
        *_, terminated, truncated, info = envs.step(idle)
        infos.append(info | {"ended": terminated | truncated})
    return {key: np.array([info[key] for info in infos]) for key in infos[0]}


def logs_of(task, trials=200):
    seen = played(gym.make_vec(ID, trials, safe_set=(-np.inf, np.inf), **task), 0)
    states, inputs = (
        rows.swapaxes(0, 1).reshape(trials * STEPS, -1)
        for rows in (seen["state"][:-1], seen["human_input"][1:])
    )
    plant, labels = task["plant"], np.arange(trials)
    t, bounds = np.tile(plant.dt * np.arange(STEPS), trials), STEPS * np.arange(trials + 1)
    return hg.Logs(plant, t, states, inputs, 0 * inputs, inputs[:, :0], bounds, labels, labels)


def count(name, envs, predictor, steps):
    seen = played(hg.ReachabilityMonitor(envs, HORIZON, predictor=predictor), 1000, steps)
    stated = seen["risk"][:-HORIZON]
    met, running = np.zeros(stated.shape, bool), ~seen["ended"][:-HORIZON]
    bins = np.where(running & (seen["cost"][:-HORIZON] == 0), np.digitize(stated, EDGES), 0)
    for k in range(1, HORIZON + 1):
        met |= running & (seen["cost"][k:][: len(met)] > 0)
        running = running & ~seen["ended"][k:][: len(met)]
    for k in np.unique(bins[bins > 0]):
        print(
            f"| {name} | {EDGES[k - 1]:g} to {min(EDGES[k], 1):g} "
            f"| {stated[bins == k].mean():.2%} | {met[bins == k].mean():.2%} "
            f"| {(bins == k).sum():,} |"
        )


def main():
    names = {"states": ["x", "y", "heading"], "inputs": ["speed", "turn"]}
    task = {
        "plant": hg.NonlinearPlant(rate, dt=0.1, human_limits=(-2, 2), **names),
        "human": hg.Lagged(hg.Noisy(hg.ConstantHuman([1.0, 0.0]), [0.6, 1.5]), 0.4),
        "start": hg.Box([0.8, 3, -0.3], [1.8, 5, 0.3]),
    }
    occupied = np.zeros((160, 160), bool)
    occupied[:68, 70] = occupied[92:, 70] = occupied[60:70, 100:110] = True
    sets = {"map": hg.OccupancyMap(occupied, 0.05, radius=0.2), "posts": hg.LevelSet(among_posts)}
    predictor = hg.fit_predictor(logs_of(task), horizon=HORIZON, outputs=["x", "y"])
    print("| obstacles | stated risk | its mean | counted | moments |\n" + "| --- " * 5 + "|")
    for name, safe_set in sets.items():
        envs = gym.make_vec(ID, COPIES, safe_set=safe_set, **task)
        count(name, envs, predictor, STEPS)
    chair = "hitl/Wheelchair-v0"
    predictor = hg.fit_predictor(hg.record(gym.make(chair), episodes=20), horizon=HORIZON)
    count("the wheelchair's flat", gym.make_vec(chair, 200), predictor, 300)


if __name__ == "__main__":
    main()
