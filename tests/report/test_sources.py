"""The loops and functions around a line, in cells that need not be Python."""

import warnings

import pytest

from nbdispatch.program.ir import Place
from nbdispatch.report.sources import Sources
from nbdispatch.runtime.stats.ledgers import Key, Ledger


def around_work(source, file=""):
    lines, ledger = source.split("\n"), Ledger()
    place = Place(file, next(number for number, line in enumerate(lines, 1) if "work" in line))
    ledger.add(Key(place, "add", "numpy", ""), 1, 1.0, 8)
    return Sources(ledger, [] if file else lines, [[source]]), place


@pytest.mark.parametrize(
    ("cell", "headers", "is_in_loop"),
    [
        ("for i in r:\n    if i:\n        work()", [2, 1], True),
        ("while x: work()", [], True),
        ("for i in r:\n    pass\nwork()", [], False),
        ("for i in r:\n    pass\nelse:\n    work()", [], False),
        ("try:\n    pass\nexcept E:\n    work()", [3], False),
        ("for i in r:\n    s = '''\ntext\n'''\n    work()", [1], True),
        ("s = '''\nfor ever\n    ''' + work()", [1], False),
        ("for i in r:\n    y = (a\n        % b\n        != work())", [2, 1], True),
        ("%%dispatch\n%%time\n!echo it's\nfor i in r:\n    t = %time f()\n    f?\n    work()", [4], True),
        ("for i in r:\n    %time work()", [1], True),
        ("    %%dispatch\n    for i in r:\n        work()", [2], True),
        ("async for i in r:\n    await work()", [1], True),
        ("for i in (\n    work(", [], False),
        ("for i in r:\n    work()\0", [], False),
        pytest.param("for i in r:\n    work()" + " + 1" * 100_000, [], False, id="too deep"),
    ],
)
def test_the_statements_around_a_line(cell, headers, is_in_loop):
    sources, place = around_work(cell)
    assert [header.line for header in sources.headers(place)] == headers
    assert sources.is_in_loop(place) == is_in_loop


def test_a_line_of_a_file_is_named_after_its_innermost_function(tmp_path):
    source = "def outer():\n    def inner(\n        a,\n    ):\n        s = '''\n\\d\n''' + work()"
    (tmp_path / "mine.py").write_text(source)
    sources, place = around_work(source, str(tmp_path / "mine.py"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert sources.name(place) == "Line 7 (in inner)"
    assert not caught
