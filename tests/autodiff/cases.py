"""Calls of every op that has a gradient, as source text over the arrays of `INPUTS`."""

import numpy as np
import scipy.special

_random = np.random.default_rng(5)
INPUTS = {
    "c": 0.7,
    "u": _random.uniform(0.1, 0.9, 3),
    "v": _random.uniform(-2, 2, 4),
    "x": _random.uniform(0.1, 0.9, (3, 4)),
    "z": _random.uniform(-2, 2, (3, 4)),
    "t": _random.uniform(-2, 2, (2, 3, 4)),
    "m": _random.uniform(-1, 1, (3, 3)) + 3 * np.eye(3),
    "s": _random.uniform(-1, 1, (2, 3, 3)) + 3 * np.eye(3),
}
NAMES = {"np": np, "linalg": np.linalg, "fft": np.fft, "special": scipy.special, **vars(np)}


def _each(names, *argument_lists):
    return [f"{name}({arguments})" for name in names.split() for arguments in argument_lists]


_WRITTEN_OUT = """
    z // x; ldexp(z, 3); astype(z, float); divmod(z, x); nan_to_num(where(x > 0.5, z, nan)); z ** 2
    z ** 3; z ** 0; 2 ** z; x ** -1.5; (0 * z) ** arange(4); z * [1, 2, 3, 4]; c / z - u[:, None]
    abs(-z) % 0.3; where(z > 0, x, v); where(z, c, 1); clip(z, -x, x); z.clip(0); z.clip(max=c)
    select([z > 1, z > 0], [x, v], c); polyval(u, z); prod(z * (x > 0.4), 0); cumprod(z * (x > 0.4), 1)
    diff(t); diff(t, 2, 1); z.std(0, ddof=1); average(z); average(z, 0, u); average(z, weights=x)
    nansum(where(x > 0.5, z, nan)); sum(a=z); sum(c); nanmean(where(x > 0.2, z, nan)); z[1]; z[1, 2]
    z[::-1, None, 1:]; z[[0, 0, 2, 0]]; z[[0, 0], [1, 1]]; z[z > 0]; t[..., [1, 1]]; z[argsort(z, 0), 0]
    reshape(z, (2, 6)); z.reshape(6, 2, order="F"); z.flatten(); z.ravel("F"); squeeze(z[None])
    expand_dims(z, (0, 2)); transpose(t, (-1, 0, 1)); t.transpose(1, 2, 0); t.T; t.mT; swapaxes(t, 0, 2)
    moveaxis(t, 0, -1); rollaxis(t, 2); flip(t, 1); roll(z, 5); roll(t, (1, -1), (0, 2))
    broadcast_to(v, (2, 3, 4)); broadcast_arrays(u[:, None], v); meshgrid(u, v); atleast_2d(c, u)
    concatenate([x, ones((1, 4)), z, x]); concatenate((z, m), axis=-1); concatenate([u, z], None)
    concatenate(t); stack([c, 1.0, c * c]); stack([x, z], axis=-1); hstack([u, c, 5]); column_stack([u, z])
    block([[m, x], [m, z]]); append(z, [v], 0); append(v, values=[7, 8]); insert(v, [1, 1], c)
    delete(z, 1, 1); repeat(z, [1, 0, 3], 0); tile(u, (2, 2)); take(z, [0, 0, 5]); z.take([3, 3], axis=1)
    take_along_axis(z, argsort(x), 1); choose([0, 1, 1, 0], [v, z]); compress([1, 0, 1], z, 0)
    extract(x > 0.5, z); pad(z, 1, constant_values=3); pad(u, 4, "reflect"); diag(u, 1); diag(z)
    split(z, 2, 1); array_split(v, 3); hsplit(z, 2); vsplit(z, 3); dsplit(t, 2); sort(z, 0); sort(z, None)
    xp.array([[c, 1.0], v[:2]]); xp.asarray(z); xp.asanyarray([u, u]); xp.ascontiguousarray(z.T)
    xp.asfortranarray(z); xp.full((2, 3), u); full_like(z, c); linspace(c, u, 4); tensordot(t, z)
    tensordot(t, m, (1, 0)); tensordot(u, v, 0); linalg.tensordot(t, z); dot(c, z); dot(m, t); z.dot(v)
    inner(t, z); vdot(x, z); kron(m, v); trace(t, 1, 1, 2); einsum("ij,kj->ik", x, z)
    einsum("...ij,...jk", s, z); einsum("ii", m); einsum("bii->bi", s); einsum("ij->", z)
    einsum("i,ij,j", u, z, v, optimize=True); einsum("ij,ij->i", z[:, :1], x); einsum("i...,...->...", t, v)
    linalg.solve(m, u); linalg.solve(s, u); linalg.solve(s, z); linalg.cholesky(s, upper=True)
    linalg.eigvalsh(m, "U"); linalg.eigh(s)[0]; linalg.eigh(m)[1] ** 2; linalg.svd(z)[1]
    linalg.svd(t, compute_uv=False); linalg.svdvals(z); linalg.pinv(z); linalg.pinv(z.T)
    linalg.multi_dot([u, m, z]); linalg.norm(t, axis=1); linalg.norm(z, 3, 0, True)
    linalg.norm(t, 1, (2, 0), True); linalg.vector_norm(t, axis=(0, 1), ord=1)
    linalg.matrix_norm(t, ord=inf); ext.layer_norm(z, v, shift=c); ext.logsumexp(t, 1)
    ext.softmax(z, axis=0); logspace(c, 2, 3); vander(v); vander(u, 2, True); cov(z); cov(v, x[0], ddof=0)
    corrcoef(z, rowvar=False); bincount([0, 3, 3, 1], v); add.accumulate(z); diff(z, prepend=c, append=m)
    stack(t, 1); stack([[c, 2.0], u[1:]], 1); concatenate([[c, c * c], u]); special.betaln(x, c)
    special.psi(3 * z); gradient(z); gradient(z, c, axis=0, edge_order=2); gradient(v, cumsum(x[0]))
    gradient(z, cumsum(u), cumsum(x[0]), edge_order=2); trapezoid(z); trapezoid(z, u, axis=0)
    trapezoid(z, x); trapezoid(v, dx=c); interp(z, linspace(-1, 1, 4), v); interp(c, [0, 0.5, 1], u)
    interp(z, cumsum(u), u * u, left=c, right=-c); polyfit(v, z.T, 2); polyfit(v, x[0], 1, w=x[1])
    linalg.lstsq(z.T, v)[:2]; linalg.lstsq(z, m, rcond=None)[0]; linalg.lstsq(z.T, x.T, -1)[:2]
    linalg.pinv(z, 1e-10); abs(z + 1j * x); angle(z - 1j * x); angle(z); (z * 1j).conj() * (1 + 2j) / (x + 1j)
    exp(1j * z).imag; sqrt(z + 1j) * log(x - 1j); (z + 1j) ** x; tanh(z / 4 * (1 + 1j)) + arctan(x * 0.5j + c)
    (m + 1j * s[0]) @ (u - 2j); linalg.solve(m + 1j * s[0], u); linalg.inv(m + 1j); linalg.det(m / 3 + 0.1j)
    linalg.norm(z + 1j * x, axis=0); std(z + 1j * x); prod(u + 0.5j); vdot(u + 1j, m[0] - 1j * u)
    vecdot(z + 1j * x, v * 1j); where(z > 0, z * 1j, x); concatenate([u, v * 1j])[::2]; z.astype(complex)
    einsum("ij,j", z * 1j, v + 1j); correlate(u * 1j + 1, v + 1j * x[0]); cov(z + 1j * x)
    fft.rfft(z, 5, 0); fft.rfft(v, 3, norm="forward"); fft.irfft(z + 1j * x, 5); fft.irfft(z + 1j * x, 9, 0)
    fft.fft(z + 1j * x, 6, norm="ortho"); fft.ifft(z, 2, 0, "forward"); fft.irfft(v * 1j + c, 4, norm="ortho")
    fft.rfftn(x, (2, 5), (1, 0)); fft.irfft2(fft.rfft2(z) * 1j * u, z.shape); fft.ifftshift(fft.fft(v))
    heaviside(z * (x > 0.5), c); nanvar(where(x > 0.2, z, nan), 1, ddof=1); nanstd(z, keepdims=True)
    quantile(z, c); percentile(t, [0, 30, 100], (0, 2), keepdims=True); ediff1d(z); unwrap(4 * z)
    geomspace(c, u + 1, 4); (y := z * 1, y.flat.__setitem__(slice(1, None, 4), u))[0].flat[[1, 5, -1]]
    (y := z * 1, fill_diagonal(y, u[:2]))[0]; (y := z * 1, y.fill(c))[0]; (y := z * 1, y.put([0, -2], u))[0]
    (y := z * 1, copyto(y, v, where=x > 0.5))[0]; (y := v * 1, add.at(y, [0, 0, 2], u))[0]
    (y := v * 1, subtract.at(y, [1, 1], c))[0]; multiply(z, x, out=z * 1); log(z, out=x * 1, where=z > 0)
"""
CALLS = [
    *_each(
        """negative positive conjugate absolute fabs square reciprocal cbrt exp exp2 expm1 sin cos arctan sinh
        cosh tanh arcsinh deg2rad radians rad2deg degrees sinc real copy special.erf special.erfc special.ndtr
        special.expit special.log_expit ceil floor sign imag rint round trunc fix ravel
        matrix_transpose linalg.matrix_transpose flip fliplr flipud rot90 tril triu diagonal linalg.diagonal
        diagflat atleast_1d atleast_3d fft.fftshift fft.ifftshift sort trace linalg.norm linalg.vector_norm
        linalg.matrix_norm ext.softmax ext.log_softmax ext.logsumexp ext.gelu ext.layer_norm""",
        "z",
    ),
    *_each(
        "sqrt log log2 log10 log1p tan arcsin arccos arctanh special.logit special.gamma special.gammaln", "x"
    ),
    *_each(
        "add subtract multiply divide remainder fmod maximum minimum fmax fmin hypot arctan2 logaddexp "
        "logaddexp2 copysign vecdot linalg.vecdot",
        "z, v",
    ),
    "arccosh(x + 1)",
    *_each("special.erfinv special.erfcinv special.ndtri special.log_ndtr special.log1p special.expm1", "x"),
    *(f"fft.{kind}{axes}(x)" for kind in ("fft", "ifft", "rfft", "irfft") for axes in ("", "2", "n")),
    *_each("convolve correlate", "u, v", "v, u, 'same'", "u[:2], v, 'same'", "v, u, 'valid'", "u, v, 'full'"),
    *_each("power float_power special.xlogy", "x, u[:, None]"),
    *_each(
        "sum mean max min nanmax nanmin var std prod median ptp add.reduce multiply.reduce maximum.reduce "
        "minimum.reduce",
        *("z", "t, 1", "t, axis=(0, -1), keepdims=True"),
    ),
    *_each("cumsum cumprod", "z", "t, -1"),
    *_each("vstack dstack", "[x, z]"),
    *_each("outer linalg.outer", "u, v"),
    *_each("add.outer subtract.outer multiply.outer", "u, z"),
    "arange(1, 5, dtype=uint8) ** z",
    *_each("cross linalg.cross", "m, u"),
    *_each("matmul linalg.matmul", "u, u", "u, z", "z, v", "m, z", "s, z", "m, t", "u, t", "t, v"),
    *_each("linalg.inv linalg.det linalg.slogdet linalg.cholesky linalg.trace", "m", "s"),
    *_each("linalg.matrix_power", "m, 0", "m, 5", "s, -2"),
    *_each(
        "linalg.norm", *(f"{a}, {o}" for a in "vz" for o in (1, 2, -1, "inf", "-inf")), "z, 'nuc'", "v, 0"
    ),
    *_each("unstack" if hasattr(np, "unstack") else "", "z"),
    *(call.strip() for line in _WRITTEN_OUT.strip().splitlines() for call in line.split(";")),
]
