"""`test` passes what is true, fails what is not, and lets no slip through."""

import json
from xml.etree import ElementTree

import pytest

from tests.tools.authoring.conftest import POLICY

SMALL = "propose: refund, args: {amount: 5}"
LARGE = "propose: refund, args: {amount: 500}"


@pytest.fixture
def play(run, write):
    """Runs one case of these steps, each on its own line from line 4."""

    def play(*steps, flags=()):
        write("p.test.yaml", "cases:\n- name: it\n  steps:\n" + "".join(f"  - {{{step}}}\n" for step in steps))
        code, out, err = run("test", "p.yaml", *flags)
        return code, out + err

    return play


def test_a_case_can_halt_by_glob_and_forget(play, write):
    write(
        "p.yaml",
        """
        actions: {read: {remember: {opened: args.id}}, post: {}}
        rules: [{id: after-reading, action: post, when: size(memory.opened) > 0, then: block}]
    """,
    )
    code, out = play(
        "propose: read, args: {id: 1}",
        "halt: {tenant: 'def*'}, expect: {reason: recalled, granted: {id: 1}}",
        "propose: read, args: {id: 2}, expect: {rule: halt}",
        "resume: {tenant: 'def*', only: halt}",
        "propose: post, expect: {rule: after-reading}",
        "forget: {memory: opened, key: run}",
        "propose: post, expect: approve",
    )
    assert code == 0, out


@pytest.mark.parametrize(
    "ending", ["wait: 30m", "withdraw: {}, proposal: first", "propose: refund, args: {amount: 101}"]
)
def test_a_case_can_give_a_standing_approval_and_see_it_end(play, write, ending):
    write("p.yaml", POLICY.replace("timeout: 1h", "standing: 1h"))
    code, out = play(
        f"{LARGE}, id: first, expect: escalate",
        "review: approve, standing: {for: 30m, calls: 2, lower: amount}",
        "propose: refund, args: {amount: 150}, expect: {verdict: approve, reason: call 1 of 2}",
        ending,
        "propose: refund, args: {amount: 150}, expect: escalate",
    )
    assert code == 0, out


