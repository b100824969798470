"""The manual's fenced blocks, handed to the tests that run them.

    @examples("docs/sdk.md", agent="# agent.py", shown="Refunded")  # the one block that contains each text
    def test_the_first_example(agent, shown): ...

    @each_example("docs/policy.md", "yaml")  # one test for each block in that language
    def test_every_policy_loads(example): ...

tests/examples/test_every_example.py finds these decorators in the tests' source, so their arguments are literals. It
fails for a block that no test takes.
"""

import os
import re
import sys
import textwrap
from functools import cache
from pathlib import Path

import pytest

from tests.support.programs import run
from tests.support.tools import ROOT

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
# As after `source .venv/bin/activate`.
ACTIVATED = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
_FENCE = re.compile(r"^( *)(`{3,}|~{3,})(\S*) ?(.*)\n((?:.*\n)*?)\1\2$", re.MULTILINE)


class Block(str):
    """A block's text. `label` is what follows the language after the opening fence."""

    place: str
    language: str
    label: str


@cache
def blocks(page):
    text, found = (ROOT / page).read_text(encoding="utf-8"), []
    for fence in _FENCE.finditer(text):
        found.append(block := Block(textwrap.dedent(fence[5])))
        line = text.count("\n", 0, fence.start()) + 1
        block.place, block.language, block.label = f"{page}:{line}", fence[3], fence[4]
    return found


def containing(page, text):
    found = [block for block in blocks(page) if text in block]
    assert len(found) == 1, f"{len(found)} blocks of {page} contain {text!r}, and one should"
    return found[0]


def written_in(page, language):
    found = [block for block in blocks(page) if block.language == language]
    assert found, f"{page} has no `{language}` block"
    return found


def examples(page, **texts):
    found = tuple(containing(page, text) for text in texts.values())
    return pytest.mark.parametrize(list(texts), [pytest.param(*found, id=Path(page).stem)])


def each_example(page, language):
    return pytest.mark.parametrize("example", written_in(page, language), ids=lambda block: block.place)


def shell(script, *, env=None, **options):
    """What a block of commands prints. It stops at the first that fails. The options are those of `run`."""
    return run("bash", "-eo", "pipefail", "-c", script, env=ACTIVATED | (env or {}), **options)
