"""Test results as text, JSON and JUnit XML."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from supervisor_stream.authoring.suites import Result, Suite
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import visible

_UNREACHED = {"rules": "Rules that no case made fire", "budgets": "Budgets that no case ran out"}


def to_text(suite: Suite) -> str:
    lines = []
    for result in suite.failed:
        lines += [f"FAIL {visible(result.name)}", *(f"  {line}" for line in _explanation(result)), ""]
    lines += _gaps(suite)
    failed = len(suite.failed)
    lines.append(visible(f"{suite.policy}: {len(suite.results) - failed} passed, {failed} failed."))
    if suite.unreached is not None and not any(suite.unreached.values()):
        lines[-1] += " Every rule and budget was reached."
    return "\n".join(lines)


def to_json(suite: Suite) -> dict[str, Any]:
    cases = [
        {
            "name": result.name,
            "file": result.file,
            "line": result.line,
            "passed": not result.failures,
            "failures": [{"line": line, "message": message} for line, message in result.failures],
            "happened": result.happened,
        }
        for result in suite.results
    ]
    warnings = [warning.to_json() for warning in suite.warnings]
    return {"policy": suite.policy, "cases": cases, "warnings": warnings, "unreached": suite.unreached}


def write_junit(suites: Sequence[Suite], path: str, *, strict: bool) -> None:
    root = ElementTree.Element("testsuites")
    for suite in suites:
        name = visible(suite.policy)
        element = ElementTree.SubElement(root, "testsuite", name=name, errors="0")
        for result in suite.results:
            where = {"file": visible(result.file), "line": str(result.line), "time": f"{result.took_s:.3f}"}
            case = ElementTree.SubElement(element, "testcase", where, name=visible(result.name), classname=name)
            if result.failures:
                _fail(case, visible(result.failures[0][1]), _explanation(result))
        if strict and suite.has_gaps:
            # Otherwise the report would show no reason for the failed job.
            case = ElementTree.SubElement(element, "testcase", name="--strict", classname=name)
            _fail(case, "the cases leave gaps", _gaps(suite))
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        element.set("failures", str(len(element.findall(".//failure"))))
    ElementTree.indent(root)
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror or error}."
        raise SupervisorError(message, fix="give --junit another path") from None


def _fail(case: ElementTree.Element, message: str, lines: list[str]) -> None:
    ElementTree.SubElement(case, "failure", message=message).text = "\n".join(lines)


def _explanation(result: Result) -> list[str]:
    lines = [f"{result.file}:{line}: {message}" for line, message in result.failures]
    return [visible(line) for line in (*lines, *(f"  {line}" for line in result.happened))]


def _gaps(suite: Suite) -> list[str]:
    unreached = [f"{_UNREACHED[kind]}: {', '.join(ids)}" for kind, ids in (suite.unreached or {}).items() if ids]
    return [*map(str, suite.warnings), *map(visible, unreached)]
