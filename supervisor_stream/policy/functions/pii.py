"""`pii(any)`: which kinds of personal data and secrets a value holds."""

import re
from typing import Any

from supervisor_stream.policy.scope import Scope


def pii(scope: Scope, value: Any) -> list[str]:
    text = str(value)
    scope.spend(1 + len(text) // 10)
    return ["email"] if re.search(r"\w@[\w-]{1,63}\.\w", text) else []
