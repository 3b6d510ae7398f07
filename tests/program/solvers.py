"""Functions as people write them, each of two float arrays of one length, to be traced and exported."""

import math

import numpy as np


class Oscillator:
    def __init__(self, stiffness):
        self.stiffness, self.damping = stiffness, 0.1

    def slope(self, y, t):
        return -self.stiffness * y - self.damping * np.roll(y, 1) + math.sin(t)

    def step(self, y, t, dt):
        k1 = self.slope(y, t)
        k2 = self.slope(y + dt / 2 * k1, t + dt / 2)
        k3 = self.slope(y + dt / 2 * k2, t + dt / 2)
        k4 = self.slope(y + dt * k3, t + dt)
        return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def runge_kutta(y, stiffness, dt=0.01):
    system, t = Oscillator(stiffness), 0.0
    for _ in range(40):
        y = system.step(y, t, dt)
        t += dt
    return y, t


def leapfrog(u, before):
    for _ in range(30):
        u, before = 2 * u - before + 0.1 * (np.roll(u, 1) - u), u
    return u, before


def swaps_buffers(u, v):
    for _ in range(21):
        v[1:-1] = 0.5 * (u[2:] + u[:-2])
        u, v = v, u
    return u


def takes_snapshots(u, v):
    frames, kept = [], []
    for step in range(60):
        u = u * 0.9 + v
        if step % 10 == 0:
            frames.append(u.copy())
        if step % 5 == 3:
            kept.append(u)
    return np.stack(frames), kept, u


def fills_a_history(u, v):
    history = np.zeros((25, 4))
    history[0] = u[:4]
    for i in range(24):
        history[i + 1] = history[i] * np.cos(0.3 * i) + v[:4] * (i * 0.1)
    return history


def nests(u, v):
    norms = []
    for _ in range(6):
        p = np.zeros_like(u)
        for _ in range(8):
            p = 0.5 * (np.roll(p, 1) + u)
            norms.append(p.sum())
        u = u - 0.1 * p * v
    return u, np.array(norms)


def goes_back(u, v):
    layers = [u]
    for _ in range(20):
        layers.append(np.tanh(layers[-1] * v))
    gradient = np.ones_like(u)
    for layer in reversed(layers[1:]):
        gradient = gradient * (1 - layer**2) * v
    return gradient


def remembers(u, v):
    recent = [u, v, u + v]
    for _ in range(20):
        recent = [recent[1], recent[2], recent[2] * 0.5 + recent[0] * 0.25]
    return recent[0], recent[2]


def limits_its_step(u, v, cfl=0.1):
    for _ in range(15):
        u = u + min(cfl / np.abs(u).sum(), 0.02) * u + max(abs(v[0]), 0.5) / float(v.std())
    return u


def swaps_elements(u, v):
    for i in range(4):
        held = u[i]
        u[i] = u[7 - i]
        u[7 - i] = held
        v[1:] = v[:-1]
        v[0] += u[i] % 0.3
    return u * 1


def uses_the_first_turn(u, v):
    first = None
    for _ in range(20):
        u = np.sin(u) + v
        first = u if first is None else first
        v = v - 0.1 * first
    return u, v


def hides_builtins(range, min):
    for _ in (1, 2, 3, 4, 5):
        step = range = range * max(min.sum(), 0.5) * 0.1
    return step


def wanders(u, v):
    seen = [u]
    for i in range(1, 12):
        seen.append(seen[i // 2] + v * i**2)
    return seen


LOOPS = [runge_kutta, leapfrog, swaps_buffers, takes_snapshots, fills_a_history, nests, goes_back, remembers]
LOOPS += [limits_its_step, swaps_elements, uses_the_first_turn, hides_builtins]
