"""The fast workloads ported to numexpr, Numba and JAX, as a practised user of each would write them.

A port takes the variables of the workload's set-up, and gives the result that `RESULTS` names.
"""

import numpy as np

RESULTS = {
    "activations": "p",
    "escape_time": "count",
    "gravity": "x",
    "great_circle": "km",
    "heat_plate": "u",
    "image_grade": "graded",
    "likelihood_scan": "np.array(curve)",
    "nearest_centre": "centres",
    "option_prices": "put",
    "reaction_diffusion": "dish.u",
}
CORE = np.s_[1:-1, 1:-1]


def neighbours(z):
    return z[:-2, 1:-1], z[2:, 1:-1], z[1:-1, :-2], z[1:-1, 2:]


def new_centres(points, label):
    return np.array([points[label == k].mean(axis=0) for k in range(16)])


def numexpr_ports():
    from numexpr import evaluate
    from scipy.special import ndtr

    def ev(text, **names):
        return evaluate(text, local_dict=names)

    def activations(h, **_):
        constants = dict(zip("abc", np.float32([0.5, 0.7978845608, 0.044715]), strict=True))
        for _ in range(2):
            centred = ev("h - m", h=h, m=h.mean(axis=-1, keepdims=True))
            spread = np.sqrt(ev("x * x", x=centred).mean(axis=-1, keepdims=True) + 1e-5)
            n = ev("x / s", x=centred, s=spread)
            act = ev("a * n * (1 + tanh(b * (n + c * n * n * n)))", n=n, **constants)
            e = ev("exp(x - m)", x=act, m=act.max(axis=-1, keepdims=True))
            p = ev("e / s", e=e, s=e.sum(axis=-1, keepdims=True))
        return p

    def escape_time(c, **_):
        z, count = np.zeros_like(c), np.zeros(c.shape, np.int32)
        for _ in range(30):
            inside = ev("z.real**2 + z.imag**2 < 4", z=z)
            z = ev("where(inside, z * z + c, z)", inside=inside, z=z, c=c)
            count += inside
        return count

    def gravity(x, y, z, mass, **_):
        for _ in range(4):
            dx, dy, dz = (ev("a - b", a=v[None, :], b=v[:, None]) for v in (x, y, z))
            w = ev("m * (dx**2 + dy**2 + dz**2 + 0.01) ** -1.5", m=mass**2, dx=dx, dy=dy, dz=dz)
            x, y, z = (v + 1e-5 * ev("d * w", d=d, w=w).sum(axis=1) for v, d in ((x, dx), (y, dy), (z, dz)))
        return x

    def great_circle(trips, **_):
        h = "sin((lat1 - lat0) / 2) ** 2 + cos(lat0) * cos(lat1) * sin((lon1 - lon0) / 2) ** 2"
        km = ev(f"2 * 6371.0 * arcsin(sqrt({h}))", **trips)
        (km > 50).mean()
        return km

    def heat_plate(u, **_):
        for _ in range(30):
            n, s, w, e = neighbours(u)
            u[CORE] = ev("c + 0.2 * (s + n + e + w - 4 * c)", c=u[CORE], n=n, s=s, w=w, e=e)
        return u

    def image_grade(picture, **_):
        grey = ev(
            "0.299 * r + 0.587 * g + 0.114 * b", r=picture[..., 0], g=picture[..., 1], b=picture[..., 2]
        )
        v = ev("255 * (p / 255) ** 0.8 * 1.1 - 10", p=picture)
        np.count_nonzero(ev("(g > 64) & (g < 192)", g=grey))
        return np.clip(v, 0, 255, out=v).astype(np.uint8)

    def likelihood_scan(sample, **_):
        text, scale = "log(0.9 * exp(-0.5 * ((x - mu) / 2.0) ** 2) / scale + 0.001)", 2 * np.sqrt(2 * np.pi)
        return np.array([ev(text, x=sample, mu=mu, scale=scale).sum() for mu in np.linspace(0, 2, 20)])

    def nearest_centre(points, centres, **_):
        for _ in range(3):
            label = ev("(p - c) ** 2", p=points[:, None, :], c=centres[None]).sum(axis=2).argmin(axis=1)
            centres = new_centres(points, label)
        return centres

    def option_prices(spot, strike, years, rate, vol, **_):
        given = {"s": spot, "k": strike, "t": years, "r": rate, "v": vol}
        d1 = ev("(log(s / k) + (r + 0.5 * v**2) * t) / (v * sqrt(t))", **given)
        d2 = ev("d1 - v * sqrt(t)", d1=d1, **given)
        call = ev("s * n1 - k * exp(-r * t) * n2", n1=ndtr(d1), n2=ndtr(d2), **given)
        return ev("call - s + k * exp(-r * t)", call=call, **given)

    def reaction_diffusion(dish, **_):
        def laplacian(z):
            return ev("n + s + w + e - 4 * c", c=z[CORE], **dict(zip("nswe", neighbours(z), strict=True)))

        u, v = dish.u[CORE], dish.v[CORE]
        for _ in range(120):
            du, dv, uvv = laplacian(dish.u), laplacian(dish.v), ev("u * v * v", u=u, v=v)
            u[:] = ev("u + (0.16 * du - uvv + 0.06 * (1 - u))", u=u, du=du, uvv=uvv)
            v[:] = ev("v + (0.08 * dv + uvv - (0.06 + 0.062) * v)", v=v, dv=dv, uvv=uvv)
        return dish.u

    return locals()


