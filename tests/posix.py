"""For tests of forks, signals and affinity."""

import os

import pytest

only = pytest.mark.skipif(os.name != "posix", reason="it needs forks or POSIX's signals")
