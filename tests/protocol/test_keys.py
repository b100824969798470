import stat
import sys

import pytest

from supervisor_stream.cli import main
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Key, KeyName, Keyring, PublicKeys
from supervisor_stream.protocol.signatures import BadSignature, Notary, sign_input, verify_output


@pytest.fixture
def keys(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words, code=0):
        monkeypatch.setattr(sys, "argv", ["supervisor-stream", "keys", *words])
        with pytest.raises(SystemExit) as stop:
            main()
        assert stop.value.code == code
        return "".join(capsys.readouterr())

    run("init")
    return run


def notary():
    return Notary(Keyring.load("keyring.json"), "")


def verify(key):
    return notary().verify("proposals", b"{}", *(value for _, value in sign_input(key, "proposals", "", b"{}")))


def test_an_issued_key_is_private_and_speaks_for_whom_it_names(keys, tmp_path):
    keys("issue", "worker", "--tenants", "acme, a;b", "--names", "support-*", "--out", "w.key")
    signer = verify(Key.load("worker", "w.key"))
    assert (signer.tenants, signer.covers_name("support-7"), signer.covers_name("x")) == (("acme", "a;b"), True, False)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


def test_the_keyring_is_never_overwritten(keys):
    assert "exists" in keys("init", code=2)
    assert "keyring itself" in keys("issue", "worker", "--out", "keyring.json", code=2)


def test_no_step_of_a_rotation_refuses_a_key_in_use(keys):
    old = Key.load("executor", keys("issue", "executor"))
    signed_before = notary().sign("audit", b"x")
    keys("rotate")
    new = Key.load("executor", keys("issue", "executor"))
    for key in old, new:
        verify(key)
        verify_output(key.public_keys, "approved", "", b"x", notary().sign("approved", b"x"))

    assert "not been replaced" in keys("retire", "1", code=2)
    keys("promote")
    keys("retire", "1")
    verify(new)
    verify_output(new.public_keys, "approved", "", b"x", notary().sign("approved", b"x"))
    verify_output(PublicKeys.load(keys("public")).public_keys, "audit", "", b"x", signed_before)
    with pytest.raises(BadSignature, match="retired"):
        verify(old)


def test_revoking_one_key_leaves_its_twin_working(keys):
    lost, twin = (Key.load("worker", keys("issue", "worker")) for _ in range(2))
    keys("revoke", lost.name)
    verify(twin)
    with pytest.raises(BadSignature, match="revoked"):
        verify(lost)
    assert KeyName.parse(lost.name).serial in keys("show", "--json")


def test_a_signed_audit_record_is_no_grant(keys):
    with pytest.raises(BadSignature, match="does not match"):
        verify_output(Keyring.load("keyring.json").public_keys(), "approved", "", b"x", notary().sign("audit", b"x"))


def test_a_damaged_or_misplaced_key_is_named_without_showing_it(keys):
    text = keys("issue", "worker")
    with pytest.raises(SupervisorError, match="not for the executor role"):
        Key.load("executor", text)
    with pytest.raises(SupervisorError) as refusal:
        Key.load("worker", text[:-20])
    assert text[60:80] not in str(refusal.value)
