import asyncio
import json

import pytest
from msgspec.structs import replace

from supervisor_stream.protocol.audit import link
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.keys import Keyring, PublicKeys
from supervisor_stream.tools.audit.log import Stored
from supervisor_stream.tools.audit.verify import verify
from tests.tools.audit.ledger import Held, Ledger, refund

COUNT = 21


@pytest.fixture
def records(ledger):
    for amount in range(1, 11):
        ledger.succeed(refund(amount))
    assert len(ledger.audit) == COUNT
    return ledger.committed()


def check(ledger, records, *, signed=True, heads=None, **extent):
    placed = [replace(stored, offset=offset) for offset, stored in enumerate(records)]
    return asyncio.run(verify(Held(placed, **extent), ledger.keyring.public_keys() if signed else None, heads))


def faults(found):
    return [(fault.kind, fault.offset) for fault in found.faults]


def changed(stored, old=b'"applied"', new=b'"refused"'):
    assert old in stored.value
    return replace(stored, value=stored.value.replace(old, new))


def hashed_again(records):
    mended = records[:1]
    for stored in records[1:]:
        mended.append(changed(stored, json.loads(stored.value)["prev"].encode(), link(mended[-1].value).encode()))
    return mended


def test_an_untouched_log_is_intact_and_its_head_is_printed(ledger, records, cli):
    ran = cli("audit", "verify", ledger.export(), "--public-keys", ledger.keys, "--strict")
    assert ran.status == 0
    assert f"signatures vouch for all {COUNT} records" in ran.out
    assert link(records[-1].value) in ran.out


def test_without_keys_it_says_that_signatures_were_not_checked(ledger, records, cli):
    ran = cli("audit", "verify", ledger.export())
    assert (ran.status, "Signatures were NOT checked" in ran.out, "Intact" in ran.out) == (0, True, False)
    assert cli("audit", "verify", ledger.export(), "--strict").status == 1


@pytest.mark.parametrize("signed", [True, False])
def test_a_change_to_any_part_of_any_record_is_named(ledger, records, signed):
    for place in range(COUNT - 1):
        prev = json.loads(records[place].value)["prev"].encode()
        for old, new in (
            (b'"applied"', b'"refused"'),
            (prev, b"f" * 64),
            (b'"seq":%d,' % place, b'"seq":99,'),
            (b'"seq":%d,' % place, b'"seq":%d,' % (place + 1)),
            (b'{"v"', b"garbage"),
        ):
            tampered = [*records[:place], changed(records[place], old, new), *records[place + 1 :]]
            assert faults(check(ledger, tampered, signed=signed)) == [("changed", place)], (place, new)


def test_only_its_signature_shows_a_change_to_the_last_record(ledger, records):
    alone = ledger.committed(transaction=1)
    tampered = [*alone[:-1], changed(alone[-1])]
    assert faults(check(ledger, tampered)) == [("changed", COUNT - 1)]
    assert check(ledger, tampered, signed=False).intact


def test_of_two_changed_records_the_first_is_named(ledger, records):
    tampered = [*records[:6], changed(records[6]), changed(records[7]), *records[8:]]
    assert faults(check(ledger, tampered)) == [("changed", 6)]


@pytest.mark.parametrize("length", [1, 3])
def test_removed_records_are_named(ledger, records, length):
    for place in range(COUNT - length):
        found = check(ledger, records[:place] + records[place + length :])
        assert [(fault.kind, fault.seq) for fault in found.faults] == [("removed", place)]


def test_an_inserted_record_is_named_whatever_it_pretends_to_be(ledger, records):
    for place in range(2, COUNT - 3):
        for extra in (
            Stored(0, 0, b"not JSON"),
            records[place - 1],
            records[0],
            records[place + 2],
            replace(changed(records[place]), signature=None),  # it fits the record before it
            changed(records[place - 1]),
        ):
            found = check(ledger, [*records[:place], extra, *records[place:]])
            assert faults(found) == [("inserted", place)], (place, extra)


def test_reordered_records_are_named(ledger, records):
    for first in range(COUNT):
        for second in range(first + 1, COUNT):
            swapped = list(records)
            swapped[first], swapped[second] = records[second], records[first]
            assert faults(check(ledger, swapped)) == [("reordered", first)], (first, second)


def test_a_forgery_that_was_hashed_again_fails_at_its_first_signature(ledger, records):
    forged = hashed_again([*records[:7], changed(records[7]), *records[8:]])
    assert check(ledger, forged, signed=False).intact
    (fault,) = check(ledger, forged).faults
    assert (fault.kind, fault.seq) == ("forged", 6)
    assert "signature on record 8" in fault.message


