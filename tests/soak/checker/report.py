"""What the checker found."""

from collections import Counter
from dataclasses import dataclass, field

_EXAMPLES_OF_EACH = 5


@dataclass
class Report:
    figures: Counter[str] = field(default_factory=Counter)
    violations: Counter[str] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)

    def violation(self, kind: str, detail: object) -> None:
        self.violations[kind] += 1
        if self.violations[kind] <= _EXAMPLES_OF_EACH:
            self.examples.append(f"{kind}: {detail}")
