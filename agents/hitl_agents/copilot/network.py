"""The recurrent network that estimates the intended command.

    e = relu(W₁·features)      h = LSTM((W₂·e)·(W₃·features), h)
    (guess, doubt) = perceptron(e, h)      estimate = asked + sigmoid(doubt)·(guess − asked)

The memory is fed products because the evidence for a plan is one: of the command that was asked,
and of the command that the plan calls for.

`step` runs it in numpy, which is many times quicker for one row. `imitation.py` trains the same
arrays in torch.
"""

import numpy as np

from hitl_gym.support.checks import Array

Weights = dict[str, Array]
LAYERS = ("encoder", "plans", "commands", "memory", "first", "second", "last")


def shapes_of(features: int, width: int, commands: int) -> dict[str, tuple[int, int]]:
    """The outputs and inputs of each layer. The LSTM's gates are in torch's order, h last."""
    outputs = (2 * width, width, width, 4 * width, 2 * width, width, 2 * commands)
    inputs = (features, 2 * width, features, 2 * width, 3 * width, 2 * width, width)
    return dict(zip(LAYERS, zip(outputs, inputs, strict=True), strict=True))


def initial_weights(shapes: dict[str, tuple[int, int]], rng: np.random.Generator) -> Weights:
    weights = {}
    for name, (outputs, inputs) in shapes.items():
        gain = {"commands": 0.5, "memory": 0.7, "last": 0.1}.get(name, 1.2)
        weights[f"{name}/weight"] = rng.normal(0.0, gain / np.sqrt(inputs), (outputs, inputs))
        weights[f"{name}/bias"] = np.zeros(outputs)
    weights["commands/bias"] += 1.0
    forgetting = weights["memory/bias"].reshape(4, -1)[1]
    forgetting[:] = np.linspace(0.0, 4.0, len(forgetting))  # cells that last 2 to 50 steps
    return {name: array.astype(np.float32) for name, array in weights.items()}


def step(weights: Weights, features: Array, asked: Array, memory: Array) -> Array:
    """The estimates (k, m). `memory` (k, 2·width), the LSTM's output and cells, is moved on."""

    def layer(name: str, *inputs: Array) -> Array:
        rows = inputs[0] if len(inputs) == 1 else np.concatenate(inputs, axis=1)
        return rows @ weights[f"{name}/weight"].T + weights[f"{name}/bias"]

    width, m = memory.shape[1] // 2, asked.shape[1]
    output, cells = memory[:, :width], memory[:, width:]
    encoded = np.maximum(layer("encoder", features), 0)
    sums = layer("memory", layer("plans", encoded) * layer("commands", features), output)
    gates, new = _sigmoid(sums), np.tanh(sums[:, 2 * width : 3 * width])
    cells[:] = gates[:, width : 2 * width] * cells + gates[:, :width] * new
    np.multiply(gates[:, 3 * width :], np.tanh(cells), out=output)
    hidden = np.maximum(layer("second", np.maximum(layer("first", encoded, output), 0)), 0)
    last = layer("last", hidden)
    return asked + _sigmoid(last[:, m:]) * (last[:, :m] - asked)


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * x)
