"""Things outside the repository that some tests need."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def require(program):
    """The path of `program`. Without it a test skips, except in CI, where it must run."""
    if path := shutil.which(program):
        return path
    if os.environ.get("CI"):
        pytest.fail(f"`{program}` is not on PATH, and CI must install it")
    pytest.skip(f"`{program}` is not on PATH")


def real_data(name):
    """A file of public records that is kept beside the checkout, not in it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not beside this checkout")
    return path
