"""The geometry of bars and charts, in percent. They are SVG, since the pages allow no inline style."""

from typing import NamedTuple

from supervisor_stream.console.shapes import Bucket, Budget

_STACK = ("approve", "escalate", "revise", "block")


class Segment(NamedTuple):
    name: str
    start: float
    size: float


class Bar(NamedTuple):
    segments: list[Segment]
    limit_at: float | None
    """Where the limit is, if the bar runs past it."""


class Columns(NamedTuple):
    top: int
    stacks: list[tuple[Bucket, list[Segment]]]
    totals: dict[str, int]


def bar(budget: Budget) -> Bar:
    parts = {"spent": float(budget.spent), "held": float(budget.held), "cost": float(budget.cost)}
    limit = max(float(budget.limit or 0), 0)
    whole = max(limit, sum(parts.values())) or 1
    return Bar(_stacked(parts, whole), round(100 * limit / whole, 2) if sum(parts.values()) > limit else None)


def columns(buckets: list[Bucket]) -> Columns:
    most = max((sum(bucket.counts.values()) for bucket in buckets), default=0)
    # Even, so that the middle line is a whole number too.
    top = next(step * 10**power for power in range(12) for step in (2, 4, 6, 8, 10) if step * 10**power >= most)
    stacks = [(bucket, _stacked({name: bucket.counts[name] for name in _STACK}, top)) for bucket in buckets]
    return Columns(top, stacks, {name: sum(bucket.counts[name] for bucket in buckets) for name in _STACK})


def _stacked(parts: dict[str, float], whole: float) -> list[Segment]:
    segments, start = [], 0.0
    for name, value in parts.items():
        if value > 0:
            segments.append(Segment(name, round(start, 2), round(100 * value / whole, 2)))
            start += 100 * value / whole
    return segments
