"""Taking other tenants' data out of the records that all tenants share."""

import io
from collections.abc import Collection

from msgspec import Raw
from msgspec.structs import replace
from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode

from supervisor_stream.core.history import policy_text
from supervisor_stream.protocol.audit import AuditRecord, LiveGrants
from supervisor_stream.protocol.codec import encode


def redacted(record: AuditRecord, tenants: Collection[str]) -> AuditRecord | None:
    """The record with nothing of other tenants in it, or None if there was nothing to take out."""
    if record.kind == "policy":
        text = _without_other_tenants(policy_text(record), tenants)
        return None if text is None else replace(record, input=Raw(encode({"text": text})))
    if record.kind == "note":
        return replace(record, input=Raw())
    if record.live_grants is not None and record.tenant not in tenants:
        grants = [grant for grant in record.live_grants.grants if grant.tenant in tenants]
        if len(grants) < record.live_grants.count:
            last = max((grant.expires_at for grant in grants), default=None)
            live = LiveGrants(count=len(grants), last_expires_at=last, grants=grants)
            return replace(record, live_grants=live, reason="")  # the reason counts them too
    return None


def _without_other_tenants(text: str, tenants: Collection[str]) -> str | None:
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
