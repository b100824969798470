"""The commands for writing a policy, which need no broker: `init`, `check`, `test` and `replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor_stream.cli.options import Json
from supervisor_stream.cli.output import ending_with_the_reader, print_json
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import visible

if TYPE_CHECKING:
    from supervisor_stream.policy import Diagnostic


def init(
    path: Annotated[str, typer.Argument(metavar="[PATH]", help="The policy to write, or its folder.")] = "policy.yaml",
    schema: Annotated[bool, typer.Option("--schema", help="Only print the policy file's JSON Schema.")] = False,
    from_python: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py:NAME", help="Repeatable. Draft it from an executor or a list of tools."),
    ] = None,
    from_mcp: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Repeatable. Draft it from what `mcp tools` saved.")
    ] = None,
    trust_read_only: Annotated[
        bool, typer.Option("--trust-read-only", help="Believe an MCP server that marks a tool read-only.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a starter policy with its tests, or draft one from your tools.

    Example: supervisor-stream init --from-python tools.py:executor

    No file is ever overwritten. A Python source, which may also be MODULE:NAME, is imported; no executor is started.
    """
    import shlex

    from supervisor_stream.tools.authoring.project import PolicyDraft, schema_text, starter, write_project

    if schema:
        typer.echo(schema_text().encode(), nl=False)
        return
    in_python, in_mcp = list(dict.fromkeys(from_python or ())), list(dict.fromkeys(from_mcp or ()))
    if in_python or in_mcp:
        from supervisor_stream.tools.authoring import sources
        from supervisor_stream.tools.authoring.drafts import draft_policy

        tools = [*map(sources.from_python, in_python), *map(sources.from_mcp, in_mcp)]
        draft = PolicyDraft(draft_policy(tools, trust_read_only=trust_read_only))
    else:
        draft = starter()
    written = write_project(path, draft)
    if as_json:
        print_json({"written": [visible(str(file)) for file in written]})
        return
    for file in written:
        print(visible(f"Wrote {file}"))
    policy = visible(shlex.quote(str(written[0])))
    if in_python or in_mcp:
        against = "".join(f" --against {visible(shlex.quote(given))}" for given in in_python + in_mcp)
        print("\nA tool with `risk: high` waits for a person. Adjust it, then:")
        print(f"  supervisor-stream check {policy}{against}")
        return
    print(f"\nPut your own actions in it, then:\n  supervisor-stream check {policy}\n  supervisor-stream test {policy}")


def check(
    policies: Annotated[
        list[str] | None, typer.Argument(metavar="FILE", help="Policies or NAME.test.yaml files. Default: policy.yaml.")
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="Repeatable. Compare with tools: FILE.py:NAME, MODULE:NAME or MCP's list."),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    as_json: Json = False,
) -> None:
    """Report every mistake in a policy, with its line and a fix.

    Example: supervisor-stream check policy.yaml

    Exits 1 if the policy would not load or disagrees with the tools, and 2 if a file cannot be read.
    """
    from supervisor_stream.tools.authoring.suites import check_file

    found = {policy: check_file(policy) for policy in policies or ["policy.yaml"]}
    compared = _compare(found, against) if against else {}
    every = [diagnostic for policy in found for diagnostic in (*found[policy], *compared.get(policy, ()))]
    failed = any(strict or diagnostic.severity == "error" for diagnostic in every)
    if as_json:
        print_json({"ok": not failed, "diagnostics": [diagnostic.to_json() for diagnostic in every]})
    else:
        for policy, diagnostics in found.items():
            errors = sum(diagnostic.severity == "error" for diagnostic in diagnostics)
            print(*diagnostics, visible(f"{policy} {_summary(errors, len(diagnostics) - errors)}"), sep="\n")
            if policy in compared:
                print(*compared[policy], visible(f"{policy} {_agreement(len(compared[policy]))}"), sep="\n")
    if any(diagnostic.code in ("unreadable-file", "encoding") for diagnostic in every):
        raise typer.Exit(2)
    if failed:
        raise typer.Exit(1)


def _compare(found: "dict[str, list[Diagnostic]]", against: list[str]) -> "dict[str, list[Diagnostic]]":
    from supervisor_stream.tools.authoring.disagreements import disagreements
    from supervisor_stream.tools.authoring.sources import from_either
    from supervisor_stream.tools.authoring.suites import is_cases_file

    policies = [policy for policy in found if not is_cases_file(Path(policy))]
    if not policies:
        raise SupervisorError("--against compares a policy with tools, and only test cases are given.")
    sources = [from_either(given) for given in dict.fromkeys(against)]
    loading = [policy for policy in policies if all(each.severity != "error" for each in found[policy])]
    return {policy: disagreements(policy, sources) for policy in loading}


def _agreement(count: int) -> str:
    return f"disagrees with the tools in {count} place{'s' * (count > 1)}." if count else "agrees with the tools."


def _summary(errors: int, warnings: int) -> str:
    counts = [f"{n} {noun}{'s' if n > 1 else ''}" for n, noun in ((errors, "error"), (warnings, "warning")) if n]
    if errors:
        return f"does not load: {' and '.join(counts)}."
    return f"loads, with {counts[0] if counts else 'no warnings'}."


def test(
    policies: Annotated[
        list[str] | None, typer.Argument(metavar="POLICY", help="Policies, or a folder of them. Default: policy.yaml.")
    ] = None,
    cases: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Repeatable. Default: NAME.test.yaml beside NAME.yaml.", show_default=False),
    ] = None,
    match: Annotated[str, typer.Option(metavar="TEXT", help="Run only the cases with this in their names.")] = "",
    junit: Annotated[str | None, typer.Option(metavar="FILE", help="Also write JUnit XML here.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings and unreached rules too.")] = False,
    as_json: Json = False,
) -> None:
    """Run a policy's test cases, with no broker.

    Example: supervisor-stream test policy.yaml --junit report.xml

    Exits 1 if a case fails, and 2 if the policy or its cases do not load.
    """
    from supervisor_stream.tools.authoring.suites import run_suites, to_json, to_text, write_junit

    suites = run_suites(policies or ["policy.yaml"], cases or [], match)
    passed = all(suite.passed(strict=strict) for suite in suites)
    if as_json:
        print_json({"ok": passed, "policies": [to_json(suite) for suite in suites]})
    else:
        print("\n\n".join(map(to_text, suites)))
    if junit is not None:
        write_junit(suites, junit, strict=strict)
    if not passed:
        if not as_json and not any(suite.failed for suite in suites):
            print("With --strict, a warning or an unreached rule or budget is a failure.")
        raise typer.Exit(1)


def replay(
    events: Annotated[str, typer.Argument(metavar="EVENTS", help="JSON Lines, or - for standard input.")],
    policy: Annotated[str, typer.Option(metavar="FILE", help="The policy to judge by.")] = "policy.yaml",
    as_json: Json = False,
) -> None:
    """Judge a file of events as the processor would, with no broker.

    Example: supervisor-stream replay --policy policy.yaml events.jsonl

    A line is a proposal, or {"at": TIME, "topic": "proposals" | "commands" | "outcomes", "value": {...}}.
    `at` is optional, and alone it only moves the clock. Exits 0 whatever the verdicts are.
    """
    from supervisor_stream.policy import load_policy
    from supervisor_stream.tools.authoring.replay import print_replay

    with ending_with_the_reader():
        print_replay(load_policy(policy), events, as_json=as_json)
