"""The records that several tenants share, and taking the others' data out of them."""

import io
from collections.abc import Container

from msgspec import Raw
from msgspec.structs import replace
from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode

from supervisor_stream.protocol.audit import AuditRecord, LiveGrants, PolicyText, input_of
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import Halt, Resume
from supervisor_stream.protocol.globs import is_glob, selects


def is_for_many(record: AuditRecord) -> bool:
    """Whether it is a halt or a resume whose tenant is a glob. In any other record, `?` or `*` is part of a name."""
    if record.kind != "command" or not is_glob(record.tenant or ""):
        return False
    return isinstance(input_of(record), Halt | Resume)


def is_shared_with(record: AuditRecord, tenants: list[str]) -> bool:
    """Whether it bears on one of these without being its own: a policy, a sweep, a note, or a halt of many."""
    if record.tenant is None:
        return record.kind in ("policy", "timer", "note")
    return is_for_many(record) and any(selects(record.tenant, tenant) for tenant in tenants)


def redacted(record: AuditRecord, tenants: Container[str]) -> AuditRecord | None:
    """The record with nothing of other tenants in it, or None if there was nothing to take out."""
    if record.kind == "policy" and isinstance(given := input_of(record), PolicyText):
        text = _without_other_tenants(given.text, tenants)
        return None if text is None else replace(record, input=Raw(encode(replace(given, text=text))))
    if record.kind in ("policy", "note"):
        return replace(record, input=Raw())
    if not is_for_many(record):
        return None
    live = record.live_grants
    if live is not None:
        grants = [grant for grant in live.grants if grant.tenant in tenants]
        last = max((grant.expires_at for grant in grants), default=None)
        live = LiveGrants(count=len(grants), last_expires_at=last, grants=grants)
    # Each of these may tell of other tenants' names, grants or halts, even by being empty.
    return replace(record, live_grants=live, unmatched=[], still_blocking=[], reason="")


def _without_other_tenants(text: str, tenants: Container[str]) -> str | None:
    # Nodes keep each scalar as it was spelt, so no number is rounded. Comments, which may be about others, go.
    yaml = YAML(typ="safe", pure=True)
    root = yaml.compose(text)
    found = False
    for key, section in root.value:
        if key.value == "tenants" and isinstance(section, MappingNode):
            kept = [(name, settings) for name, settings in section.value if name.value in tenants]
            found |= len(kept) < len(section.value)
            section.value = kept
    if not found:
        return None
    written = io.StringIO()
    yaml.serialize(root, written)
    return written.getvalue()
