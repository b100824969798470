"""What is sent about a notice: a Standard Webhooks request, or a Slack message."""

from collections import Counter
from datetime import UTC, datetime
from html import escape
from typing import Any
from urllib.parse import urlencode

from standardwebhooks import Webhook

from supervisor_stream.console.backend import Console
from supervisor_stream.console.notifications.notices import AnyNotice, BudgetNotice, Kind, Notice
from supervisor_stream.console.proposals import shown_actions
from supervisor_stream.console.wording import masks_in_words
from supervisor_stream.protocol.codec import encode, fingerprint
from supervisor_stream.protocol.text import shorten, visible
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.tools.audit.wording import printable_json, when

_JSON = {"Content-Type": "application/json"}
# Slack refuses a block of over 3,000 characters, and escaping can make a line five times as long.
_SLACK_BLOCK_LENGTH = 3_000
_LINE_LENGTH = 500
_LISTED_STEPS = 5
_LISTED_GROUPS = 10
_OPENINGS: dict[Kind, str] = {
    "escalation.opened": "Review needed from {queues}",
    "escalation.reminder": "Reminder: review still needed from {queues}",
    "escalation.handed_over": "Handed over to {people}: review needed for {queues}",
}
_COUNTED: dict[Kind, str] = {
    "escalation.opened": "New reviews needed from {queues}: {count:,}",
    "escalation.reminder": "Reviews still needed from {queues}: {count:,}",
    "escalation.handed_over": "Handed over to {people}: {count:,}",
    "step.unknown": "Steps whose outcome is unknown: {count:,}",
}


def webhook(console: Console, notice: AnyNotice, secrets: list[bytes]) -> tuple[bytes, dict[str, str]]:
    at = now = datetime.now(UTC)
    identity: list[Any] = [console.settings.connection.prefix]
    if isinstance(notice, BudgetNotice):
        alarm, data = notice.alarm, notice.facts | {"url": _budget_link(console, notice)}
        data["text"] = "\n".join([_line(notice.headline), _line(notice.line), data["url"]])
        identity += [alarm.tenant, alarm.budget, alarm.key, notice.kind, alarm.until_ms]
    else:
        entry, data = notice.entry, _facts(console, notice)
        data["text"] = "\n".join([_headline(notice, data), *_lines(data), data["url"]])
        at = from_ms(notice.due_ms or entry.escalation.issued_ms) if entry.escalation else now
        identity += [entry.tenant, entry.id, entry.token, data.get("digest", entry.step)]
        identity += [notice.kind, notice.due_ms] if notice.due_ms else []
    body = printable_json(encode({"type": notice.kind, "timestamp": at, "data": data}))
    message_id = f"msg_{fingerprint(identity)}"
    return body.encode(), _JSON | {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(Webhook(secret).sign(message_id, now, body) for secret in secrets),
    }


def slack(console: Console, alike: list[AnyNotice]) -> tuple[bytes, dict[str, str]]:
    """An agent's text goes only in `plain_text` blocks, in which Slack reads no mention, link or style."""
    notices = [notice for notice in alike if isinstance(notice, Notice)]
    if not notices:
        headline, lines, links = _of_budgets(console, [one for one in alike if isinstance(one, BudgetNotice)])
    elif len(notices) == 1:
        data = _facts(console, notices[0])
        headline, lines, links = _headline(notices[0], data), _lines(data), {"Open it in the console": data["url"]}
    else:
        headline, lines, links = _summary(console, notices)
    link = " · ".join(f"<{escape(url, quote=False)}|{label}>" for label, url in links.items())
    if len(link) > _SLACK_BLOCK_LENGTH:
        link = f"<{console.settings.url}|Open the console>"
    texts: list[dict[str, Any]] = [
        {"type": "plain_text", "text": escape(line, quote=False), "emoji": False} for line in (headline, *lines)
    ]
    texts.append({"type": "mrkdwn", "text": link, "verbatim": True})
    blocks = [{"type": "section", "text": text} for text in texts]
    return encode({"text": texts[0]["text"], "blocks": blocks, "unfurl_links": False, "unfurl_media": False}), _JSON


