"""Warnings: things that load, but probably do not do what their author expects."""

import re
from collections.abc import Iterable

from supervisor_stream.policy.comparisons import check_comparisons
from supervisor_stream.policy.defaults import default_of, refused_defaults
from supervisor_stream.policy.diagnostics import Diagnostic, Report, listing, quote, respell
from supervisor_stream.policy.field_types import Section
from supervisor_stream.policy.parsed import ParsedPolicy, Use, names_read
from supervisor_stream.policy.schema import DEFAULT_RETENTION_MS, DEFAULT_REVIEW_TIMEOUT_MS
from supervisor_stream.policy.targets import check_targets
from supervisor_stream.policy.time_formats import MAX_DURATION_MS
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.globs import Glob, NameIndex, is_glob

_CLAIMS = ("run", "branch", "intent", "context")
_STOP_LIMITS = ("max_steps", "max_repeats", "max_refusals", "max_duration")
_SCOPE_TEST = re.compile(r"""(["'])([^"'\\]{1,256})\1\s+in\s+scopes\b""")
_ABSENCE_TEST = re.compile(r"!\s*has\(args\.(\w+)\)|\bargs\.(\w+)\s*==\s*null\b")
_BARE_PLACEHOLDER = re.compile(r"\{+ ?((?:args|vars|let)\.[\w.]+|agent|tenant|action) ?\}+")
_ACCEPTED = re.compile(r"#\s*check:\s*ignore\s+([\w, -]+)")
_TYPE_SETTERS = frozenset({"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref", "not"})
_NEEDS_A_TYPE = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern"}
    | {"format", "items", "minItems", "maxItems", "properties", "required"}
)


def lint(parsed: ParsedPolicy, report: Report) -> None:
    for judge in parsed.judges:
        _check_conditions(judge, report)
        _check_idle_keys(judge, report)
        _check_reason(judge, report)
    _check_scopes(parsed, report)
    _check_action_names(parsed, report)
    _check_untyped_arguments(parsed, report)
    _check_defaults(parsed, report)
    _check_absence_tests(parsed, report)
    _check_retention(parsed.root, report)
    _check_queues(parsed.root, report)
    _check_claims(parsed, report)
    _check_growth(parsed, report)
    if not report.has_errors:  # What did not compile may be the very thing that uses them.
        _check_unused(parsed, report)
        _check_unused_facts(parsed, report)
        check_comparisons(parsed, report)
        check_targets(parsed, report)


def without_accepted(diagnostics: Iterable[Diagnostic], text: str) -> list[Diagnostic]:
    """Drops each warning that has `# check: ignore CODE` on its line, or alone on the line above."""
    accepted = {
        (number + line.lstrip().startswith("#"), code)
        for number, line in enumerate(text.split("\n"), 1)
        if (found := _ACCEPTED.search(line))
        for code in re.split(r"[, ]+", found[1])
    }
    return [found for found in diagnostics if found.severity == "error" or (found.line, found.code) not in accepted]


def _label(judge: Section) -> str:
    return quote(judge.get("id")) if "id" in judge.values else "this entry"


def _check_conditions(judge: Section, report: Report) -> None:
    when, unless, cost = judge.get("when"), judge.get("unless"), judge.get("cost")
    if when and when.compiled.constant == (False,):
        line, cause = when.line, "`when` is always false"
    elif unless and unless.compiled.constant == (True,):
        line, cause = unless.line, "`unless` is always true"
    elif when and unless and when.compiled.canonical == unless.compiled.canonical:
        line, cause = unless.line, "`unless` is the same as `when`"
    elif cost and cost.compiled.constant == (0,) and "settle" not in judge.lines:
        line, cause = cost.line, "`cost` is always zero"
    else:
        return
    report.warn(line, "never-fires", f"{_label(judge)} can never fire: {cause}", "correct that, or remove it")


def _check_idle_keys(judge: Section, report: Report) -> None:
    if "then" in judge.lines and "then" not in judge.values:
        return
    for key, verdict in (("queue", "escalate"), ("suggest", "revise")):
        if key in judge.lines and judge.get("then") != verdict:
            message = f"`{key}` does nothing unless `then` is `{verdict}`"
            report.warn(judge.lines[key], "no-effect", message, f"write `then: {verdict}`, or remove `{key}`")


def _check_reason(judge: Section, report: Report) -> None:
    reason = judge.get("reason")
    for part in reason.compiled.parts if reason else ():
        if isinstance(part, str) and (found := _BARE_PLACEHOLDER.search(part)):
            message = f"{quote(found[0])} is shown as it is written, not as a value"
            report.warn(reason.line, "no-effect", message, f"write {quote('${' + found[1] + '}')}")


