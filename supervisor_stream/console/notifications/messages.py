"""What is sent about a proposal: a Standard Webhooks request, or a Slack message."""

from datetime import UTC, datetime
from html import escape
from typing import Any

from standardwebhooks import Webhook

from supervisor_stream.console.backend import Console
from supervisor_stream.console.proposals import shown_actions
from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.protocol.codec import encode, fingerprint
from supervisor_stream.protocol.text import shorten, visible
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.tools.audit.wording import printable_json, when

_JSON = {"Content-Type": "application/json"}
# Slack refuses a block of over 3,000 characters, and escaping can make a line five times as long.
_SLACK_BLOCK_LENGTH = 3_000
_LINE_LENGTH = 500
_LISTED_STEPS = 5


def webhook(console: Console, entry: ProposalEntry, secret: bytes) -> tuple[bytes, dict[str, str]]:
    data, now = _facts(console, entry), datetime.now(UTC)
    data["text"] = "\n".join([_headline(data), *_lines(data), data["url"]])
    kind = "escalation.opened" if entry.escalation else "step.unknown"
    at = from_ms(entry.escalation.issued_ms) if entry.escalation else now
    body = printable_json(encode({"type": kind, "timestamp": at, "data": data}))
    identity = [console.settings.connection.prefix, entry.tenant, entry.id, entry.token, data.get("digest", entry.step)]
    message_id = f"msg_{fingerprint(identity)}"
    return body.encode(), _JSON | {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(message_id, now, body),
    }


def slack(console: Console, entry: ProposalEntry) -> tuple[bytes, dict[str, str]]:
    """An agent's text goes only in `plain_text` blocks, in which Slack reads no mention, link or style."""
    data = _facts(console, entry)
    headline = escape(_headline(data), quote=False)
    link = f"<{escape(data['url'], quote=False)}|Open it in the console>"
    if len(link) > _SLACK_BLOCK_LENGTH:
        link = f"<{console.settings.url}|Open the console>"
    texts: list[dict[str, Any]] = [
        {"type": "plain_text", "text": text, "emoji": False}
        for text in (headline, *(escape(line, quote=False) for line in _lines(data)))
    ]
    texts.append({"type": "mrkdwn", "text": link, "verbatim": True})
    blocks = [{"type": "section", "text": text} for text in texts]
    return encode({"text": headline, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}), _JSON


def _facts(console: Console, entry: ProposalEntry) -> dict[str, Any]:
    facts: dict[str, Any] = {
        name: getattr(entry, name) for name in ("tenant", "id", "agent", "run", "intent", "reason")
    }
    facts["url"] = console.link(entry.tenant, entry.id)
    facts["actions"] = [
        {"name": a.name, "args": {k: v for k, v in a.args.items() if k not in a.hidden}, "hidden": a.hidden}
        for a in shown_actions(console, entry.tenant, entry.actions)
    ]
    if (escalation := entry.escalation) is None:
        key = entry.idempotency_key(entry.step)
        return facts | {"step": entry.step, "executor": entry.executor, "idempotency_key": key}
    queues = [quorum.queue for quorum in escalation.quorums]
    return facts | {"queues": queues, "digest": escalation.digest, "expires_at": from_ms(entry.due_ms or 0)}


def _headline(facts: dict[str, Any]) -> str:
    """It holds nothing that an agent wrote."""
    if "queues" in facts:
        return _line(f"Review needed from {', '.join(facts['queues'])}, by {when(facts['expires_at'])}")
    return _line(f"Did it happen? The outcome of step {facts['step']} is unknown, in the executor {facts['executor']}")


def _lines(facts: dict[str, Any]) -> list[str]:
    steps = [(n, action) for n, action in enumerate(facts["actions"]) if facts.get("step", n) == n]
    lines = [f"Intent: {facts['intent']}"] if facts["intent"] else []
    lines += [f"Step {n}: {action['name']} {encode(action['args']).decode()}" for n, action in steps[:_LISTED_STEPS]]
    lines += [f"… and {len(steps) - _LISTED_STEPS} more"] if len(steps) > _LISTED_STEPS else []
    lines += [f"Why: {facts['reason']}", f"Proposal {facts['id']}, by {facts['agent']}, for {facts['tenant']}"]
    return [_line(line) for line in lines]


def _line(text: str) -> str:
    return shorten(visible(text[: _LINE_LENGTH + 1]), _LINE_LENGTH)
