"""Text or a file in; a policy, or every mistake in it, out."""

import os

from supervisor_stream.policy.build import build_policy
from supervisor_stream.policy.definitions import with_definitions_expanded
from supervisor_stream.policy.diagnostics import Diagnostic, PolicyError, Report
from supervisor_stream.policy.encoding import normalize, read_text
from supervisor_stream.policy.layout import POLICY
from supervisor_stream.policy.lint import lint, without_accepted
from supervisor_stream.policy.model import Policy
from supervisor_stream.policy.outline import Outline
from supervisor_stream.policy.references import check_references
from supervisor_stream.policy.yaml_reader import read_yaml


def parse_policy(text: str, name: str = "policy") -> Policy:
    """Raises `PolicyError`, in which `name` stands for the file."""
    text = normalize(text)
    report = Report(name)
    outline = _read(text, report)
    report.raise_errors()
    return build_policy(text, outline)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Raises `PolicyError`, also for a file that cannot be read."""
    return parse_policy(read_text(path), os.fspath(path))


def check_policy(path: str | os.PathLike[str]) -> list[Diagnostic]:
    """Errors and warnings, in line order. The file loads if none is an error."""
    try:
        return check_text(read_text(path), os.fspath(path))
    except PolicyError as error:
        return error.diagnostics


def check_text(text: str, name: str = "policy") -> list[Diagnostic]:
    report = Report(name)
    try:
        lint(_read(text, report), report)
    except PolicyError as error:
        return error.diagnostics
    return without_accepted(report.diagnostics, text)


def _read(text: str, report: Report) -> Outline:
    document = read_yaml(text, report)
    if document.value is None or document.value == {}:
        fix = "write a policy, or run `supervisor-stream init` for one to start from"
        raise report.fatal(1, "empty-file", "the file holds no policy", fix)
    root = POLICY.read(with_definitions_expanded(document, report), "policy", report)
    if root is None:
        report.raise_errors()
    outline = Outline(root)
    check_references(outline, report)
    return outline