def numba_ports():
    """`parallel=True` on the workloads' own array expressions, with a loop where Numba lacks an `axis`."""
    import math

    from numba import njit, prange, vectorize

    jit = njit(parallel=True)

    @jit
    def normalise(h):
        p, f = np.empty_like(h), np.float32
        for i in prange(len(h)):
            centred = h[i] - h[i].mean()
            n = centred / np.sqrt((centred * centred).mean() + f(1e-5))
            act = f(0.5) * n * (f(1) + np.tanh(f(0.7978845608) * (n + f(0.044715) * n * n * n)))
            e = np.exp(act - act.max())
            p[i] = e / e.sum()
        return p

    def activations(h, **_):
        return [normalise(h) for _ in range(2)][-1]

    @jit
    def escape(c):
        z, count = np.zeros_like(c), np.zeros(c.shape, np.int32)
        for _ in range(30):
            inside = z.real**2 + z.imag**2 < 4
            z = np.where(inside, z * z + c, z)
            count += inside
        return count

    def escape_time(c, **_):
        return escape(c)

    @jit
    def pull(x, y, z, mass):
        a = np.empty((3, len(x)))
        for i in prange(len(x)):
            dx, dy, dz = x - x[i], y - y[i], z - z[i]
            w = mass**2 * (dx**2 + dy**2 + dz**2 + 0.01) ** -1.5
            a[0, i], a[1, i], a[2, i] = (dx * w).sum(), (dy * w).sum(), (dz * w).sum()
        return x + 1e-5 * a[0], y + 1e-5 * a[1], z + 1e-5 * a[2]

    def gravity(x, y, z, mass, **_):
        for _ in range(4):
            x, y, z = pull(x, y, z, mass)
        return x

    @jit
    def distance(lat0, lon0, lat1, lon1):
        h = np.sin((lat1 - lat0) / 2) ** 2 + np.cos(lat0) * np.cos(lat1) * np.sin((lon1 - lon0) / 2) ** 2
        km = 2 * 6371.0 * np.arcsin(np.sqrt(h))
        return km, (km > 50).mean()

    def great_circle(trips, **_):
        return distance(**trips)[0]

    @jit
    def heat(u):
        for _ in range(30):
            change = 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
            core = u[1:-1, 1:-1]
            core += change
        return u

    def heat_plate(u, **_):
        return heat(u)

    @jit
    def grade(p):
        grey = 0.299 * p[:, :, 0] + 0.587 * p[:, :, 1] + 0.114 * p[:, :, 2]
        graded = np.minimum(np.maximum(255 * (p / 255) ** 0.8 * 1.1 - 10, 0), 255).astype(np.uint8)
        return graded, ((grey > 64) & (grey < 192)).sum()

    def image_grade(picture, **_):
        return grade(picture)[0]

    @jit
    def loglik(x, mu):
        return np.log(0.9 * np.exp(-0.5 * ((x - mu) / 2.0) ** 2) / (2.0 * np.sqrt(2 * np.pi)) + 0.001).sum()

    def likelihood_scan(sample, **_):
        return np.array([loglik(sample, mu) for mu in np.linspace(0, 2, 20)])

    @jit
    def nearest(points, centres):
        gaps = np.zeros((len(points), len(centres)))
        for i in prange(len(points)):
            for k in range(len(centres)):
                for j in range(points.shape[1]):
                    gaps[i, k] += (points[i, j] - centres[k, j]) ** 2
        return gaps

    def nearest_centre(points, centres, **_):
        for _ in range(3):
            centres = new_centres(points, nearest(points, centres).argmin(axis=1))
        return centres

    @vectorize
    def ndtr(x):
        return 0.5 * math.erfc(-x / math.sqrt(2))

    @jit
    def prices(spot, strike, years, rate, vol):
        d1 = (np.log(spot / strike) + (rate + 0.5 * vol**2) * years) / (vol * np.sqrt(years))
        d2 = d1 - vol * np.sqrt(years)
        call = spot * ndtr(d1) - strike * np.exp(-rate * years) * ndtr(d2)
        return call, call - spot + strike * np.exp(-rate * years)

    def option_prices(spot, strike, years, rate, vol, **_):
        return prices(spot, strike, years, rate, vol)[1]

    @jit
    def laplacian(z):
        return z[:-2, 1:-1] + z[2:, 1:-1] + z[1:-1, :-2] + z[1:-1, 2:] - 4 * z[1:-1, 1:-1]

    @jit
    def react(u, v, du, dv):
        uvv = u * v * v
        u += 0.16 * du - uvv + 0.06 * (1 - u)
        v += 0.08 * dv + uvv - (0.06 + 0.062) * v

    def reaction_diffusion(dish, **_):
        for _ in range(120):
            react(dish.u[CORE], dish.v[CORE], laplacian(dish.u), laplacian(dish.v))
        return dish.u

    return locals()


