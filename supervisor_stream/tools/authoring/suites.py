"""Finding a policy's test cases, running them, and reporting the results as text, JSON or JUnit XML."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from supervisor_stream.policy import Diagnostic, Policy, PolicyError, check_policy, load_policy
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import visible
from supervisor_stream.tools.authoring.case_runner import (
    CaseRunner,
    ImpossibleStep,
    Observed,
    accidental_passes,
    failed_to_evaluate,
    mismatches,
)
from supervisor_stream.tools.authoring.cases import Case, CaseStep, read_cases

_MARK = ".test"
_SUFFIXES = (".yaml", ".yml")

_UNREACHED = {"rules": "Rules that no case made fire", "budgets": "Budgets that no case ran out"}


@dataclass(slots=True)
class CaseResult:
    name: str
    file: str
    line: int
    failures: list[tuple[int, str]] = field(default_factory=list)
    """The line and message of each, all from the first step that failed."""
    happened: list[str] = field(default_factory=list)
    """What came of that step."""
    warnings: list[Diagnostic] = field(default_factory=list)
    fired: set[str] = field(default_factory=set)
    took_s: float = 0


@dataclass(slots=True)
class Suite:
    policy: str
    results: list[CaseResult]
    unreached: dict[str, list[str]] | None
    """The `rules` that never fired and the `budgets` that never ran out. None if only some cases were run."""

    @property
    def warnings(self) -> list[Diagnostic]:
        return list(dict.fromkeys(warning for result in self.results for warning in result.warnings))

    @property
    def failed(self) -> list[CaseResult]:
        return [result for result in self.results if result.failures]

    @property
    def has_gaps(self) -> bool:
        return bool(self.warnings) or any((self.unreached or {}).values())

    def passed(self, *, strict: bool) -> bool:
        return not self.failed and not (strict and self.has_gaps)


def is_cases_file(path: Path) -> bool:
    return path.stem.endswith(_MARK)


def cases_beside(policy: Path) -> Path:
    return _either_suffix(policy, policy.stem + _MARK)


def check_file(path: str) -> list[Diagnostic]:
    """The mistakes in a policy or, going by its name, in a file of cases."""
    if not is_cases_file(Path(path)):
        return check_policy(path)
    try:
        read_cases(path)
    except PolicyError as error:
        return error.diagnostics
    return []


def run_suites(paths: Sequence[str], cases_files: Sequence[str] = (), match: str = "") -> list[Suite]:
    """A path is a policy, its cases or a folder. Raises `SupervisorError`, with every mistake, before any case runs."""
    loaded, mistakes = [], []
    for path in dict.fromkeys(policy for given in paths for policy in _policies(Path(given))):
        files: dict[str, list[Case]] = {}
        try:
            policy = load_policy(path)
        except PolicyError as error:
            mistakes += error.diagnostics
        else:
            loaded.append((str(path), policy, files))
        for file in cases_files or _conventional_cases(path):
            try:
                files[file] = read_cases(file)
            except PolicyError as error:
                mistakes += error.diagnostics
    if mistakes:
        raise PolicyError(list(dict.fromkeys(mistakes)))
    suites = [_run_suite(path, policy, files, match) for path, policy, files in loaded]
    if not any(suite.results for suite in suites):
        raise SupervisorError(f"No case has `{match}` in its name.", fix="change --match, or leave it out")
    return [suite for suite in suites if suite.results]


def _either_suffix(path: Path, stem: str) -> Path:
    candidates = [path.parent / (stem + suffix) for suffix in sorted(_SUFFIXES, key=path.suffix.__ne__)]
    return next(filter(Path.exists, candidates), candidates[0])


def _policies(path: Path) -> list[Path]:
    files = [path]
    if path.is_dir():
        files = sorted(file for suffix in _SUFFIXES for file in path.glob(f"*{_MARK}{suffix}"))
        if not files:
            raise SupervisorError(f"{path} holds no NAME.test.yaml.", fix="name a policy, or run `init` to start one")
    return [_either_suffix(file, file.stem.removesuffix(_MARK)) if is_cases_file(file) else file for file in files]


def _conventional_cases(policy: Path) -> list[str]:
    if (file := cases_beside(policy)).exists():
        return [str(file)]
    if policy.exists():
        raise SupervisorError(f"{policy} has no test cases.", fix=f"write them in {file}, or name a file with --cases")
    return []


def _run_suite(path: str, policy: Policy, files: dict[str, list[Case]], match: str) -> Suite:
    chosen = [(file, case) for file, cases in files.items() for case in cases if match.lower() in case.name.lower()]
    results = [_run_case(policy, file, case) for file, case in chosen]
    fired = {rule for result in results for rule in result.fired}
    unreached = {
        "rules": [rule for rule in policy.rules if rule not in fired],
        "budgets": [budget for budget in policy.budgets if budget not in fired],
    }
    return Suite(path, results, None if match else unreached)


def _run_case(policy: Policy, file: str, case: Case) -> CaseResult:
    started_s, runner, result = time.monotonic(), CaseRunner(policy, case), CaseResult(case.name, file, case.line)
    for step in case.steps:
        try:
            _run_step(runner, step, result)
        except ImpossibleStep as cause:
            result.failures = [(step.line, str(cause))]
        if result.failures:
            break
    result.fired = {finding.rule for finding in runner.findings if not failed_to_evaluate(finding)}
    result.took_s = time.monotonic() - started_s
    return result


def _run_step(runner: CaseRunner, step: CaseStep, result: CaseResult) -> None:
    repeats = step.values.get("repeat", 1)
    for turn in range(1, repeats + 1):
        got = runner.take_step(step)
        if failures := list(mismatches(step, got, runner, last=turn == repeats)):
            when = f" (on repeat {turn} of {repeats})" if repeats > 1 else ""
            result.failures, result.happened = [(line, text + when) for line, text in failures], _what_happened(got)
            return
    for cause, fix in accidental_passes(step, got):
        message = f"this step may pass by accident. {cause}"
        result.warnings.append(Diagnostic(result.file, step.line, "warning", "accidental-pass", message, fix))


def _what_happened(got: Observed) -> list[str]:
    lines = [f"{finding.verdict} by {finding.rule}: {finding.reason}" for finding in got.findings]
    lines += [f"in shadow, {finding.verdict} by {finding.rule}: {finding.reason}" for finding in got.shadow]
    told = any(finding.reason in got.reason for finding in got.findings) and got.result != "refused"
    return lines if told or not got.reason else [got.reason, *lines]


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
            "file": visible(result.file),
            "line": result.line,
            "passed": not result.failures,
            "failures": [{"line": line, "message": message} for line, message in result.failures],
            "happened": result.happened,
        }
        for result in suite.results
    ]
    warnings = [warning.to_json() for warning in suite.warnings]
    return {"policy": visible(suite.policy), "cases": cases, "warnings": warnings, "unreached": suite.unreached}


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


def _explanation(result: CaseResult) -> list[str]:
    lines = [f"{result.file}:{line}: {message}" for line, message in result.failures]
    return [visible(line) for line in (*lines, *(f"  {line}" for line in result.happened))]


def _gaps(suite: Suite) -> list[str]:
    unreached = [f"{_UNREACHED[kind]}: {', '.join(ids)}" for kind, ids in (suite.unreached or {}).items() if ids]
    return [*map(str, suite.warnings), *map(visible, unreached)]
