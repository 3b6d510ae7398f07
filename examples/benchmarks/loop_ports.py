"""The loop workloads ported to Numba, with each whole loop under `@njit` and as little changed as it allows.

A port has its workload's name, takes the variables of the set-up, and gives what `loops.RESULTS` names.
"""

import math

import numpy as np
from numba import njit


@njit
def escape_time(z, c, limit):
    for n in range(limit):
        if abs(z) > 2:
            return n
        z = z * z + c
    return limit


@njit
def julia():
    picture = np.zeros((400, 500), np.int64)
    for row, y in enumerate(np.linspace(-1, 1, 400)):
        for column, x in enumerate(np.linspace(-1.6, 1.6, 500)):
            picture[row, column] = escape_time(complex(x, y), -0.8 + 0.156j, 200)
    return picture


def escape_times(**_):
    return (julia(),)


@njit
def pull(position, places, masses):
    total = np.zeros(3)
    for k in range(len(masses)):
        offset = places[k] - position
        total += masses[k] * offset / np.linalg.norm(offset) ** 3
    return total


@njit
def leapfrog(position, velocity, dt, up, places, masses):
    track, spin = np.empty((25_000, 3)), np.empty(25_000)
    for n in range(len(track)):
        velocity = velocity + 0.5 * dt * pull(position, places, masses)
        position = position + dt * velocity
        velocity = velocity + 0.5 * dt * pull(position, places, masses)
        track[n] = position
        spin[n] = np.dot(np.cross(position, velocity), up)
    return track, spin


def orbit_steps(suns, **_):
    places, masses = (np.array([sun[key] for sun in suns]) for key in ("at", "mass"))
    position, velocity, up = np.array([[2.0, 0.0, 0.0], [0.0, 0.85, 0.1], [0.0, 0.0, 1.0]])
    return leapfrog(position, velocity, 0.002, up, places, masses)


@njit
def relax(plate, weight, tolerance, most_sweeps):
    rows, columns = plate.shape
    change, sweeps = np.inf, 0
    while change > tolerance and sweeps < most_sweeps:
        old = plate.copy()
        for r in range(1, rows - 1):
            for c in range(1, columns - 1):
                around = plate[r - 1, c] + plate[r + 1, c] + plate[r, c - 1] + plate[r, c + 1]
                plate[r, c] += weight * (around / 4 - plate[r, c])
        change = np.sqrt(np.sum((plate - old) ** 2))
        sweeps += 1
    return sweeps


def over_relaxation(plate, **_):
    return plate, relax(plate, 1.8, 1e-9, 120)


@njit
def forces(position, box):
    force, energy = np.zeros_like(position), 0.0
    for i in range(len(force)):
        for j in range(i):
            dx = position[i, 0] - position[j, 0]
            dy = position[i, 1] - position[j, 1]
            dx -= box * round(dx / box)
            dy -= box * round(dy / box)
            r = math.sqrt(dx**2 + dy**2)
            if r < 2.5:
                push = 24 * (2 / r**14 - 1 / r**8)
                force[i, 0] += push * dx
                force[i, 1] += push * dy
                force[j, 0] -= push * dx
                force[j, 1] -= push * dy
                energy += 4 * (r**-12 - r**-6)
    return force, energy


@njit
def move(position, velocity, box):
    energies = np.empty(70)
    for n in range(len(energies)):
        force, energies[n] = forces(position, box)
        velocity += 0.004 * force
        position += 0.004 * velocity
    return energies


def pair_forces(gas, **_):
    return gas.position, move(gas.position, gas.velocity, gas.box)


@njit
def simulate(rng):
    np.random.seed(22)  # Numba has a global stream of its own
    wait = np.zeros(300_000)
    for i in range(1, len(wait)):
        wait[i] = max(0.0, wait[i - 1] + rng.exponential(0.9) - rng.exponential(1.0))
    price = np.ones(300_000)
    for t in range(len(price) - 1):
        price[t + 1] = price[t] + 0.01 * (1 - price[t]) + 0.02 * np.sqrt(abs(price[t])) * np.random.randn()
    return wait, price


def queue_simulation(rng, **_):
    return simulate(rng)


@njit
def advance(height, u, v, dx, dt, g, depth):
    old = height.copy()
    u[:, 1:-1] = u[:, 1:-1] * 0.9999 - g * dt / (2 * dx) * (old[:, 2:] - old[:, :-2])
    v[1:-1, :] = v[1:-1, :] * 0.9999 - g * dt / (2 * dx) * (old[2:, :] - old[:-2, :])
    height[1:-1, 1:-1] = old[1:-1, 1:-1] - dt * (depth + old[1:-1, 1:-1]) * (
        (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx) + (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dx)
    )
    height[:, 0], height[:, -1] = height[:, 1], height[:, -2]
    height[0, :], height[-1, :] = height[1, :], height[-2, :]
    return np.sum(np.abs(height - old)) / np.sum(np.abs(old))


@njit
def slosh(height, u, v, dx, dt, g, depth):
    return [advance(height, u, v, dx, dt, g, depth) for _ in range(12_000)]


def shallow_water(height, u, v, dx, dt, g, depth, **_):
    return height, slosh(height, u, v, dx, dt, g, depth)


@njit
def pluck(points, steps, speed, dx, dt, kick):
    now, before, bend = np.zeros(points), np.zeros(points), np.zeros(points)
    snapshots = []
    for step in range(steps):
        for i in range(1, points - 1):
            bend[i] = (now[i + 1] - 2 * now[i] + now[i - 1]) / dx**2
        after = 2 * now - before + speed**2 * dt**2 * bend
        after[points // 3] += kick[step] * dt**2 / dx
        before, now = now, after
        if step % 300 == 0:
            snapshots.append(now.copy())
            print("step", step, "peak", np.abs(now).max())
    return now, snapshots


def string_wave(points, steps, speed, dx, dt, kick, **_):
    return pluck(points, steps, speed, dx, dt, kick)


@njit
def chain_length(n):
    length = 1
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        length += 1
    return length


@njit
def count(weights, values, scores):
    best = np.zeros((len(weights) + 1, 2001), np.int64)
    for k in range(1, len(best)):
        weight, value = weights[k - 1], values[k - 1]
        for room in range(2001):
            best[k, room] = best[k - 1, room]
            if weight <= room:
                best[k, room] = max(best[k, room], best[k - 1, room - weight] + value)
    longest = max([chain_length(n) for n in range(1, 60_000)])
    return best, longest, np.array([1 if score > 0.5 else 0 for score in scores])


def whole_numbers(weights, values, scores, **_):
    return count(np.array(weights), np.array(values), scores)
