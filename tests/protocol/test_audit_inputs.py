"""An audit record's input is read in one place, as a typed record."""

from msgspec import Raw
from msgspec.structs import replace

from supervisor_stream.core.commands import HANDLERS
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import input_of
from supervisor_stream.protocol.commands import COMMAND_TYPES
from tests.support.desk import Desk, act


def test_each_kind_of_record_gives_its_own_type_of_input():
    desk = Desk("actions: {pay: {risk: high}}")
    plan = desk.propose(act("pay", amount=5))
    desk.ask("status", plan)
    desk.review(plan)
    desk.report(plan, "succeeded")
    desk.send(topics.PROPOSALS, b"not JSON")
    desk.engine.note("Imported.", {"note": "import", "by": "ana"}, desk.now_ms)
    desk.wait(days=1)

    types = [type(input_of(record)).__name__ for record in desk.audit[:8]]
    assert types == ["PolicyText", "Proposal", "Query", "Review", "Outcome", "InvalidInput", "Note", "Timer"]
    assert input_of(desk.audit[1]).actions[0].args == {"amount": 5}


def test_an_input_that_was_left_out_or_is_from_a_newer_release_is_none():
    halt = Desk("default: approve").command("halt")
    newer = bytes(halt.input).replace(b'"halt"', b'"teleport"')
    assert [input_of(replace(halt, input=Raw(raw))) for raw in (b"", b"null", newer)] == [None] * 3


def test_every_command_has_a_handler():
    assert set(HANDLERS) == set(COMMAND_TYPES.values())