@pytest.mark.parametrize(
    ("step", "true", "false", "message"),
    [
        (LARGE, "escalate", "approve", "expected the verdict approve, but got escalate"),
        (LARGE, "escalated", "blocked", "expected the state blocked, but got escalated"),
        (LARGE, "{result: applied}", "{result: refused}", "expected the result refused"),
        (LARGE, "{rule: large}", "{rule: [large, daily]}", "finding from `daily`, but it made none"),
        (LARGE, "{rule: large}", "{rule: larg}", "no rule or budget `larg`; the nearest is `large`"),
        (LARGE, "{rule: large}", "{shadow: large}", "expected a shadow finding"),
        (LARGE, "{queue: default}", "{queue: finance}", "but got `default`"),
        (LARGE, "{reason: objects to}", "{reason: agrees}", "a reason with `agrees`"),
        (LARGE, "{suggestion: none}", "{suggestion: {amount: 100}}", "but got none"),
        (SMALL, "{granted: {amount: 5.0}}", "{granted: {amount: '5'}}", "expected a grant"),
        (SMALL, "{granted: {amount: 5}}", "{granted: {amout: null}}", "expected a grant"),
        (SMALL, "{budget: {id: daily, held: 5}}", "{budget: {id: daily, spent: 5}}", "expected 5 spent"),
        (SMALL, "{budget: {id: daily, spent: 0}}", "{budget: {id: dayly, spent: 0}}", "no budget `dayly`"),
        (SMALL, "{budget: {id: daily, key: agent, spent: 0}}", "{budget: {id: daily, key: agnet, spent: 0}}", "keys"),
        (SMALL + ", repeat: 3", "{budget: {id: daily, held: 15}}", "{budget: {id: daily, held: 5}}", "but got 15"),
        ("propose: refund, args: {amount: '5'}", "{suggestion: {amount: 5}}", "{suggestion: none}", '"amount":5'),
        (
            "propose: refund, args: {amount: 5, extra: 1}",
            "{suggestion: [{name: refund, args: {amount: 5}}]}",
            "{suggestion: [{name: refund}]}",
            "expected the suggestion",
        ),
    ],
)
def test_each_expectation_can_pass_and_can_fail(play, step, true, false, message):
    assert play(f"{step}, expect: {true}")[0] == 0
    code, out = play(f"{step}, expect: {false}")
    assert code == 1 and "p.test.yaml:4: " in out and message in out


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (f"{SMALL}, expct: approve", "change it to `expect`"),
        (f"{SMALL}, expect: aprove", "change it to `approve`"),
        (f"{SMALL}, expect: {{verdit: approve}}", "change it to `verdict`"),
        (f"{SMALL}, expect: {{verdict: approved}}", "change it to `approve`"),
        (f"{SMALL}, expect: {{verdict: null}}", "must be one of"),
        (f"{SMALL}, expect: {{verdict: block, verdict: approve}}", "already set"),
        (f"{SMALL}, expect: [approve]", "must be a mapping"),
        (f"{SMALL}, expect: {{}}", "`expect` is empty"),
        (f"{SMALL}, expect: null", "`expect` is empty"),
        (f"{SMALL}, expect: {{rule: []}}", "`rule` is empty"),
        (f"{SMALL}, expect: {{reason: ''}}", "must be text"),
        (f"{SMALL}, expect: {{granted: {{}}}}", "would accept anything"),
        (f"{SMALL}, expect: {{budget: {{id: daily}}}}", "expects nothing of the budget"),
        (f"{SMALL}, expect: {{budget: {{id: daily, spend: 0}}}}", "change it to `spent`"),
        (f"{SMALL}, verdict: block", "`verdict` is not a key"),
        (f"{SMALL}, wait: 1h, expect: approve", "has both"),
        (f"{SMALL}, repeat: 0, expect: block", "whole number"),
        (f"{SMALL}, each: [{{amount: 1}}], expect: block", "`each` is not a key"),
        ("propse: refund, expect: approve", "change it to `propose`"),
        ("propose: {refund: {amount: 1}}, expect: approve", "names no action"),
        ("propose: refund, args: {amount: 1,000}, expect: approve", "has no value"),
        ("propose: [{name: note}], args: {a: 1}, expect: approve", "carry their own"),
        ("outcome: failed, expect: failed", "nothing has been proposed"),
        ("cancel: nobody, expect: blocked", "no earlier proposal"),
        ("wait: 5", "has no unit"),
        ("at: 2027-01-05 10:00", "no time zone"),
        ("sleep: 5m", "does nothing"),
    ],
)
def test_a_mistake_in_a_case_is_named_with_its_line_and_a_fix(play, step, message):
    code, out = play(step)
    assert code == 2 and out.startswith("p.test.yaml:4: ") and message in out and "\n  fix: " in out


@pytest.mark.parametrize(
    "text", ["", "cases:", "cases: []", "tests: [1]", f"cases: [{{{SMALL}}}]", "cases: [{name: a}]"]
)
def test_a_file_that_could_not_fail_does_not_pass(run, write, text):
    write("p.test.yaml", text)
    assert run("test", "p.yaml")[0] == 2


def test_the_mistakes_of_the_policy_and_of_its_cases_come_together(run, write):
    write("p.yaml", "rulez: []")
    write("p.test.yaml", "cases:\n- {propose: a, expect: blok}\n- {propose: a, expect: aprove}")
    places = [line.split(": ")[0] for line in run("test", "p.yaml")[2].splitlines()[::2]]
    assert places == ["p.yaml:1", "p.test.yaml:2", "p.test.yaml:3"]


