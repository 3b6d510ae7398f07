"""DataArrays: the same objects as xarray makes, from fused kernels."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.notebooks import ops_on, rows
from tests.oracle import SIMULATED, assert_same


def fields():
    rng, dims = np.random.default_rng(2), ("time", "lat", "lon")
    t = rng.normal(size=(24, 5, 6))
    sea = np.where(rng.random(t.shape) < 0.2, np.nan, t).astype("f4")
    sea[:, 1, 2] = np.nan
    coords = {
        "time": pd.date_range("2000", periods=24, freq="MS"),
        "lat": ("lat", np.linspace(-60, 60, 5), {"units": "degrees"}),
        "area": (("lat", "lon"), rng.random((5, 6))),
        "level": 850,
    }
    ds = xr.Dataset(
        {
            "t": (dims, t, {"units": "K", "source": "model"}),
            "sea": (dims, sea, {"units": "m", "source": "model"}),
            "land": (("lon", "lat"), rng.integers(0, 2, (6, 5))),
        },
        coords,
    )
    ds.t.encoding["dtype"] = "i2"
    return {"xr": xr, "ds": ds, "v": rng.random(6)}


FUSED = [
    "611.2 * np.exp(17.67 * (ds.t - 273.15) / (ds['t'] - 29.65))",
    "np.log(ds.t) + np.sqrt(ds.sea) / (ds.t * 0), ds.t ** 0.5, 2 ** ds.sea, ds.sea * np.float64(2)",
    "ds.land * ds.t, ds.t * (ds.land + 1), np.hypot(ds.land * 2, ds.sea), ds.t * np.cos(np.deg2rad(ds.lat))",
    "(ds.t > 0) & ~(ds.sea < 0), -ds.t, abs(ds.sea - 1), ds.land // 0, ds.land % 2, ds.t == ds.sea",
    "ds.t - ds.t.mean(), (ds.t - ds.t.mean('time')) / ds.t.std('time'), ds.t * v, (v + 1) * ds.t",
    "ds.t.transpose('lon', 'time', 'lat') * 2 + ds.t, ds.t[::-1] * 2, np.exp(ds.t[:, ::-1]) + 1",
    "ds.t.isel(time=0) - ds.t.isel(time=1), ds.t.stack(cell=('lat', 'lon')) * 2 + 1, ds.t.rename('u') * ds.t",
    "np.where(ds.t > 0, ds.t * 2, 0), (ds.t * 2).sum('lat'), np.mean(ds.t * 2), (ds.t + 1).astype('f4')",
    "[getattr(x, f)(dim) for x in (ds.t, ds.sea) for f in ('mean', 'std', 'var', 'sum', 'min', 'max')\n"
    "     for dim in (None, 'time', ['lat', 'lon'])]",
    "ds.t.std(dim='lon', ddof=1, keep_attrs=False), ds.sea.mean('time', skipna=True, keep_attrs=True)",
    "ds.sea.groupby('time.month').mean(), ds.t.groupby('time.year').std('time')",
]


@pytest.mark.parametrize("source", FUSED)
@pytest.mark.parametrize("settings", [{}, SIMULATED, {"verify": True}])
def test_expressions(source, settings):
    assert not assert_same(f"r = {source}", fields, **settings)["the error"]
    assert ops_on("fused")


@pytest.mark.parametrize("options", ["keep_attrs=True", "keep_attrs=False", "arithmetic_join='exact'"])
def test_options_are_followed(options):
    assert_same(f"with xr.set_options({options}): r = {', '.join(FUSED[:4])}", fields)
    assert "exp" in ops_on("fused")


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("ds.t + ds.t[1:]", "aligns"),
        ("ds.t + ds.t[::-1]", "aligns"),
        ("ds.time - ds.time[0]", "dtype"),
        ("ds * 2", "way of its own"),
        ("ds.t ** ds.land", "way of its own"),
    ],
)
def test_what_is_left_to_xarray_is_counted_with_a_reason(source, why):
    assert_same(f"r = {source}", fields)
    assert [why in row["reason"] for row in rows()] == [True]


@pytest.mark.parametrize(
    "call",
    [
        "ds.t.mean('depth')",
        "ds.sea.mean('time', skipna=False)",
        "ds.sea.sum('time', min_count=1)",
        "ds.land.mean()",
        "ds.t.where(ds.t > 0, np.inf).std('time')",
        "(ds.t * 0 + 1e308).sum()",
        "ds.t.mean(axis=0)",
        "ds.sea.sum([])",
        "v / (ds.t * 0), np.float64(1) / (ds.t * 0), (v + 1) / (ds.t * 0), 1 / (ds.t * 0)",
        "ds.t.chunk() * 2",
        "ds.t * ds.t.to_series()",
        "(ds.t > 0) - (ds.t > 1)",
        "ds.t * np.ones(5)",
        "ds.t.assign_coords(level=500) + ds.t",
    ],
)
def test_unusual_calls(call):
    assert_same(f"try: r = {call}\nexcept Exception as e: r = repr(e)", fields)


def test_a_result_shares_no_data_and_updates_stay_in_place():
    assert_same("r = +ds.t; r[0] = 1; alias = ds.t.values; ds['t'] += ds.sea * 2; t = ds.t", fields)
    assert "multiply" in ops_on("fused")


def test_a_grouped_reduction_leaves_the_data_in_its_file(tmp_path):
    xr.DataArray(np.ones((4, 3)), {"k": ("x", [0, 0, 1, 1])}, ("x", "y")).to_netcdf(
        tmp_path / "a.nc", engine="scipy"
    )
    source = "with xr.open_dataarray(path) as a: r = a.groupby('k').mean(), a.variable._in_memory\ndel a"
    assert assert_same(source, lambda: {"xr": xr, "path": tmp_path / "a.nc"})["r"][1][1] == "False"
