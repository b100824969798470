from typing import Literal

import pytest

from supervisor_stream.service.settings import setting

LEVELS = Literal["info", "debug"]


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [(" DEBUG\r", LEVELS, "debug"), ("Off", bool, False), ("1", bool, True), ("1e3", float, 1000), (" ", int, None)],
)
def test_a_setting_is_read_as_people_type_it(monkeypatch, caplog, text, kind, value):
    monkeypatch.setenv("SOME", text)
    assert setting("SOME", kind, None) == value
    assert not caplog.messages


@pytest.mark.parametrize(
    ("text", "kind", "default", "bounds", "warning"),
    [
        ("loud", LEVELS, "info", {}, "SOME should be 'info' or 'debug', so info is used."),
        ("maybe", bool, False, {}, "SOME should be a valid boolean, so false is used."),
        ("half", float, 1, {}, "SOME should be a valid number, so 1 is used."),
        ("nan", float, 1, {"le": 1}, "SOME should be less than or equal to 1, so 1 is used."),
    ],
)
def test_a_bad_setting_is_named_and_ignored(monkeypatch, caplog, text, kind, default, bounds, warning):
    monkeypatch.setenv("SOME", text)
    assert setting("SOME", kind, default, **bounds) == default
    assert caplog.messages == [warning]
