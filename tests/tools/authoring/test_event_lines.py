import io

import pytest

from supervisor_stream.policy import PolicyError
from supervisor_stream.tools.authoring.events import EventStream, read_lines


def lines_of(stream, *limit):
    return read_lines(EventStream(stream, before_read=lambda stream: None), "events", *limit)


class Trickle(io.BytesIO):
    """A pipe that delivers one byte at a time."""

    def read1(self, size=-1):
        return self.read(1)


@pytest.mark.parametrize("stream", [io.BytesIO, Trickle])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le"])
def test_lines_keep_their_numbers_in_any_encoding(stream, encoding):
    data = "café\r\n\r\n  \n😀\u2028x\rlast".encode(encoding)
    lines = [(number, line.decode()) for number, line in lines_of(stream(data))]
    assert lines == [(1, "café"), (4, "😀\u2028x"), (5, "last")]


def test_a_line_is_delivered_before_the_next_has_arrived():
    pipe = Trickle(b"first\nsecond\n")
    assert next(lines_of(pipe)) == (1, b"first")
    assert pipe.tell() == len(b"first\n")


def test_a_long_or_invalid_line_does_not_cost_the_others():
    data = b"x" * 200_000 + b"\n\xe9\nok"
    assert list(lines_of(io.BytesIO(data), 10)) == [(1, b"x" * 11), (2, b"\xe9"), (3, b"ok")]


@pytest.mark.parametrize("damage", [b"\x00\xdca\x00", b"a"])
def test_damaged_utf_16_is_refused_at_its_line(damage):
    with pytest.raises(PolicyError, match="events:3: encoding: the file is not valid UTF-16"):
        list(lines_of(io.BytesIO("a\nb\n".encode("utf-16") + damage)))


def test_files_joined_with_cat_lose_no_line():
    data = "a\r\n".encode("utf-8-sig") + "b\r\n".encode("utf-8-sig")
    assert list(lines_of(io.BytesIO(data))) == [(1, b"a"), (2, b"b")]


def test_damage_far_into_a_file_is_refused_at_its_line():
    with pytest.raises(PolicyError, match="events:50001: encoding"):
        list(lines_of(io.BytesIO("ab\r\n".encode("utf-16") + "ab\r\n".encode("utf-16-le") * 49_999 + b"\x00\xdca\x00")))
