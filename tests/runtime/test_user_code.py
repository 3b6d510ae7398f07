"""Which files are the user's own."""

import pytest

from nbdispatch.runtime.user_code import is_users_file
from tests import posix


@pytest.mark.parametrize(
    ("link", "target", "is_users"),
    [
        ("site-packages/shapes.py", "cache/shapes.py", False),
        ("project/shapes.py", "dist-packages/shapes.py", False),
        ("project/shapes.py", "other/shapes.py", True),
    ],
)
@posix.only
def test_a_linked_file_is_installed_if_either_end_is(tmp_path, link, target, is_users):
    link, target = tmp_path / link, tmp_path / target
    for file in (link, target):
        file.parent.mkdir()
    target.touch()
    link.symlink_to(target)
    assert is_users_file(str(link), False) is is_users
