"""pandas counts references to warn of a store that changes nothing. That warning is the user's only sign."""

import pandas as pd
import pytest

from tests import snippets
from tests.oracle import AUTO, VARIANTS, assert_same

OPENING = """
import pandas as pd
df = pd.DataFrame({"a": [1.0, np.nan, 3.0], "b": [4.0, 5.0, 6.0]})
x = np.arange(3.0)
"""
CHAINED = [
    'df["a"][0] = 9',
    'df["a"][df["b"] > 4] = (x * 2 + 1)[1:]',
    'df["a"][1:] = 0',
    'df["a"][0] += 1',
    'df["a"][:] += x * 2',
    'df["a"].iloc[0] = 9',
    'df["a"].loc[0] -= 1',
    'df["a"].at[0] = 9',
    'df[df["b"] > 4]["a"] = 0',
    'df["a"][0], df["b"][0] = 7, 8',
    'df["a"].fillna(0, inplace=True)',
    'df["a"].fillna(df["a"].mean(), inplace=True)',
    'df["a"].clip(x * 2 + 1, inplace=True)',
    'df["a"].replace({1: 2}, inplace=True)',
    'df["a"].ffill(inplace=True)',
    'df["a"].update(df["b"])',
    '[df[name].fillna(0, inplace=True) for name in "ab"]',
    'for k in range(3):\n    df["a"][k] = k',
]
SOUND = [
    'df["c"] = df["a"] * 2',
    'df["a"] += x * 2',
    'df.loc[0, "a"] += 1',
    "df.fillna(0, inplace=True)",
    'column = df["a"].copy(); column[0] = 1; column.fillna(0, inplace=True)',
    "def fill(frame):\n    frame.fillna(0, inplace=True)\n    frame['c'] = 1\nfill(df.copy())",
]
SETTINGS = {**VARIANTS, "auto": AUTO}


@pytest.mark.parametrize("scope", [str, snippets.in_function], ids=["top level", "function"])
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("statement", CHAINED + SOUND)
def test_pandas_warns_as_in_a_plain_cell(statement, settings, scope):
    seen = assert_same(scope(f"{OPENING}{statement}\nafter = df.to_numpy()\n"), **SETTINGS[settings])
    assert seen["the error"] is None
    if int(pd.__version__.partition(".")[0]) >= 3:  # before, most of these stores took effect
        assert bool(seen["the warnings"]) == (statement in CHAINED)
