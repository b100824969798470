"""Starting a policy, and being told what is wrong with it."""

import json
import re
from pathlib import Path

import jsonschema_rs
import pytest

from supervisor_stream.policy.diagnostics import Report
from supervisor_stream.policy.yaml_reader import read_yaml
from tests.support.manual import examples, shell


@pytest.mark.parametrize(
    ("given", "policy"), [([], "policy.yaml"), (["a/b"], "a/b/policy.yaml"), (["a/mine.yml"], "a/mine.yml")]
)
def test_the_starter_is_clean_passes_its_tests_and_fits_the_schema_that_it_names(run, given, policy):
    assert run("init", *given)[0] == run("check", "--strict", policy)[0] == run("test", "--strict", policy)[0] == 0
    text = Path(policy).read_text()
    schema = json.loads((Path(policy).parent / re.match(r"# yaml-language-server: \$schema=(.*)", text)[1]).read_text())
    assert jsonschema_rs.is_valid(schema, read_yaml(text, Report(policy)).plain())
    assert json.loads(run("init", "--schema")[1]) == schema


@pytest.mark.parametrize("taken", ["policy.yaml", "policy.test.yaml"])
def test_init_writes_nothing_if_a_file_is_in_the_way(run, write, taken):
    write(taken, "mine")
    code, _, err = run("init")
    assert code == 2 and f"would replace {taken}" in err
    assert Path(taken).read_text() == "mine" and {file.name for file in Path().iterdir()} == {"p.yaml", taken}


def test_a_second_policy_shares_the_schema_and_a_bad_folder_is_a_message(run):
    run("init")
    assert json.loads(run("init", "two.yaml", "--json")[1]) == {"written": ["two.yaml", "two.test.yaml"]}
    assert "cannot be written" in run("init", "p.yaml/under/")[2]


@examples("docs/policy-testing.md", commands="supervisor-stream init", events='"topic": "commands"')
def test_the_commands_on_the_page_work_in_an_empty_folder(tmp_path, commands, events):
    (tmp_path / "events.jsonl").write_text(events)
    assert re.search("no warnings.* 0 failed.*large-refund", shell(commands, cwd=tmp_path), re.DOTALL)


@examples("docs/policy-testing.md", cases="cases:", events='"topic": "commands"', shown="TIME (UTC)")
def test_the_examples_on_the_page_do_what_it_says(run, write, cases, events, shown):
    run("init")
    write("policy.test.yaml", cases)
    assert "3 passed, 0 failed" in run("test", "policy.yaml")[1]
    assert run("replay", "--policy", "policy.yaml", "-", stdin=events)[1] == shown


def test_p2_check_reports_every_mistake_and_answers_no(run, write):
    write("p.yaml", "actions: {pay: {args: {amount: number}}}\nrules:\n- id: a\n  when: args.amout > 1\n  tehn: block")
    code, out, _ = run("check", "p.yaml")
    assert code == 1 and "p.yaml:4: unknown-argument" in out and out.endswith("p.yaml does not load: 2 errors.\n")
    report = json.loads(run("check", "p.yaml", "--json")[1])
    assert not report["ok"]
    assert [found["fix"] for found in report["diagnostics"]] == ["change it to `amount`", "change it to `then`"]


def test_a_warning_fails_only_when_strict(run, write):
    write("p.yaml", "vars: {spare: 1}")
    code, out, _ = run("check", "p.yaml")
    assert (code, run("check", "--strict", "p.yaml")[0]) == (0, 1) and "warning: unused-variable" in out


def test_a_file_that_cannot_be_read_is_bad_input(run):
    Path("latin.yaml").write_bytes("vars: {city: Zürich}".encode("latin-1"))
    assert [run("check", "p.yaml", path)[0] for path in ("missing.yaml", ".", "latin.yaml")] == [2, 2, 2]


@examples("docs/policy-testing.md", events='"topic": "commands"')
def test_the_policy_that_init_wrote_need_not_be_named(run, events):
    run("init")
    assert run("check")[:2] == (0, "policy.yaml loads, with no warnings.\n")
    assert " 0 failed" in run("test")[1]
    assert "large-refund" in run("replay", "-", stdin=events)[1]


def test_another_policy_languages_words_are_translated(run, write):
    write("p.yaml", "rules:\n- {id: a, if: args.x, then: review}\n- {id: b, then: deny}\n- {id: c, then: allow}")
    *renames, allow = [found["fix"] for found in json.loads(run("check", "p.yaml", "--json")[1])["diagnostics"]]
    assert renames == ["change it to `when`", "change it to `escalate`", "change it to `block`"]
    assert "`unless`" in allow


def test_json_output_stays_text_whatever_a_file_holds_or_is_called(run, write):
    write("p.yaml", 'version: 1\n"ru\\u202eles": []')
    out = run("check", "p.yaml", "missing-\udcff.yaml", "--json")[1]
    assert out.rstrip("\n").isprintable()
    first, second = json.loads(out)["diagnostics"]
    assert "ru\u202eles" in first["message"] and second["file"] == "missing-<U+DCFF>.yaml"
