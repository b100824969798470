"""No example in the manual goes untested, and every command in it is one that the real program accepts."""

import argparse
import ast
import itertools
import re
import runpy
import shlex
import sys

import pytest

from supervisor_stream.cli.commands import load
from tests.helm.chart import succeeded, tool
from tests.support.manual import PAGES, blocks, containing, written_in
from tests.support.programs import run
from tests.support.tools import ROOT

# Commands that a test cannot run as they stand: the page, some text of the block, and why. They are still parsed below.
ONLY_PARSED = [
    ("README.md", "scripts/test", "It is the suite itself, which also runs the demo."),
    ("docs/cli.md", "supervisor-stream", "Each is one command's line from --help, and has no deployment to act on."),
    ("docs/fault-testing.md", "scripts/", "They take minutes. The suite runs short forms."),
    ("docs/kubernetes.md", "site.yaml", "It needs a cluster. scripts/check-cluster runs it."),
    ("docs/kubernetes.md", "check-image", "It is part of this suite, and builds that need root."),
    ("docs/observability.md", "check-jaeger", "It builds Jaeger, which takes minutes. The suite plays its story."),
    ("docs/operations.md", "kubectl create secret", "It needs a cluster."),
    ("docs/performance.md", "scripts/benchmark", "They take minutes. The suite runs a tiny one."),
    ("docs/tutorial.md", "scripts/setup", "It makes the environment that the suite runs in."),
]
SCRIPTS = {
    "scripts/benchmark": "benchmarks",
    "scripts/check-cluster": "tests.cluster",
    "scripts/fuzz": "tests.fuzz",
    "scripts/simulate": "tests.simulation",
    "scripts/soak": "tests.soak",
}
SHELL_BLOCKS = [block for page in PAGES for block in blocks(page) if block.language in ("sh", "console")]


def taken_by(source):
    """The blocks that this module's tests are given, and use."""
    functions = [
        node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
    for test in (function for function in functions if function.name.startswith("test_")):
        used = {node.id for line in test.body for node in ast.walk(line) if isinstance(node, ast.Name)}
        for call in (node for node in test.decorator_list if isinstance(node, ast.Call)):
            if ast.unparse(call.func) == "each_example" and "example" in used:
                yield from written_in(*map(ast.literal_eval, call.args))
            elif ast.unparse(call.func) == "examples":
                page = ast.literal_eval(call.args[0])
                yield from (
                    containing(page, ast.literal_eval(each.value)) for each in call.keywords if each.arg in used
                )


def test_every_block_is_taken_by_a_test():
    sources = [path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py")]
    taken = {block.place for source in sources if "support.manual" in source for block in taken_by(source)}
    for page, text, _ in ONLY_PARSED:
        excused = {block.place for block in written_in(page, "sh") if text in block}
        assert excused, f"no commands on {page} contain {text!r}"
        taken |= excused
    left = [block for page in PAGES for block in blocks(page) if block.place not in taken and block.label != "diagram"]
    listing = "\n".join(f"{block.place}: {block.splitlines()[0]}" for block in left)
    assert not left, f"no test takes these; see tests/support/manual.py\n{listing}"


def test_a_block_that_a_test_is_given_and_ignores_is_not_taken():
    source = (
        '@examples("docs/tutorial.md", used="import sys", ignored="scripts/setup")\ndef test_it(used, ignored): used'
    )
    assert list(taken_by(source)) == [containing("docs/tutorial.md", "import sys")]


@pytest.mark.parametrize("page", PAGES)
def test_no_fence_is_overlooked(page):
    assert len(re.findall(r"(?m)^[ >]*(?:```|~~~)", (ROOT / page).read_text(encoding="utf-8"))) == 2 * len(blocks(page))


def script_of(block):
    return block if block.language == "sh" else "".join(re.findall(r"(?m)^\$ (.*\n)", block))


def calls_of(program):
    """Each call of `program` in the manual, as its words up to any pipe or redirection."""
    found = []
    for block in SHELL_BLOCKS:
        script = script_of(block).replace("\\\n", " ")
        for name, value in re.findall(r"(?m)^(\w+)=(\"[^\"]*\"|\S+)$", script):
            script = script.replace(f"${name}", value.strip('"'))
        for line in re.findall(rf"(?m)(?:^|[|&;]) *(?:\w+=\S+ +)*((?:{program})(?: .*)?)$", script):
            words = shlex.shlex(line, posix=True, punctuation_chars=True)
            words.whitespace_split = True
            call = list(itertools.takewhile(lambda word: word[:1] not in set("|&;<>"), words))
            found.append(pytest.param(call, id=f"{block.place} {' '.join(call[1:3])}"))
    assert found, program
    return found


@pytest.mark.parametrize("block", SHELL_BLOCKS, ids=lambda block: block.place)
def test_commands_are_valid_shell_and_name_files_that_exist(block):
    run("bash", "-n", "-c", script_of(block))
    paths = re.findall(r"(?<![\w/.-])(?:benchmarks|examples|scripts|tests)/[\w./-]+", script_of(block))
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("call", calls_of("supervisor-stream"))
def test_the_command_line_accepts(call):
    _, name, *words = call
    command = load(name)
    while hasattr(command, "commands"):
        name, *words = words
        command = command.commands[name]
    command.make_context(name, words)


@pytest.mark.parametrize("call", calls_of("|".join(SCRIPTS)))
def test_the_script_accepts(call, monkeypatch):
    def then_stop(parse):
        return lambda parser, *_: parse(parser, call[1:]) and sys.exit("accepted")

    for method in ("parse_args", "parse_intermixed_args"):
        monkeypatch.setattr(argparse.ArgumentParser, method, then_stop(getattr(argparse.ArgumentParser, method)))
    with pytest.raises(SystemExit, match="accepted"):
        runpy.run_module(SCRIPTS[call[0]], run_name="__main__")


@pytest.mark.parametrize("call", calls_of("helm (?:install|upgrade)"))
def test_helm_renders(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("helm", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "policy.yaml").symlink_to(ROOT / "examples/fleet/policy.yaml")
    (tmp_path / "deploy").mkdir()
    for name in ("values.yaml", "deploy/values.yaml", "site.yaml"):
        (tmp_path / name).write_text("{image: {repository: example.com/supervisor}, kafka: {broker: 'kafka:9092'}}")
    assert "supervisor-processor" in succeeded(tool("helm", "template", *call[2:], "--kube-version=1.34.0"))
