"""The commands for writing a policy, which need no broker: `init`, `check`, `test` and `replay`."""

from typing import Annotated

import typer

from supervisor_stream.cli.options import Json
from supervisor_stream.cli.output import ending_with_the_reader, print_json
from supervisor_stream.protocol.text import visible


def init(
    path: Annotated[str, typer.Argument(metavar="[PATH]", help="The policy to write, or its folder.")] = "policy.yaml",
    schema: Annotated[bool, typer.Option("--schema", help="Only print the policy file's JSON Schema.")] = False,
    from_mcp: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draft it from a tool list that `mcp tools` saved.")
    ] = None,
    trust_read_only: Annotated[
        bool, typer.Option("--trust-read-only", help="In that draft, approve what the server marks read-only.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a starter policy, its tests and a schema for editors.

    Example: supervisor-stream init

    No file is ever overwritten.
    """
    import shlex

    from supervisor_stream.tools.authoring.drafts import draft_policy, schema_text, starter, write_project

    if schema:
        typer.echo(schema_text().encode(), nl=False)
        return
    if from_mcp is not None:
        from supervisor_stream.gateways.mcp.catalogue import action_prefix, load

        catalogue = load(from_mcp)
        actions = {action_prefix(catalogue.server) + tool["name"]: tool for tool in catalogue.tools}
        draft = draft_policy(catalogue.server, actions, trust_read_only=trust_read_only)
    else:
        draft = starter()
    written = write_project(path, draft)
    if as_json:
        print_json({"written": [visible(str(file)) for file in written]})
        return
    for file in written:
        print(visible(f"Wrote {file}"))
    policy = visible(shlex.quote(str(written[0])))
    if from_mcp is not None:
        print(f"\nA tool with `risk: high` waits for a person. Adjust it, then:\n  supervisor-stream check {policy}")
        return
    print(f"\nPut your own actions in it, then:\n  supervisor-stream check {policy}\n  supervisor-stream test {policy}")


def check(
    policies: Annotated[
        list[str] | None, typer.Argument(metavar="FILE", help="Policies or NAME.test.yaml files. Default: policy.yaml.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    as_json: Json = False,
) -> None:
    """Report every mistake in a policy, with its line and a fix.

    Example: supervisor-stream check policy.yaml

    Exits 1 if the policy would not load, and 2 if the file cannot be read.
    """
    from supervisor_stream.tools.authoring.suites import check_file

    found = {policy: check_file(policy) for policy in policies or ["policy.yaml"]}
    every = [diagnostic for diagnostics in found.values() for diagnostic in diagnostics]
    failed = any(strict or diagnostic.severity == "error" for diagnostic in every)
    if as_json:
        print_json({"ok": not failed, "diagnostics": [diagnostic.to_json() for diagnostic in every]})
    else:
        for policy, diagnostics in found.items():
            errors = sum(diagnostic.severity == "error" for diagnostic in diagnostics)
            print(*diagnostics, visible(f"{policy} {_summary(errors, len(diagnostics) - errors)}"), sep="\n")
    if any(diagnostic.code in ("unreadable-file", "encoding") for diagnostic in every):
        raise typer.Exit(2)
    if failed:
        raise typer.Exit(1)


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
