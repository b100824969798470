"""What was measured."""

import statistics
from collections.abc import Sequence

import msgspec

RESULTS_FORMAT = 1


class Table(msgspec.Struct):
    title: str
    header: list[str]
    rows: list[list[str]]


class Results(msgspec.Struct, kw_only=True):
    version: int = RESULTS_FORMAT
    setting: str = ""
    commits: list[str] = []
    """The other commits whose processors took turns with this one. Each is a subject of `figures`."""
    figures: dict[str, list[float]] = {}
    """A value for each round. Names are `subject.measure`, with the unit last."""
    verdicts: dict[str, int] = {}
    """How many of each the processor gave, all of them checked."""
    tables: list[Table] = []
    notes: list[str] = []
    failures: list[str] = []

    def add(self, subject: str, **measures: float) -> None:
        for measure, value in measures.items():
            self.figures.setdefault(f"{subject}.{measure}", []).append(value)

    def median(self, name: str) -> float:
        """Raises KeyError if it was not measured."""
        return statistics.median(self.figures[name])

    def spread(self, name: str) -> str:
        """The median, then the lowest and the highest."""
        if not (values := self.figures.get(name)):
            return "-"
        middle = spell(self.median(name))
        return f"{middle} ({spell(min(values))} to {spell(max(values))})" if len(values) > 1 else middle

    def ratios(self, ours: str, theirs: str) -> list[float]:
        """Round by round, since the machine's speed drifts less within a round than between them."""
        return [mine / other for mine, other in zip(self.figures[ours], self.figures[theirs], strict=True)]

    def ratio_spread(self, ours: str, theirs: str) -> str:
        if not all(self.figures[theirs]):
            return "-"
        ratios = self.ratios(ours, theirs)
        return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def spell(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 1 else 2}f}"


def percentiles(latencies_ms: Sequence[float]) -> dict[str, float]:
    ordered = sorted(latencies_ms)
    return {f"p{rank}_ms": ordered[len(ordered) * rank // 100] for rank in (50, 99)}
