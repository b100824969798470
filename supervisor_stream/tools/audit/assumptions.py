"""What a backtest had to assume, in words."""

from collections import Counter

from supervisor_stream.tools.audit.backtest_report import Assumption
from supervisor_stream.tools.audit.wording import counted


def assumptions(counts: Counter[str], notes: list[str], reload_refusal: str | None) -> list[Assumption]:
    """Only those that were needed, with those that most limit the result first."""

    def of(kind: str, noun: str) -> str:
        return counted(counts[kind], noun)

    every = [
        Assumption(
            "reload_refused",
            int(reload_refusal is not None),
            f"A running processor would refuse this policy. {reload_refusal}",
        ),
        Assumption(
            "gap",
            counts["gap"],
            f"Records are missing, unreadable or out of order in {of('gap', 'place')}. Run `audit verify`.",
        ),
        Assumption(
            "note",
            counts["note"],
            f"The state was changed from outside, which cannot be run again: {' '.join(notes)}",
        ),
        Assumption(
            "starts_midway",
            counts["starts_midway"],
            f"The history starts mid-window in {of('starts_midway', 'partition')}. {of('seeded', 'budget key')} began "
            "from the recorded spend and holds. Earlier runs, memories, halts and adjustments are not known, and "
            "earlier proposals keep their recorded endings.",
        ),
        Assumption(
            "unknown_policy",
            counts["unknown_policy"],
            f"The policy that {of('unknown_policy', 'partition')} began under has expired, so this one stood in for "
            "it, and a change there may come from the missing history.",
        ),
        Assumption(
            "not_reproduced",
            counts["not_reproduced"],
            f"For {of('not_reproduced', 'verdict')}, the recorded policy also answers otherwise without the missing "
            "history. That is not counted as a change.",
        ),
        Assumption(
            "never_ran",
            counts["never_ran"],
            f"{of('never_ran', 'step')} would be granted where the history has no outcome. Each is taken to succeed "
            "at once, at its full cost and with no result to remember, and its plan goes on.",
        ),
        Assumption(
            "never_seen",
            counts["never_seen"],
            f"{of('never_seen', 'escalation')} would wait for a review that nobody gave. Each is taken to time out, "
            "and to spend nothing.",
        ),
        Assumption(
            "same_answers",
            counts["same_answers"],
            f"People answer as they did ({of('same_answers', 'review')}), even if shown other objections.",
        ),
        Assumption(
            "sensitive",
            counts["sensitive"],
            f"Sensitive arguments ({of('sensitive', 'proposal')}) are only hashes here, and are taken to fit their "
            "schema if they did.",
        ),
        Assumption(
            "same_inputs",
            counts["proposals"],
            "Agents propose the same, whatever they are told: none retries, revises or gives up because of a change.",
        ),
    ]
    return [assumption for assumption in every if assumption.count]
