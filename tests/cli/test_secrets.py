"""A secret that is put where something else belongs is never shown."""

import base64
import json
import random
import re
import traceback
from pathlib import Path

import msgspec
import pytest
from typer.core import TyperOption

from supervisor_stream import Connection, Executor, SupervisorError, Worker
from supervisor_stream.protocol.keys import Key, Keyring, PublicKeys
from tests.cli.walk import EVERY_COMMAND, required

SEEDED = random.Random(18)
KEYRING = Keyring(version=1, generations={1: SEEDED.randbytes(32)}, signing=1, state_secret=SEEDED.randbytes(32))
KEY = msgspec.json.encode(
    Key(version=1, name="worker;*;*;1;9f2c01ab77de", secret=SEEDED.randbytes(32), public_keys=KEYRING.public_keys())
).decode()
RING = msgspec.json.encode(KEYRING).decode()


def in_base64(raw):
    return base64.b64encode(raw).decode()


KNOWN = {
    "key": KEY[:-1],
    "quoted key": json.dumps(KEY),
    "key that lost its quotes": KEY.replace('"', ""),
    "key's end": KEY[KEY.index('"secret') :],
    "key in base64": in_base64(KEY.encode()),
    "wrapped keyring in base64": base64.encodebytes(RING.encode()).decode(),
    "cut keyring": RING[:70],
    "token": "sst_" + base64.urlsafe_b64encode(SEEDED.randbytes(45)).decode(),
    "private key": f"-----BEGIN PRIVATE KEY-----\n{in_base64(SEEDED.randbytes(48))}\n-----END PRIVATE KEY-----\n",
}
RANDOM = {
    "hex": SEEDED.randbytes(32).hex(),
    "base64": in_base64(SEEDED.randbytes(32)),
    "key in base64 twice": in_base64(in_base64(KEY.encode()).encode()),
}
EVERY = KNOWN | RANDOM
# These rightly take a secret. A key's loading is tested below; the others are never quoted or opened.
TAKE_SECRETS = {"token", "oidc_client_secret", "session_secret", "command", "changes", "public_keys"}


def assert_hidden(secret, output):
    """No piece of it is shown, even across the lines of a box."""
    flat = "".join(c for c in output if c.isascii() and not c.isspace())
    core = (
        re.split("secret|generations", secret, maxsplit=1)[-1] if "{" in secret else secret.replace("PRIVATE KEY", "\n")
    )
    pieces = {line[i : i + 12] for line in core.split() for i in range(len(line) - 11)}
    assert pieces and not [piece for piece in pieces if piece in flat], output


@pytest.mark.parametrize("path", EVERY_COMMAND)
def test_no_command_starts_with_a_secret_in_an_option_that_takes_none(path, monkeypatch):
    command = EVERY_COMMAND[path]
    for option in command.params:
        is_key = option.name.endswith(("_key", "keyring")) and not isinstance(option.default, Path)
        if is_key or option.name in TAKE_SECRETS or getattr(option, "is_flag", False):
            continue
        takes_a_file = option.metavar in ("FILE", "DIR", "EXPORT") or option.name in ("file", "out", "events", "path")
        for secret in (EVERY if takes_a_file else KNOWN).values():
            if isinstance(option, TyperOption):
                words = [*required(path), f"{option.opts[0]}={secret}"]
            else:
                words = ["--", *["1"] * [p for p in command.params if not isinstance(p, TyperOption)].index(option)]
                words.append(secret)
            with pytest.raises(SupervisorError, match="looks like a secret") as raised:
                command.make_context(path, words)
            assert_hidden(secret, str(raised.value))
            if option.envvar and not option.required:
                with monkeypatch.context() as patch, pytest.raises(SupervisorError, match=option.envvar):
                    patch.setenv(option.envvar, secret)
                    command.make_context(path, required(path))