def test_a_step_that_only_sets_the_scene_must_work(play):
    assert "with no `expect` must be approved, but got escalate" in play(LARGE, f"{SMALL}, expect: approve")[1]
    assert "the review was refused" in play(SMALL, "review: approve, expect: approve")[1]
    assert "the outcome was ignored" in play(f"{LARGE}, expect: escalate", "outcome: failed")[1]
    assert "cannot go back" in play(f"{SMALL}, expect: approve", "at: 2020-01-01T00:00Z")[1]


def test_a_failure_says_which_repeat_failed_and_why(play):
    _, out = play("propose: refund, args: {amount: 100}, repeat: 20, expect: approve")
    assert "(on repeat 11 of 20)\n    block by daily: This costs 100" in out


def test_a_refusal_that_a_slip_could_explain_is_pointed_out(play):
    code, out = play("propose: refnud, expect: block")
    assert code == 0 and "p.test.yaml:4: warning: accidental-pass" in out and "`refnud`" in out
    assert "accidental" not in play("propose: refnud, expect: {rule: action.unknown}")[1]


def test_a_rule_that_only_failed_to_evaluate_has_not_been_reached(play, write):
    write("p.yaml", "default: approve\nrules: [{id: large, when: args.amount > 100, then: block}]")
    code, out = play("propose: refund, expect: {verdict: block, rule: large}", flags=["--strict"])
    assert code == 1 and "accidental-pass" in out and "Rules that no case made fire: large" in out


def test_steps_can_be_about_an_earlier_proposal(play):
    steps = (
        f"{LARGE}, id: first, expect: escalate",
        f"{LARGE}, id: second, expect: escalate",
        f"{SMALL}, id: first, expect: {{verdict: block, rule: input.id_reused}}",
        "halt: {}",
        "review: approve, proposal: first, expect: {result: refused, rule: halt, state: escalated}",
        "resume: {}",
        "review: approve, proposal: first, edit: [{name: refund, args: {amount: 7}}], expect: {granted: {amount: 7}}",
        "cancel: second, expect: {state: blocked, rule: cancelled}",
        "proposal: first, expect: approved",
    )
    code, out = play(*steps)
    assert code == 0, out


def test_what_no_case_reached_is_listed_and_fails_only_when_strict(play):
    code, out = play(f"{LARGE}, expect: escalate")
    assert code == 0 and "Budgets that no case ran out: daily" in out and "Rules that" not in out
    assert play(f"{LARGE}, expect: escalate", flags=["--strict", "--junit", "r.xml"])[0] == 1
    assert ElementTree.parse("r.xml").getroot().get("failures") == "1"


def test_reports_for_programs_keep_names_as_text(run, write):
    write(
        "p.test.yaml",
        r"""
        cases:
          - {name: "<b>&\e", propose: refund, each: [{amount: 1}, {amount: 500}], expect: approve}
        """,
    )
    code, out, _ = run("test", "p.yaml", "--json", "--junit", "out/r.xml")
    report, (suite,) = json.loads(out), ElementTree.parse("out/r.xml").getroot()
    assert (code, report["ok"]) == (1, False)
    assert [case["passed"] for case in report["policies"][0]["cases"]] == [True, False]
    assert report["policies"][0]["unreached"] == {"rules": [], "budgets": ["daily"]}
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert suite[1].get("name") == '<b>&<U+001B>: {"amount":500}' and "p.test.yaml:2" in suite[1][0].text


def test_cases_are_found_by_either_name_or_by_their_folder(run, write):
    assert "write them in p.test.yaml" in run("test", "p.yaml")[2]
    write("p.test.yml", "cases: [{name: Notes, propose: note, expect: approve}]")
    write("other.txt", "cases: [{propose: note, expect: block}]")
    for paths in (["p.yaml"], ["p.test.yml"], ["."], ["p.yaml", "p.test.yml"], ["p.yaml", "--match", "notes"]):
        assert run("test", *paths)[1].count("p.yaml: 1 passed, 0 failed.") == 1
    assert run("test", "p.yaml", "--cases", "other.txt")[0] == 1
    assert run("test", "p.yaml", "--match", "nothing")[0] == 2