def _of_budgets(console: Console, notices: list[BudgetNotice]) -> tuple[str, list[str], dict[str, str]]:
    if len(notices) == 1:
        (one,) = notices
        return _line(one.headline), [_line(one.line)], {"Open it in the console": _budget_link(console, one)}
    lines = [_line(f"{one.headline}: {one.line}") for one in notices[:_LISTED_GROUPS]]
    lines += [f"… and {len(notices) - len(lines):,} more"] * (len(notices) > len(lines))
    return f"Warnings about budgets: {len(notices):,}", lines, {"Open the budgets": f"{console.settings.url}/budgets"}


def _budget_link(console: Console, notice: BudgetNotice) -> str:
    query = urlencode({"tenant": notice.alarm.tenant, "budget": notice.alarm.budget})
    return f"{console.settings.url}/budgets?{query}"


def _summary(console: Console, notices: list[Notice]) -> tuple[str, list[str], dict[str, str]]:
    """A burst's headline, which holds nothing that an agent wrote, its lines and its links."""
    parts, links = [], {}
    for kind in _COUNTED:
        if some := [notice for notice in notices if notice.kind == kind]:
            queues = ", ".join(dict.fromkeys(queue for notice in some for queue in notice.queues))
            people = ", ".join(dict.fromkeys(who for notice in some for who in notice.reviewers))
            parts.append(_COUNTED[kind].format(count=len(some), queues=queues, people=people))
    entries = {notice.entry.key: notice.entry for notice in notices}.values()
    if deadlines_ms := [entry.due_ms or 0 for entry in entries if entry.escalation]:
        parts.append(f"The first is due by {when(from_ms(min(deadlines_ms)))}")
        links["Open the inbox"] = f"{console.settings.url}/?by=agent,action,rule"
    if len(deadlines_ms) < len(entries):
        links["Open the unknown steps"] = f"{console.settings.url}/unknown"
    alike = Counter(
        f"{', '.join(dict.fromkeys(action.name for action in entry.actions))}, by {entry.agent}, for {entry.tenant}"
        for entry in entries
    )
    listed = alike.most_common(_LISTED_GROUPS)
    lines = [_line(f"{count:,} of {what}") for what, count in listed]
    more = len(entries) - sum(count for _, count in listed)
    return _line(". ".join(parts)), lines + [f"… and {more:,} more"] * bool(more), links


def _facts(console: Console, notice: Notice) -> dict[str, Any]:
    entry = notice.entry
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
    facts |= {"queues": notice.queues, "reviewers": list(dict.fromkeys(notice.reviewers))}
    return facts | {"digest": escalation.digest, "expires_at": from_ms(entry.due_ms or 0)}


def _headline(notice: Notice, facts: dict[str, Any]) -> str:
    """It holds nothing that an agent wrote."""
    if "queues" in facts:
        opening = _OPENINGS[notice.kind].format(queues=", ".join(notice.queues), people=", ".join(facts["reviewers"]))
        return _line(f"{opening}, by {when(facts['expires_at'])}")
    return _line(f"Did it happen? The outcome of step {facts['step']} is unknown, in the executor {facts['executor']}")


def _lines(facts: dict[str, Any]) -> list[str]:
    steps = [(n, action) for n, action in enumerate(facts["actions"]) if facts.get("step", n) == n]
    lines = [f"Intent: {facts['intent']}"] if facts["intent"] else []
    lines += [f"Step {n}: {action['name']} {encode(action['args']).decode()}" for n, action in steps[:_LISTED_STEPS]]
    lines += [f"… and {len(steps) - _LISTED_STEPS} more"] if len(steps) > _LISTED_STEPS else []
    lines += [f"Why: {facts['reason']}", f"Proposal {facts['id']}, by {facts['agent']}, for {facts['tenant']}"]
    return [_line(line) for line in lines]


def _line(text: str) -> str:
    return shorten(visible(masks_in_words(text)[: _LINE_LENGTH + 1]), _LINE_LENGTH)