def _check_scopes(parsed: ParsedPolicy, report: Report) -> None:
    agents = parsed.root.section("agents")
    index = NameIndex((name, entry.texts("scopes")) for name, entry in agents.items())
    # The most that any agent matching an entry could hold.
    holdings = {
        frozenset().union(*(index.overlapping(Glob(name)) if is_glob(name) else index.find(name)))
        for name in agents.values
    }
    granted = frozenset().union(*holdings)
    barred = set()
    for name, action in parsed.actions.items():
        needed = action.texts("scopes")
        # A scope that nobody holds is the way to keep an action for look-ups alone.
        if needed and name not in parsed.look_ups and not any(held.issuperset(needed) for held in holdings):
            barred.add(name)
            missing = next((scope for scope in needed if scope not in granted), "")
            fix = (
                "grant them under `agents`"
                if report.is_full
                else respell(missing, granted, "grant them under `agents`")
            )
            message = f"no agent has the scopes that {quote(name)} needs ({listing(needed)}), so it is always blocked"
            report.warn(action.lines["scopes"], "unreachable-action", message, fix)
    for judge in parsed.judges:
        reach = parsed.reach_of(judge)
        if reach.actions and not reach.unlisted and barred.issuperset(reach.actions):
            message = f"{_label(judge)} can never decide anything: no agent has the scopes for its actions"
            report.warn(judge.line, "never-fires", message, "grant them under `agents`, or remove it")
    for use in parsed.uses:
        for _, scope in _SCOPE_TEST.findall(use.expression.source):
            # Only a near miss: a scope that nobody holds yet is a common way to leave room for later.
            if scope not in granted and not report.is_full and (fix := respell(scope, granted, "", likeness=0.85)):
                report.warn(use.line, "unknown-scope", f"no agent has the scope {quote(scope)}", fix)


def _check_action_names(parsed: ParsedPolicy, report: Report) -> None:
    earlier: list[Glob] = []
    for name, line in parsed.actions.lines.items():
        if is_glob(name):
            glob = Glob(name)
            if winner := next((other for other in earlier if other.covers(glob)), None):
                message = f"{quote(name)} never applies, because {quote(winner.text)} above it matches first"
                report.warn(line, "shadowed-action", message, f"move it above {quote(winner.text)}")
            earlier.append(glob)
    for text, line in parsed.root.section("stop").get("exempt", ()):
        if not parsed.reach((text,)).actions and not parsed.admits_unlisted and not report.is_full:
            message = f"{quote(text)} is exempt, but is blocked anyway because it is not listed"
            report.warn(
                line, "unlisted-action", message, respell(text, parsed.actions.lines, "list it under `actions`")
            )


def _check_untyped_arguments(parsed: ParsedPolicy, report: Report) -> None:
    for _, action in parsed.actions.items():
        args = action.section("args")
        for name, argument in args.items():
            if (bounds := argument.schema.keys() & _NEEDS_A_TYPE) and not argument.schema.keys() & _TYPE_SETTERS:
                message = f"{quote(name)} has no `type`, so a value of another type passes {listing(sorted(bounds))}"
                report.warn(args.lines[name], "untyped-argument", message, "add `type`")


def _check_defaults(parsed: ParsedPolicy, report: Report) -> None:
    for _, action in parsed.actions.items():
        args = action.section("args")
        for name, argument in args.items():
            for value in refused_defaults(argument.written_out):
                message = f"the schema of {quote(name)} refuses its own default, {quote(encode(value).decode())}"
                fix = "correct or remove the default; until then, a call that relies on it gets `revise`"
                report.warn(args.lines[name], "bad-default", message, fix)
            default = default_of(argument.written_out)
            if name in action.texts("sensitive") and default and default.value not in (None, ""):
                message = f"{quote(name)} is sensitive, but its default is in this file, which the audit log keeps"
                report.warn(args.lines[name], "bad-default", message, "remove it, and let the executor supply it")


def _check_absence_tests(parsed: ParsedPolicy, report: Report) -> None:
    def always_has(action: Section, name: str) -> bool:
        argument = action.section("args").get(name)
        default = argument and default_of(argument.written_out)
        return bool(default and default.replaces_null)

    for use in parsed.uses:
        actions = () if use.reach.unlisted else use.reach.actions.values()
        for found in _ABSENCE_TEST.finditer(use.expression.source):
            if actions and all(always_has(action, found[1] or found[2]) for action in actions):
                message = f"{quote(found[0])} is never true, because the argument's `default` is filled in first"
                report.warn(use.line, "never-matches", message, "test its value, or remove the `default`")


def _check_retention(root: Section, report: Report) -> None:
    if root.get("undated_retention", MAX_DURATION_MS) < root.get("retention", DEFAULT_RETENTION_MS):
        message = "`undated_retention` is shorter than `retention`, for which every id is remembered"
        report.warn(root.lines["undated_retention"], "no-effect", message, "make it longer, such as `7d`, or remove it")


