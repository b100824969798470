"""What `init` writes: a policy, its cases and the editor's schema."""

import os
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import orjson

from supervisor_stream.policy import policy_schema
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.authoring.suites import cases_beside

SCHEMA_FILE = "policy.schema.json"


class PolicyDraft(NamedTuple):
    """The text of a new policy, and of its cases if it has any."""

    policy: str
    cases: str | None = None


def starter() -> PolicyDraft:
    folder = files(__package__) / "starter"
    return PolicyDraft((folder / "policy.yaml").read_text("utf-8"), (folder / "policy.test.yaml").read_text("utf-8"))


def schema_text() -> str:
    return orjson.dumps(policy_schema(), option=orjson.OPT_INDENT_2).decode() + "\n"


def write_project(path: str, draft: PolicyDraft) -> list[Path]:
    """The files written, the policy first. A `path` with no suffix is a folder. Writes all of them or none."""
    policy = Path(path)
    if policy.is_dir() or not policy.suffix or path.endswith(("/", os.sep)):
        policy /= "policy.yaml"
    texts = {policy: f"# yaml-language-server: $schema=./{SCHEMA_FILE}\n{draft.policy}"}
    if draft.cases is not None:
        texts[cases_beside(policy)] = draft.cases
    if taken := [str(file) for file in texts if os.path.lexists(file)]:
        fix = "give another name or folder, as in `supervisor-stream init other.yaml`"
        raise SupervisorError(f"Nothing was written, because it would replace {' and '.join(taken)}.", fix=fix)
    if not os.path.lexists(schema := policy.with_name(SCHEMA_FILE)):  # policies in one folder share it
        texts[schema] = schema_text()

    written: list[Path] = []
    try:
        policy.parent.mkdir(parents=True, exist_ok=True)
        for file, text in texts.items():
            with file.open("x", encoding="utf-8") as stream:
                written.append(file)
                stream.write(text)
    except OSError as error:
        for file in written:
            file.unlink()
        message = f"{error.filename or policy} cannot be written: {error.strerror or error}."
        raise SupervisorError(message, fix="choose a folder that you can write to") from None
    return written
