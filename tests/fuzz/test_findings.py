"""Inputs on which fuzzing once found a crash."""

import pytest

from supervisor_stream.policy.cel import CompileError, compile_expression


def test_a_short_escape_before_a_wide_character_is_a_syntax_error():
    with pytest.raises(CompileError, match="syntax error"):
        compile_expression("b'\\x0返金'")
