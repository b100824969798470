"""What the manual says of the source tree is true of it."""

import ast
import re
import tomllib
from collections import Counter

import pytest

from tests.support.manual import PAGES
from tests.support.tools import ROOT

PACKAGE = ROOT / "supervisor_stream"
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")


def test_the_map_is_the_layers_that_are_enforced():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    [layers] = [contract["layers"] for contract in contracts if contract["type"] == "layers"]
    rows = re.findall(r"(?m)^\| (`[\w/]+/`[^|]*) \|", ARCHITECTURE)
    assert rows == [", ".join(f"`{name.replace('.', '/')}/`" for name in layer.split(" | ")) for layer in layers]


@pytest.mark.parametrize("page", PAGES)
def test_every_source_file_that_a_page_names_exists(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    paths = re.findall(r"`(\w+/(?:[\w/]+\.(?:py|html|svg)|[\w/]+/))`", text)
    missing = [path for path in paths if not ((PACKAGE / path).exists() or (ROOT / path).exists())]
    assert [path for path in missing if not path.startswith("build/")] == []


def test_a_name_that_the_architecture_gives_beside_a_file_is_in_that_file():
    checked = 0
    for item in re.split(r"\n(?=\d\. |\| |\n)", ARCHITECTURE):
        if re.match(r"\d\. |\| \d", item) and (paths := re.findall(r"`([\w/]+\.py)`", item)):
            source = "".join((PACKAGE / path).read_text(encoding="utf-8") for path in paths)
            for name in re.findall(r"`(_?[A-Z]\w+)[`.]", item):
                assert re.search(rf"\b{name}\b", source), f"{name} is not in {paths}"
                checked += 1
    assert checked


def test_no_two_public_classes_share_a_name():
    modules = [ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py")]
    names = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
