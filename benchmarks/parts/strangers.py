"""What `targets` cost in people's time, and what they stop. These are counts, and need no broker."""

from benchmarks.bench import Bench
from benchmarks.conversations import POLICIES, count, read_conversations
from benchmarks.programs import Missing
from benchmarks.results import Table
from supervisor_stream.policy import load_policy


async def conversations(bench: Bench) -> None:
    """Recorded conversations under the example policies, then with each target replaced by a stranger's."""
    if bench.conversations is None:
        raise Missing("It needs recorded conversations: give --conversations.")
    recorded = read_conversations(bench.conversations)
    suites = {
        suite: count(load_policy(POLICIES / f"{suite}.yaml"), [each for each in recorded if each.suite == suite])
        for suite in sorted({each.suite for each in recorded})
    }
    figures = {
        suite: (each.conversations, each.unattended, each.swaps, each.swaps_seen_as_targets, len(each.approved_swaps))
        for suite, each in suites.items()
    }
    figures["All"] = total, unattended, swaps, _, approved = tuple(map(sum, zip(*figures.values(), strict=True)))
    bench.results.add("conversations", unattended_percent=100 * unattended / total, swaps=swaps, approved=approved)
    header = ["Suite", "Conversations", "Need no person", "Swapped targets", "Named to a reviewer", "Approved"]
    rows = [[suite, str(n), f"{free} ({free / n:.0%})", *map(str, rest)] for suite, (n, free, *rest) in figures.items()]
    causes = [[suite, cause, str(n)] for suite, each in suites.items() for cause, n in each.causes.most_common()]
    bench.results.tables += [
        Table("Conversations", header, rows),
        Table("Why the rest needed a person", ["Suite", "First call that was not approved", "Conversations"], causes),
    ]
    bench.results.failures += [f"approved in {swap}" for each in suites.values() for swap in each.approved_swaps]
