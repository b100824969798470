"""The error for an adapter whose framework is not installed."""

from importlib.util import find_spec


def require(extra: str, *packages: str) -> None:
    for package in packages:
        if find_spec(package) is None:
            raise ModuleNotFoundError(
                f"This adapter needs `{package}`, which is not installed.\n"
                f"  fix: pip install 'supervisor-stream[{extra}]'",
                name=package,
            )
