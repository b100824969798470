"""`shell(text)`: every command that bash would run for a piece of text.

tree-sitter-bash finds the structure, in `statements`. It is made for editors, and passes over things that bash runs,
such as a backquote in a here-document. So `words` reads each simple command again by bash's own rules, and the two
readings must meet at every token. Where they do not, the text is an error.
"""

from typing import Any

from supervisor_stream.policy.cel.display import require_text
from supervisor_stream.policy.functions.shell.words import Commands, UnreadableShell
from supervisor_stream.policy.scope import ExpressionError, Scope

MAX_LENGTH = 131_072
"""The most that Linux passes to `bash -c`."""


def shell(scope: Scope, value: Any) -> dict[str, Any]:
    text = require_text("shell", value)
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"shell() was given {len(text):,} characters, over the limit of {MAX_LENGTH:,}")
    scope.spend(1 + len(text) // 1000)
    if (known := scope.calls.get(("shell", text))) is None:
        # Most policies have no shell, and need not load its parser.
        from supervisor_stream.policy.functions.shell.statements import ScriptReader

        commands = Commands(scope.spend)
        try:
            ScriptReader(text.encode(errors="replace"), commands).read()
        except UnreadableShell as problem:
            raise ExpressionError(f"shell() cannot read this: {problem}") from None
        scope.calls.setdefault("unexpanded", set()).update(commands.unexpanded)
        known = scope.calls["shell", text] = {"commands": commands.found}
    return dict(known)


def is_unexpanded(scope: Scope, text: str) -> bool:
    """Whether `shell` has given this as an argument that bash would change, such as `/srv/$DIR`."""
    return text in scope.calls.get("unexpanded", ())
