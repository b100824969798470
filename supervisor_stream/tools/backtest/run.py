"""`backtest`: what another policy would have changed. Each partition runs through a core of its own."""

from contextlib import aclosing
from decimal import localcontext
from functools import partial

from supervisor_stream.core.budgets import EXACT
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.topics import home_partition
from supervisor_stream.tools.audit.log import Log, LogSelection, Progress
from supervisor_stream.tools.audit.wording import selection_text
from supervisor_stream.tools.backtest.comparison import Changes, Comparison, Totals, count_rows, spend_rows
from supervisor_stream.tools.backtest.processes import share_out
from supervisor_stream.tools.backtest.report import Backtest, assumptions
from supervisor_stream.tools.backtest.rerun import RecordedPolicies


async def backtest(
    log: Log,
    candidate: Policy,
    selection: LogSelection | None = None,
    *,
    whole_history: bool = False,
    examples: int = 3,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Backtest:
    """The candidate takes the place of the latest recorded policy, or with `whole_history` of them all."""
    extent, selection = await log.extent(), selection or LogSelection()
    homes = sorted({home_partition(tenant, extent.partitions) for tenant in selection.tenants}) or None
    policies = RecordedPolicies(candidate, whole_history=whole_history)
    await policies.collect(log, homes, selection.until)

    work = partial(_compare, log, policies, selection, examples)
    shares = await share_out(work, homes or list(range(extent.partitions)), jobs, progress)
    totals = Totals(Changes(examples))
    with localcontext(EXACT):
        # In order, so that the examples do not depend on how the work was shared.
        for _, found in sorted(item for share in shares for item in share.items()):
            totals.absorb(found)
        if not totals.counts["proposals"]:
            raise _nothing_to_compare(log, selection, totals)
        return _report(log, selection, policies, totals)


async def _compare(
    log: Log,
    policies: RecordedPolicies,
    selection: LogSelection,
    examples: int,
    partitions: list[int],
    progress: Progress | None,
) -> dict[int, Totals]:
    cut = (await log.extent()).selection.since is not None
    found: dict[int, Totals] = {}
    number, comparison = None, None
    async with aclosing(log.read(partitions, progress=progress)) as lists:
        async for records in lists:
            if comparison is None or records[0].partition != number:
                if comparison is not None:
                    comparison.close()
                if (number := records[0].partition) in found:
                    raise SupervisorError(f"The records of {log.name} are out of order.", fix="run `audit verify`")
                found[number] = Totals(Changes(examples))
                comparison = Comparison(policies, selection, found[number], cut=cut)
            with localcontext(EXACT):
                for stored in records:
                    comparison.add(stored)
    if comparison is not None:
        comparison.close()
    return found


def _nothing_to_compare(log: Log, selection: LogSelection, totals: Totals) -> SupervisorError:
    """An error, so that a check in CI cannot pass on no evidence."""
    where = log.name + (f" ({selection_text(selection)})" if selection else "")
    if totals.counts["earlier"]:
        message = f"No proposal in {where} was judged under the latest policy, so there is nothing to compare."
        return SupervisorError(message, fix="use --whole-history to try the policy on the earlier ones")
    return SupervisorError(f"There is no proposal in {where}, so there is nothing to compare.")


def _report(log: Log, selection: LogSelection, policies: RecordedPolicies, totals: Totals) -> Backtest:
    changes = totals.changes.commonest_first()
    return Backtest(
        source=log.name,
        selection=selection,
        policy=policies.candidate.hash,
        replaces=policies.replaced,
        records=totals.counts["records"],
        proposals=totals.counts["proposals"],
        earlier_proposals=totals.counts["earlier"],
        first_at=totals.first_at,
        last_at=totals.last_at,
        changed=sum(change.count for change in changes),
        changes=changes,
        unjudged=[found for _, found in sorted(totals.changes.unjudged.items())],
        spend=spend_rows(totals.was, totals.now),
        queues=count_rows(totals.was.queues, totals.now.queues),
        shadow=count_rows(totals.was.shadow, totals.now.shadow),
        assumptions=assumptions(totals.counts, list(totals.notes), policies.reload_refusal()),
    )