def _check_queues(root: Section, report: Report) -> None:
    for _, queue in root.section("queues").items():
        waits_ms = {"remind": queue.get("remind", 0), "hand_over": queue.section("hand_over").get("after", 0)}
        for key, wait_ms in waits_ms.items():
            if wait_ms >= queue.get("timeout", DEFAULT_REVIEW_TIMEOUT_MS):
                message = f"`{key}` never happens, because the queue's `timeout` blocks the escalation first"
                report.warn(queue.lines[key], "no-effect", message, "make it sooner, or `timeout` longer")
        if "standing" in queue.values and queue.get("approvals", 1) > 1:
            message = "a standing approval never covers a queue that needs more than one person"
            report.warn(queue.lines["standing"], "no-effect", message, "remove `standing`")


def _claims(use: Use) -> list[str]:
    return [claim for claim in _CLAIMS if any(path[0] == claim for path in use.expression.paths)]


def _check_claims(parsed: ParsedPolicy, report: Report) -> None:
    def escapable(line: int, message: str, fix: str) -> None:
        report.warn(line, "escapable-limit", message, f"{fix}; or accept it with `# check: ignore escapable-limit`")

    memories = parsed.root.section("memory")
    per_run = {name for name in parsed.writers if "per" not in memories.section(name).lines}
    soft: set[int] = set()
    for use in parsed.uses:
        if use.key not in ("when", "unless", "per", "cost", "limit"):
            continue
        if claims := _claims(use):
            soft.add(id(use.owner))
            message = f"`{use.key}` reads {listing(claims)}, which the worker chooses, so a lying worker escapes it"
            escapable(use.line, message, "rely on `agent`, `tenant`, `scopes` or `args`")
        for name in sorted(per_run & {path[1] for path in use.expression.paths if path[0] == "memory" and path[1:]}):
            per_run.remove(name)
            message = f"the memory {quote(name)} is per run, so a worker empties it by naming a new run"
            escapable(use.line, message, "give it `per: [agent]` and a `ttl` under `memory`")
    stop = parsed.root.section("stop")
    backstop = any(id(budget) not in soft and budget.get("mode") != "shadow" for budget in parsed.budgets)
    if not backstop and any(key in stop.lines for key in _STOP_LIMITS):
        message = "a worker escapes `stop` by naming a new run, and no budget stands behind it"
        escapable(stop.line, message, "add a budget with `per: [agent]` and a `window`")


def _check_growth(parsed: ParsedPolicy, report: Report) -> None:
    def keyed_by_claim(owner: Section) -> bool:
        return any(path[0] in _CLAIMS for code in owner.get("per", ()) for path in code.compiled.paths)

    for budget in parsed.budgets:
        if keyed_by_claim(budget) and "window" not in budget.lines:
            message = f"{_label(budget)} has no window, so its keys are never freed and the tenant will reach its cap"
            report.warn(budget.lines["per"], "never-freed", message, "add a `window` longer than any run, such as `7d`")
    for name, memory in parsed.root.section("memory").items():
        if "per" in memory.lines and "ttl" not in memory.lines:
            message = f"{quote(name)} has no `ttl`, so it never forgets and the tenant may reach its cap"
            report.warn(memory.line, "never-freed", message, "add one, such as `ttl: 30d`")


def _check_unused(parsed: ParsedPolicy, report: Report) -> None:
    read = {path[:2] for use in parsed.uses for path in use.expression.paths}
    for name, line in parsed.root.section("vars").lines.items():
        if not read & {("vars",), ("vars", name)}:
            report.warn(line, "unused-variable", f"nothing reads {quote('vars.' + name)}", "use it, or remove it")
    named = {owner.get("queue") for owner in (*parsed.judges, *parsed.actions.values.values())}
    for name, line in parsed.root.section("queues").lines.items():
        if name not in named and name != "default":
            fix = f"add {quote('queue: ' + name)} to a rule, budget or action, or remove it"
            report.warn(line, "unused-queue", f"nothing is sent to {quote(name)}", fix)
    for name, line in parsed.root.section("memory").lines.items():
        if name not in parsed.writers and name not in parsed.targeters:
            fix = respell(name, [*parsed.writers, *parsed.targeters], "add it to an action's `remember`, or remove it")
            report.warn(line, "unused-memory", f"no action remembers anything in {quote(name)}", fix)
    for name, writers in parsed.writers.items():
        if ("memory", name) not in read and name not in parsed.targeters:
            action = next(iter(writers.values()))
            line = (action.section("remember").lines | action.section("remember_result").lines)[name]
            report.warn(line, "unused-memory", f"nothing reads {quote('memory.' + name)}", "use it, or remove it")


def _check_unused_facts(parsed: ParsedPolicy, report: Report) -> None:
    read = {
        (name, fact)
        for use in parsed.uses
        for fact in names_read("facts", [use.expression])
        for name in use.reach.actions
    }
    for name, action in parsed.actions.items():
        for fact, line in action.section("facts").lines.items():
            if (name, fact) not in read:
                message = f"nothing reads {quote('facts.' + fact)} of {quote(name)}, yet every call waits for it"
                report.warn(line, "unused-fact", message, "use it, or remove it")
