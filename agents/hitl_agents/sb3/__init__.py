"""Stable-Baselines3's algorithms as agents. Everything here needs the extra `agents`.

Observations and rewards are scaled by running statistics of the safe steps, and clipped at 10
deviations. The statistics are saved with the agent. The learning rate falls linearly to 5%. A
network has up to 16 layers of 8,192 units.

A single environment is rebuilt as a native vector of `copies`, with `hitl_gym`'s wrappers. One that
has any other wrapper is stepped as one copy, which is several times slower. A vector environment is
used at its own size.

Training goes in rounds. A round starts with a seeded reset and lasts at least one episode of every
copy, so `steps` is rounded up. A checkpoint is written between rounds, about every 10 seconds.
Ctrl-C and SIGTERM finish the round and save first, and a second one stops at once. A folder that
holds a run with another agent, seed, setting, filter or human is refused.

A Stable-Baselines3 model of your own is run with the `VecNormalize` and the wrappers of
`model.get_env()`. Its file holds neither, so call `model.set_env` after loading it. Without that, a
model is refused if its spaces, its last observations or its optimiser show that it was trained on
other scales.
"""

from hitl_gym.support.extras import require

require("stable_baselines3", "agents")