@pytest.mark.parametrize("kind", EVERY)
@pytest.mark.parametrize(
    "line",
    [
        "SECRET",
        "keys SECRET",
        "budgets SECRET",
        "budgets --json=SECRET",
        "keys public --keyring=SECRET",
        "keys issue worker --out new.key --keyring=SECRET",
        "audit verify --public-keys=SECRET",
        "halt --all --halt-key=SECRET",
        "sidecar --agent a --worker-key=SECRET",
        "state accept-loss --reason r --keyring=SECRET",
        "budgets --console-url http://127.0.0.1:1 --token-file=SECRET",
        "mcp tools --server s --pass-env=SECRET -- true",
    ],
)
def test_neither_a_usage_error_nor_a_key_that_does_not_load_shows_it(cli, line, kind):
    status, output = cli(*(w.replace("SECRET", EVERY[kind]) for w in line.split()), SUPERVISOR_BROKER="127.0.0.1:1")
    assert status == 2, output
    assert_hidden(EVERY[kind], output)


@pytest.mark.parametrize(
    "line",
    [
        "check F",
        "test F",
        "test --cases F",
        "replay F",
        "init --from-mcp F",
        "audit verify F",
        "explain p F",
        "keys show --keyring F",
    ],
)
def test_nor_does_a_command_that_is_given_its_file_for_another_file(cli, line):
    cli("init")
    for secret in (KEY, RING, KNOWN["token"], KNOWN["private key"]):
        Path("F").write_text(secret)
        output = cli(*line.split())[1]
        for value in re.findall(r"[\w+/-]{40,}", secret):
            assert_hidden(value, output)


def test_nor_does_a_traceback(cli, monkeypatch):
    def crash(source):
        raise RuntimeError(source)

    monkeypatch.setattr(Keyring, "load", crash)
    status, _ = cli("keys", "show", f"--keyring={RING}")
    assert "RuntimeError" in status
    assert_hidden(RING, status)


def connect(**settings):
    usable = {"USERNAME": "ana", "PASSWORD_FILE": __file__, "CERT_FILE": __file__} | settings
    environ = {f"SUPERVISOR_KAFKA_{name}": value for name, value in usable.items()}
    return Connection.from_env("127.0.0.1:1", environ=environ).client_options()


@pytest.mark.parametrize("kind", EVERY)
@pytest.mark.parametrize(
    "misplace",
    [
        lambda secret: Worker("a", broker="127.0.0.1:1", key=secret),
        lambda secret: Executor("a", broker="127.0.0.1:1", key=Path(secret)),
        PublicKeys.load,
        Connection,
        lambda secret: Connection(f"ana:{secret}@127.0.0.1:1"),
        *(
            lambda secret, name=name: connect(**{name: secret})
            for name in ("CA_FILE", "CERT_FILE", "KEY_FILE", "TLS", "SASL_MECHANISM")
        ),
        lambda secret: connect(PASSWORD_FILE=secret, CERT_FILE=""),
    ],
)
def test_nor_does_the_sdk(misplace, kind):
    with pytest.raises(SupervisorError) as raised:
        misplace(EVERY[kind])
    assert_hidden(EVERY[kind], "".join(traceback.format_exception(raised.value)))


@pytest.mark.parametrize("password", ["hunter2", "correct-horse-battery", "p@ss/w0rd!", "swordfish"])
def test_a_password_in_place_of_its_file_is_hidden_whatever_it_looks_like(password):
    with pytest.raises(SupervisorError, match="SUPERVISOR_KAFKA_PASSWORD_FILE") as raised:
        connect(PASSWORD_FILE=password, CERT_FILE="")
    assert password not in str(raised.value)


@pytest.mark.parametrize(
    "path",
    [
        "worker.key",
        "absent",
        "keys/support-7",
        "/var/run/secrets/supervisor/worker-key",
        "/Users/Ana/Keys/Prod2027/key",
    ],
)
def test_an_ordinary_wrong_path_is_still_named(cli, path):
    assert path in cli("keys", "show", "--keyring", path)[1]
    assert path in cli("check", path)[1]
    assert path in cli("budgets", "--console-url", "http://127.0.0.1:1", "--token-file", path)[1]


def test_a_random_id_is_no_secret_and_a_keyring_may_be_given_as_text(cli):
    id = RANDOM["hex"]
    assert "console's address" in cli("halt", "--tenant", id, "--agent", id, "--run", id, "--command-id", id)[1]
    assert "console's address" in cli("review", "approve", id, "--digest", id)[1]
    assert cli("keys", "issue", "worker", "--out", "worker.key", SUPERVISOR_KEYRING=RING)[0] == 0
