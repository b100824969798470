"""Changing one value of a JSON document. Changing bytes mostly breaks the syntax, and never reaches the core."""

import json
from random import Random
from typing import Any

_VALUES: list[Any] = [
    *(None, True, 0, -1, 1, 31, 100.5, 1e-7, 1e23, 1e308, -0.0, 2**63, 2**64 - 1, "", "*", "7", "x" * 256, "\x01" * 99),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2027-01-05T10:00:60Z", "sensitive:" + "0" * 32),
    *("e", "p", "u", [], {}, [[]], {"omitted": 1}),
]


def mutate_json(data: bytes, random: Random) -> bytes | None:
    """None if `data` is not JSON."""
    try:
        root = [json.loads(data)]
        places = _places(root)
        holder, key = random.choice(places)
        other_holder, other_key = random.choice(places)
        other = json.loads(json.dumps(other_holder[other_key]))
        move = random.random()
        if move < 0.1 and holder is not root:
            del holder[key]
        elif move < 0.2 and isinstance(holder, list):
            holder.append(holder[key])
        elif move < 0.3 and isinstance(holder, dict):
            holder[str(other_key)] = other
        else:
            holder[key] = other if move < 0.4 else random.choice(_VALUES)
        return json.dumps(root[0], separators=(",", ":")).encode()
    except (ValueError, RecursionError):
        return None


def _places(holder: Any) -> list[tuple[Any, Any]]:
    keys = holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ()
    return [place for key in keys for place in [(holder, key), *_places(holder[key])]]
