"""Train a two-layer network to tell three spirals apart, and plot its loss.

python examples/train_network.py [loss.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import nbdispatch as nd
import nbdispatch.numpy as xp

CLASSES, POINTS, HIDDEN, STEPS = 3, 300, 32, 400
RATE, MOMENTUM = 0.3, 0.9


def spirals(random):
    labels = np.arange(POINTS) % CLASSES
    radius = random.uniform(0.1, 1, POINTS)
    angle = 4 * radius + 2 * np.pi * labels / CLASSES + random.normal(0, 0.15, POINTS)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), labels


def scores(parameters, points):
    hidden = np.tanh(points @ parameters["w1"] + parameters["b1"])
    return hidden @ parameters["w2"] + parameters["b2"]


def loss(parameters, points, labels):
    log_probabilities = xp.ext.log_softmax(scores(parameters, points))
    return -np.mean(log_probabilities[np.arange(len(labels)), labels])


def main(path="loss.png"):
    random = np.random.default_rng(0)
    points, labels = spirals(random)
    parameters = {
        "w1": random.normal(0, 1, (2, HIDDEN)),
        "b1": np.zeros(HIDDEN),
        "w2": random.normal(0, HIDDEN**-0.5, (HIDDEN, CLASSES)),
        "b2": np.zeros(CLASSES),
    }
    velocities, losses = dict.fromkeys(parameters, 0), []
    for _ in range(STEPS):
        value, gradients = nd.value_and_grad(loss)(parameters, points, labels)
        losses.append(value)
        for name, gradient in gradients.items():
            velocities[name] = MOMENTUM * velocities[name] - RATE * gradient
            parameters[name] += velocities[name]
    accuracy = np.mean(scores(parameters, points).argmax(axis=1) == labels)

    figure, axes = plt.subplots()
    axes.semilogy(losses)
    axes.set(xlabel="step", ylabel="cross-entropy loss", title=f"Training accuracy {accuracy:.0%}")
    figure.savefig(path)
    plt.close(figure)
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}, training accuracy {accuracy:.0%}; plot in {path}")
    return losses, accuracy


if __name__ == "__main__":
    main(*sys.argv[1:2])
