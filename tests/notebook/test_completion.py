"""Tab completion after `%dispatch` and `%%dispatch`."""

import pytest
from IPython.core.completer import provisionalcompleter


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("%%dispatch f", "%%dispatch fused"),
        ("%%dispatch gpu --si", "%%dispatch gpu --simulate"),
        ("%%dispatch gpu --min-", "%%dispatch gpu --min-size"),
        ("%dispatch inf", "%dispatch info"),
        ("%dispatch on --q", "%dispatch on --quiet"),
        ("isinstanc", "isinstance"),
    ],
)
def test_completion(notebook, typed, completed):
    with provisionalcompleter():
        found = notebook.shell.Completer.completions(typed, len(typed))
        assert [typed[: item.start] + item.text for item in found] == [completed]
