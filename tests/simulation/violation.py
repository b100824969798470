class Violation(AssertionError):
    """A broken invariant. The message starts with its name."""


def require(holds, invariant, *details):
    if not holds:
        raise Violation(f"{invariant}: {' '.join(map(str, details))}"[:2_000])
