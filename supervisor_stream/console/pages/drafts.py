"""What a reviewer has typed into the edit form, and keeping it with its step when the plan changes meanwhile.

A field's name is `KIND:STEP:PATH`, where the path has a part for each level of an argument.
"""

from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import quote, unquote

from supervisor_stream.console.access import Denied
from supervisor_stream.console.pages.render import pack, unpack
from supervisor_stream.console.responses import ShownAction
from supervisor_stream.protocol import codec

_KINDS = ("arg:", "remove:", "drop:", "add:", "new-name:", "new-value:")
_IN_WORDS = {"remove": "removed", "drop": "dropped"}

_Step = tuple[str, dict[str, str]]
"""An action's name, and a fingerprint of each argument."""


def typed_in(form: Mapping[str, str]) -> dict[str, str]:
    """The fields that the reviewer touched. A button that adds a field counts as one."""
    pressed = {form["do"]: "on"} if form.get("do", "").startswith("add:") else {}
    return pressed | {
        name: text
        for name, text in form.items()
        if name.startswith(_KINDS)
        and (form.get("was:" + name) != codec.fingerprint(text) if name.startswith("arg:") else text)
    }


def in_words(typed: Mapping[str, str]) -> list[tuple[str, str]]:
    """For a page that has no field to put it in."""
    said = []
    for name, text in typed.items():
        kind, *place = map(unquote, name.split(":"))
        if text and kind != "add":
            label = f"step {place[0]} {'.'.join(place[1:])}".strip() if place else kind
            said.append((f"{label}, {kind.replace('-', ' ')}" if "-" in kind else label, _IN_WORDS.get(kind, text)))
    return said


def outline(actions: list[ShownAction]) -> str:
    """Enough of a plan to know its steps again."""
    return pack(_steps(actions))


def _steps(actions: list[ShownAction]) -> list[_Step]:
    return [(a.name, {quote(k, safe=""): codec.fingerprint(v)[:16] for k, v in a.args.items()}) for a in actions]


def moved(typed: Mapping[str, str], earlier: str, actions: list[ShownAction]) -> dict[str, str]:
    """The new name of each field that certainly still means what it did in the `earlier` outline."""
    before: list[_Step] = []
    with suppress(Denied, codec.Unreadable):
        before = codec.convert(unpack(earlier), list[_Step])
    after, names = _steps(actions), {}
    places = {str(n): (step, _place_of(n, before, after)) for n, step in enumerate(before)}
    for name in typed:
        kind, number, *path = name.split(":")
        step, place = places.get(number, (None, None))
        # Inside a list that has changed, the same position may be another item.
        if step and place is not None and not (path[1:] and step[1].get(path[0]) != after[place][1].get(path[0])):
            names[name] = ":".join([kind, str(place), *path])
    return names


def _place_of(number: int, before: list[_Step], after: list[_Step]) -> int | None:
    """A review can change and drop steps, but not add or reorder them."""
    step = before[number]
    old, new = ([n for n, other in enumerate(plan) if other[0] == step[0]] for plan in (before, after))
    if len(old) == len(new):
        return new[old.index(number)]
    return after.index(step) if before.count(step) == after.count(step) == 1 else None
