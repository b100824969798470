"""Name patterns. `*` is any run of characters and, except in a key's name, `?` is one. Nothing else is special."""

from fnmatch import fnmatchcase


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text


def selects(pattern: str, name: str) -> bool:
    return fnmatchcase(name, pattern.replace("[", "[[]")) if is_glob(pattern) else pattern == name


def matches(pattern: str, name: str) -> bool:
    """For a key's name."""
    if pattern == "*":
        return True
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    if not name.startswith(first):
        return False
    position = len(first)
    for part in middle:
        found = name.find(part, position)
        if found < 0:
            return False
        position = found + len(part)
    return name.endswith(last, position)
