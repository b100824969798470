"""What a model is told about its tool call, in the same words for every framework.

Each text says whether the action ran, and whether trying again is safe. Only a refusal with `revise` invites it.
"""

from typing import Any

from supervisor_stream.protocol import codec
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Action, Reply
from supervisor_stream.protocol.wrapping import value_of
from supervisor_stream.sdk.errors import Unavailable

_NO_RETRY = "Do not try again, and do not do it another way. Tell the user that a person must check proposal {id}."
_RESULT_NOT_KEPT = (
    "ALREADY DONE. This call ran earlier and succeeded, as proposed or as a reviewer changed it. "
    "Its result is no longer kept. Do not make it again unless it only reads."
)


def describe(reply: Reply) -> str:
    """The tool's result if it ran as proposed, and otherwise what happened and what to do next."""
    if reply.forgotten or reply.state == "not_found":
        return _undetermined("The supervisor has no memory of this call, so it may have run before.", reply.id)
    if any(finding.rule == "input.id_reused" for finding in reply.findings):
        return _undetermined("This call was proposed before with other arguments, and that version stands.", reply.id)
    text = _describe_state(reply)
    if reply.edited and reply.results:
        return f"{describe_edit(reply)}\n{text}"
    return text


def describe_edit(reply: Reply) -> str:
    return f"A reviewer changed this call. What was executed instead: {_calls(reply.actions)}"


def describe_unavailable(error: Unavailable) -> str:
    """For a call whose fate is not known. The error's own message is for developers: it may name the broker."""
    if error.forgotten:
        cause = "The supervisor has no memory of this call, so it may have run before."
    elif error.state == "escalated":
        cause = "This call is waiting for a person's review. It will run if they approve it."
    elif error.state == "approved":
        cause = "This call was approved, but no executor has reported on it. It may have run, or may yet run."
    else:
        cause = "The supervisor is unavailable, so this call may have run, may yet run, or may never."
    return _undetermined(cause, error.id)


def describe_unsent(error: SupervisorError) -> str:
    """For a call that could not be put into a proposal, such as one whose arguments are not JSON."""
    return f"NOT RUN. {error.message} Correct the arguments and call the tool again."


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON with its numbers exact."""
    return value if isinstance(value, str) else codec.encode(value).decode()


def _describe_state(reply: Reply) -> str:
    error = reply.results[-1].error if reply.results else None
    cause = _sentence(reply.reason if error is None else as_text(error))
    match reply.state:
        case "succeeded" if not reply.results:
            return _RESULT_NOT_KEPT
        case "succeeded":
            result = as_text(value_of(reply.result, reply.id))
            return f"Result: {result}" if reply.edited else result
        case "revise":
            advice = "Change the call and try again."
            if reply.suggestion:
                advice = f"This would be approved: {_calls(reply.suggestion.actions)}"
            return f"NOT RUN: the supervisor asks for a change. {_objections(reply)}\n{advice}"
        case "blocked":
            return f"REFUSED by the supervisor. {_objections(reply)}\nDo not try again, and do not do it another way."
        case "failed":
            return f"FAILED, with no effect. {cause}"
        case "expired":
            return "NOT RUN: the call was approved, but no executor started it in time."
        case "unknown":
            return _undetermined(f"This call may have had an effect. {cause}", reply.id)
        case "escalated":
            return _undetermined(f"This call is waiting for a person's review. {_objections(reply)}", reply.id)
        case _:
            return _undetermined("This call was approved, but no executor has reported on it.", reply.id)


def _objections(reply: Reply) -> str:
    """All of the deciding findings, so that one more attempt can put everything right."""
    verdict = {"blocked": "block", "escalated": "escalate"}.get(reply.state, reply.state)
    others = [f.reason for f in reply.findings if f.verdict == verdict and f.reason not in reply.reason]
    return " ".join(_sentence(reason) for reason in dict.fromkeys([reply.reason, *others]))


def _undetermined(cause: str, id: str) -> str:
    return f"UNDETERMINED. {cause}\n{_NO_RETRY.format(id=id)}"


def _calls(actions: list[Action]) -> str:
    return ", then ".join(f"{action.name}({as_text(action.args)})" for action in actions)


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) or not text else f"{text}."