def jax_ports():
    """One `jax.jit` for each turn of a workload's loop. NumPy arrays go in and come out."""
    import jax
    import jax.numpy as jnp
    from jax.scipy.special import ndtr

    jax.config.update("jax_enable_x64", True)

    def repeat(turns, step, *state):
        for _ in range(turns):
            state = step(*state)
        return np.asarray(jax.block_until_ready(state)[0])

    @jax.jit
    def normalise(h):
        centred = h - h.mean(axis=-1, keepdims=True)
        n = centred / jnp.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)
        act = 0.5 * n * (1 + jnp.tanh(0.7978845608 * (n + 0.044715 * n * n * n)))
        e = jnp.exp(act - act.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    def activations(h, **_):
        h = jnp.asarray(h)
        return [np.asarray(normalise(h)) for _ in range(2)][-1]

    @jax.jit
    def escape(count, z, c):
        inside = z.real**2 + z.imag**2 < 4
        return count + inside, jnp.where(inside, z * z + c, z), c

    def escape_time(c, **_):
        return repeat(30, escape, np.zeros(c.shape, np.int32), np.zeros_like(c), c)

    @jax.jit
    def pull(x, y, z, mass):
        dx, dy, dz = (v[None, :] - v[:, None] for v in (x, y, z))
        w = mass**2 * (dx**2 + dy**2 + dz**2 + 0.01) ** -1.5
        return *(v + 1e-5 * (d * w).sum(axis=1) for v, d in ((x, dx), (y, dy), (z, dz))), mass

    def gravity(x, y, z, mass, **_):
        return repeat(4, pull, x, y, z, mass)

    @jax.jit
    def distance(lat0, lon0, lat1, lon1):
        h = jnp.sin((lat1 - lat0) / 2) ** 2 + jnp.cos(lat0) * jnp.cos(lat1) * jnp.sin((lon1 - lon0) / 2) ** 2
        km = 2 * 6371.0 * jnp.arcsin(jnp.sqrt(h))
        return km, (km > 50).mean()

    def great_circle(trips, **_):
        return repeat(1, distance, *trips.values())

    @jax.jit
    def heat(u):
        n, s, w, e = neighbours(u)
        return (u.at[CORE].add(0.2 * (s + n + e + w - 4 * u[CORE])),)

    def heat_plate(u, **_):
        return repeat(30, heat, u)

    @jax.jit
    def grade(picture):
        p = picture.astype(jnp.float64)
        grey = 0.299 * p[..., 0] + 0.587 * p[..., 1] + 0.114 * p[..., 2]
        graded = jnp.clip(255 * (p / 255) ** 0.8 * 1.1 - 10, 0, 255).astype(jnp.uint8)
        return graded, jnp.count_nonzero((grey > 64) & (grey < 192))

    def image_grade(picture, **_):
        return repeat(1, grade, picture)

    @jax.jit
    def loglik(x, mu):
        return jnp.log(
            0.9 * jnp.exp(-0.5 * ((x - mu) / 2.0) ** 2) / (2.0 * jnp.sqrt(2 * jnp.pi)) + 0.001
        ).sum()

    def likelihood_scan(sample, **_):
        sample = jnp.asarray(sample)
        return np.array([loglik(sample, mu) for mu in np.linspace(0, 2, 20)])

    @jax.jit
    def move(centres, points):
        label = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        return jax.ops.segment_sum(points, label, 16) / jnp.bincount(label, length=16)[:, None], points

    def nearest_centre(points, centres, **_):
        return repeat(3, move, centres, points)

    @jax.jit
    def prices(spot, strike, years, rate, vol):
        d1 = (jnp.log(spot / strike) + (rate + 0.5 * vol**2) * years) / (vol * jnp.sqrt(years))
        d2 = d1 - vol * jnp.sqrt(years)
        call = spot * ndtr(d1) - strike * jnp.exp(-rate * years) * ndtr(d2)
        return call - spot + strike * jnp.exp(-rate * years), call

    def option_prices(spot, strike, years, rate, vol, **_):
        return repeat(1, prices, spot, strike, years, rate, vol)

    @jax.jit
    def react(whole_u, whole_v):
        u, v = whole_u[CORE], whole_v[CORE]
        du, dv, uvv = sum(neighbours(whole_u)) - 4 * u, sum(neighbours(whole_v)) - 4 * v, u * v * v
        return (
            whole_u.at[CORE].add(0.16 * du - uvv + 0.06 * (1 - u)),
            whole_v.at[CORE].add(0.08 * dv + uvv - (0.06 + 0.062) * v),
        )

    def reaction_diffusion(dish, **_):
        return repeat(120, react, dish.u, dish.v)

    return locals()


PORTS = {"numexpr": numexpr_ports, "Numba": numba_ports, "jax.jit": jax_ports}