def test_a_forgery_is_found_among_hundreds_of_signatures(ledger):
    for _ in range(320):
        ledger.succeed(refund(1))
    records = ledger.committed(transaction=1)
    assert check(ledger, records).vouched == len(records)
    for place in (199, 200, 201, 450):
        forged = hashed_again([*records[:place], changed(records[place]), *records[place + 1 :]])
        assert faults(check(ledger, forged)) == [("changed", place)]


def test_stripped_signatures_and_an_unsigned_tail_are_named(ledger, records):
    bare = [replace(stored, signature=None, generation=None) for stored in records]
    assert "signatures were stripped" in check(ledger, bare).faults[0].message
    assert faults(check(ledger, records[:12] + bare[12:])) == [("unsigned", 12)]
    assert check(ledger, bare[:12] + records[12:]).complete  # a later signature vouches for them


def test_the_wrong_keys_are_suspected(ledger, records, cli):
    ledger.keys.write_bytes(encode(PublicKeys.of(Keyring.create())))
    ran = cli("audit", "verify", ledger.export(), "--public-keys", ledger.keys)
    assert ran.status == 1 and "the keys and the prefix" in ran.out
    assert faults(check(ledger, [replace(stored, generation=b"2") for stored in records])) == [("unknown_key", 0)]


def test_a_missing_partition_is_a_fault_and_an_expired_beginning_is_a_notice(ledger, records):
    assert [(f.kind, f.partition) for f in check(ledger, records, partitions=2).faults] == [("missing", 1)]
    found = check(ledger, records[5:], expired=[0])
    assert (found.intact, found.complete) == (True, False)
    assert [(notice.kind, notice.seq) for notice in found.notices] == [("expired", 5)]


def test_saved_heads_show_a_cut_tail_and_are_kept_when_they_do(ledger, records, cli, tmp_path):
    heads, keys = tmp_path / "heads.json", ("--public-keys", ledger.keys)
    assert cli("audit", "verify", ledger.export(records[:15]), *keys, "--save-heads", heads).status == 0
    assert cli("audit", "verify", ledger.export(), *keys, "--heads", heads, "--save-heads", heads).status == 0
    saved = heads.read_text()

    cut = ledger.export(records[:18])
    assert cli("audit", "verify", cut, *keys).status == 0
    ran = cli("audit", "verify", cut, *keys, "--heads", heads, "--save-heads", heads)
    assert ran.status == 1 and "ends at record 17, but record 20 was saved" in ran.out
    assert heads.read_text() == saved


def test_saved_heads_show_a_forgery_in_an_unsigned_log(ledger, records):
    heads = check(ledger, records, signed=False).heads()
    forged = hashed_again([*records[:7], changed(records[7]), *records[8:]])
    assert faults(check(ledger, forged, signed=False, heads=heads)) == [("changed", COUNT - 1)]


def test_a_chain_may_restart_only_with_a_note(ledger, records, cli, tmp_path):
    (tmp_path / "new").mkdir()
    fresh = Ledger(tmp_path / "new", "default: approve")
    fresh.keyring = ledger.keyring
    assert not check(ledger, records + fresh.committed()).intact

    fresh.engine.note("The state was imported from a backup.", {}, fresh.now_ms)
    fresh.succeed(refund(1))
    ran = cli("audit", "verify", ledger.export(records + fresh.committed()), "--public-keys", ledger.keys)
    assert ran.status == 0
    assert "NOTICE restarted" in ran.out and "imported from a backup" in ran.out


def test_an_export_cut_anywhere_is_named_truncated(ledger, records, cli):
    path = ledger.export()
    whole = path.read_bytes()
    for size in (0, 20, whole.index(b"\n") + 1, len(whole) // 2, whole.rindex(b"{"), len(whole) - 5):
        path.write_bytes(whole[:size])
        ran = cli("audit", "verify", path, "--public-keys", ledger.keys)
        assert ran.status != 0 and "is truncated" in ran.out + ran.err
        assert ran.out.count("FAULT") <= 1
        ran = cli("backtest", path, "--policy", ledger.policy_file())
        assert ran.status == 2 and "is truncated" in ran.err


def test_a_line_deleted_from_an_export_is_named_and_miscounted(ledger, records, cli):
    path = ledger.export()
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:5] + lines[6:]))
    found = cli("audit", "verify", path, "--json").json
    assert [(fault["kind"], fault.get("seq")) for fault in found["faults"]] == [("removed", 4), ("damaged", None)]


def test_what_is_no_export_is_named(ledger, records, cli, tmp_path):
    newer = ledger.export()
    newer.write_bytes(newer.read_bytes().replace(b'"version":1', b'"version":2'))
    for path, words in (
        (tmp_path / "absent", "No such file"),
        (tmp_path, "is not a file"),
        (ledger.export(as_csv=True), "CSV cannot be read back"),
        (newer, "upgrade"),
    ):
        ran = cli("audit", "verify", path)
        assert ran.status == 2 and words in ran.err
