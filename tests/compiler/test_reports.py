"""What a user sees of compiled loops, and the switches that turn them off."""

import re
from importlib import metadata

import pytest

import nbdispatch as nd
from nbdispatch.compiler import listing
from nbdispatch.runtime import scopes
from tests.compiler.support import compiled_turns
from tests.notebook.panel.reading import HOSTILE, Page, find, html_of, pick, tab, text_of
from tests.report.reading import report

EAGERLY = "%%dispatch fused --min-size 0"
LOOP = "\ntotal = 0\nfor i in range(1500):\n    half = i / 2\n    total += half"


@pytest.fixture(autouse=True)
def compiling_afterwards():
    yield
    scopes.change_current({"compile": True})


@pytest.fixture
def panel(notebook):
    widget = nd.panel()
    yield widget
    widget.close()


def test_the_summary_names_the_backend_with_lines_turns_and_time(notebook):
    ran = notebook.run(EAGERLY + LOOP)
    assert re.search(r"\| compiled [\d.]+ \w+ \(1,500 turns\)", ran.summary)
    page = report(ran)
    line, remarks = page.beside("for i in range(1500):")
    assert line == 3 and "compiled" in remarks
    assert "the loop of lines 3 to 5 is hot" in page.text


@pytest.mark.parametrize(
    "loop",
    [
        "for i in range(50):\n    n += 1",
        "for i in range(50):\n    n += 1\n    print(end='')",
        "while n < 50:\n    n += 1",
        "while True:\n    n += 1\n    if n == 50: break",
    ],
    ids=["for", "leaving in its last turn", "while", "break"],
)
def test_turns_are_counted_exactly(notebook, loop):
    notebook.run(f"{EAGERLY}\nn = 0\n{loop}")
    assert compiled_turns() == notebook.names["n"] == 50


def test_the_panel_shows_the_backend(notebook, panel):
    assert "compiled" not in text_of(panel)
    notebook.run(EAGERLY + LOOP)
    assert "compiled" in text_of(panel)


def test_a_hot_loop_that_was_not_compiled_names_its_obstacle(notebook):
    notebook.run("from fractions import Fraction")
    ran = notebook.run("%%dispatch\ntotal = 0\nfor i in range(100_000):\n    total += Fraction(i % 2, 2)")
    assert notebook.names["total"] == 25_000 and not compiled_turns()
    assert re.search("Line 3 is a loop that was not compiled: line 4 has .*Fraction", ran.summary)
    assert "slice" not in ran.summary


def test_a_loop_that_keeps_leaving_names_the_line_and_the_obstacle(notebook):
    ran = notebook.run(f"{EAGERLY}{LOOP}\n    print(end='')")
    assert compiled_turns() >= 1500
    assert re.search("Line 3 is a compiled loop that keeps leaving.*: line 6 has .*print", ran.summary)


def test_an_obstacle_in_a_callee_names_the_function(notebook):
    notebook.run("def show(value):\n    value += 1\n    print(end='')")
    ran = notebook.run(f"{EAGERLY}{LOOP}\n    show(total)")
    assert re.search(r"keeps leaving.*: line 3 \(in show\) has .*print", ran.summary)


def test_a_loop_that_seldom_leaves_gets_no_note(notebook):
    ran = notebook.run(f"{EAGERLY}{LOOP}\n    if i % 20 == 0:\n        print(end='')")
    assert compiled_turns() == 1500 and "loop that" not in ran.summary


def is_compiled(notebook, options=""):
    nd.reset_stats()
    ran = notebook.run(f"{EAGERLY} {options}{LOOP}")
    assert notebook.names["total"] == 562_125 and ("compiled" in ran.summary) == bool(compiled_turns())
    return bool(compiled_turns())


def test_no_compile_holds_for_one_cell(notebook):
    assert [is_compiled(notebook, options) for options in ("", "--no-compile", "")] == [True, False, True]


@pytest.mark.parametrize(
    "switch", ["%config DispatchMagics.compile = {}", "nd.set_policy('auto', compile={})"]
)
def test_a_setting_turns_compiling_off_and_on(notebook, switch):
    for is_on, word in [(False, "off"), (True, "on"), (False, "off")]:
        notebook.run(switch.format(is_on))
        assert is_compiled(notebook) == is_on
        assert f"compiling: {word}" in notebook.run("%dispatch info").printed


@pytest.mark.parametrize("is_on", [True, False])
def test_the_decorator_takes_the_setting(notebook, is_on):
    body = LOOP.replace("\n", "\n    ")
    notebook.run(f"@nd.dispatch('fused', min_size=0, compile={is_on})\ndef work():{body}\n    return total")
    assert notebook.run("work()").result == 562_125 and bool(compiled_turns()) == is_on


def test_the_panels_switch_turns_compiling_off_and_follows_the_setting(notebook, panel):
    switch = find(panel, "Compile loops")
    assert switch.value and is_compiled(notebook)
    switch.value = False
    assert not is_compiled(notebook)
    notebook.run("%config DispatchMagics.compile = True")
    assert is_compiled(notebook) and switch.value


def test_the_programs_tab_shows_the_typed_text(notebook, panel):
    notebook.run("x = np.ones(9, np.float32)\ndef twice(value):\n    doubled = value * 2\n    return doubled")
    notebook.run(EAGERLY + LOOP)
    notebook.run(f"{EAGERLY}\nfor i in range(9):\n    y = twice(x[i])")
    programs = tab(panel, "Programs")
    assert re.search(r"3 +y = twice\(x\[i\]\) +# .*float32", text_of(programs))
    assert re.search(r"doubled = value \* 2 +# in twice.*float32", text_of(programs))
    pick(programs, "Loop at line 3")
    assert re.search(r"4 +half = i / 2 +# .*float", text_of(programs)) and "twice" not in text_of(programs)


def test_the_typed_text_is_escaped_and_has_no_strings(notebook, panel):
    notebook.run(f"""{EAGERLY}
b, u, counts = 3, 1, {{"secret": 0}}
for i in range(9):
    between = i <b> u
    counts["secret"] += 1
    label = "secret {HOSTILE}"
    if i == 7:
        counts.get("secret"), print(f"secret {{i}}", b"secret", end='''secret
secret''')""")
    assert compiled_turns()
    html = html_of(tab(panel, "Programs"))
    assert "between = i < b > u" in Page(html).text and "i &lt; b &gt; u" in html
    assert "label = " in html and "secret" not in html and "onerror" not in html


def test_the_programs_tab_lists_only_the_latest_loops(notebook, panel, monkeypatch):
    monkeypatch.setattr(listing, "MOST_LISTINGS", 2)
    for blank in range(3):
        notebook.run(EAGERLY + "\npass" * blank + LOOP)
    assert find(tab(panel, "Programs"), "Compiled").options == ("Loop at line 5", "Loop at line 4")


def test_info_says_whether_loops_can_be_compiled(notebook, monkeypatch):
    wanted = f"compiled: available, llvmlite {metadata.version('llvmlite')}"
    assert wanted in notebook.run("%dispatch info").printed.splitlines()
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: version(name.replace("llvmlite", "not-installed")))
    assert "compiled: missing, llvmlite is not installed" in notebook.run("%dispatch info").printed
