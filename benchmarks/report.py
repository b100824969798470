"""The results as Markdown and as JSON."""

import msgspec

from benchmarks.bench import CONTENDERS
from benchmarks.results import Results, Table
from benchmarks.targets import scores

_DOES_NOT = {
    "processor": "(It verifies, judges, charges, audits, signs and commits.)",
    "limit": "Read the JSON, judge, keep state, sign, join a group or record its position.",
    "streams": "Read the JSON, judge, keep state or sign. It commits every 100 ms, its default, which can be lowered.",
    "opa": "Keep budgets or ids, word a reason, verify, sign, log or commit anything.",
}
_COLUMNS = {
    "per_s": "Verdicts a second",
    "cpu_us": "CPU µs each",
    "broker_cpu_us": "Broker's CPU µs each",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
}
_MET = {True: "met", False: "**missed**", None: "not judged"}


def markdown(results: Results) -> str:
    rows = [[score.subject, score.target, score.figure, _MET[score.met]] for score in scores(results)]
    tables = [Table("Targets", ["", "Target", "Figure", ""], rows), _contenders(results)]
    tables += [*(_beside(results, commit) for commit in results.commits), *results.tables]
    notes = [*results.notes, *(f"**Failed:** {failure}" for failure in results.failures)]
    if busy := results.figures.get("opa.busy_percent"):
        notes.insert(0, f"wrk kept OPA's core at least {min(busy):.0f}% busy.")
    if total := sum(results.verdicts.values()):
        mix = ", ".join(f"{count / total:.1%} {verdict}" for verdict, count in sorted(results.verdicts.items()))
        notes.insert(0, f"{total:,} of the processor's verdicts were compared with `replay`'s: {mix}.")
    opening = f"{results.setting} A figure is the median of its rounds, with the lowest and highest in brackets."
    sections = [opening, *(_table(table) for table in tables if table.rows), "\n".join(f"- {note}" for note in notes)]
    return "\n\n".join(filter(None, sections))


def as_json(results: Results) -> bytes:
    return msgspec.json.format(msgspec.json.encode(msgspec.structs.asdict(results) | {"targets": scores(results)}))


def _contenders(results: Results) -> Table:
    columns = [column for column in _COLUMNS if any(f"{name}.{column}" in results.figures for name in CONTENDERS)]
    rows = [
        [label, *(results.spread(f"{name}.{column}") for column in columns), _DOES_NOT[name]]
        for name, label in CONTENDERS.items()
        if any(f"{name}.{column}" in results.figures for column in columns)
    ]
    return Table("Contenders", ["", *(_COLUMNS[column] for column in columns), "What it does not do"], rows)


def _beside(results: Results, commit: str) -> Table:
    rows = []
    for column, label in _COLUMNS.items():
        ours, theirs = f"processor.{column}", f"{commit}.{column}"
        if theirs in results.figures:
            rows.append([label, results.spread(ours), results.spread(theirs), results.ratio_spread(ours, theirs)])
    return Table(f"Beside {commit}", ["", "This checkout", commit, "Ratio, round by round"], rows)


def _table(table: Table) -> str:
    lines = [table.header, ["---"] * len(table.header), *table.rows]
    return f"### {table.title}\n\n" + "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
