"""What a variable that was left in the shell can and cannot do."""

import itertools
import re

import pytest

from supervisor_stream import BlockingWorker, Executor, SupervisorError, Worker
from supervisor_stream.protocol.keys import Keyring, save
from tests.cli.walk import EVERY_COMMAND, options, required, variable

LONG_RUNNING = ["run", "console", "sidecar", "executor", "mcp gateway", "mcp executor", "dev"]
STANDING = re.compile(
    r"--(broker|prefix|\w+-url|\w+-keys?|keyring|unsigned|(\w+-)?token(-file)?|partitions|replicas|audit-retention)"
)
KEYED = [
    (path, name)
    for path in EVERY_COMMAND
    for name in options(path)
    if "--unsigned" in options(path) and name.endswith(("-key", "keyring"))
]


def parsed(path):
    return EVERY_COMMAND[path].make_context(path, required(path)).params


@pytest.mark.parametrize("path", EVERY_COMMAND)
def test_a_one_off_command_takes_only_its_connection_and_keys_from_the_shell(path, monkeypatch):
    alone = parsed(path)
    for name, option in options(path).items():
        if option.required:
            read = option.envvar is not None
        else:
            with monkeypatch.context() as patch:
                patch.setenv(variable(name), str(not option.default) if option.is_flag else "7")
                read = parsed(path) != alone
        assert read == (bool(STANDING.fullmatch(name)) or (path in LONG_RUNNING and name != "--openapi")), name


def test_an_agents_variables_do_not_say_what_to_halt(cli):
    status, output = cli("halt", SUPERVISOR_TENANT="acme", SUPERVISOR_AGENT="support-7", SUPERVISOR_ALL="true")
    assert (status, "Say what to halt." in output) == (2, True)


@pytest.mark.parametrize(("path", "key"), KEYED)
def test_a_command_with_both_a_key_and_unsigned_does_not_start_and_names_both(cli, path, key):
    for named in itertools.product([key, variable(key)], ["--unsigned", "SUPERVISOR_UNSIGNED"]):
        typed = [f"{key}=some.key"] * (key in named) + ["--unsigned"] * ("--unsigned" in named)
        shell = {variable(key): "some.key", "SUPERVISOR_UNSIGNED": "true"}
        status, output = cli(*path.split(), *required(path), *typed, **{n: v for n, v in shell.items() if n in named})
        assert (status, "Both {} and {} are given.".format(*named) in output) == (2, True), output


def test_a_keyring_that_an_unset_shell_variable_left_empty_does_not_turn_signatures_off(cli):
    status, output = cli("run", "--policy", "policy.yaml", "--keyring", "", SUPERVISOR_UNSIGNED="true")
    assert (status, "Both --keyring and SUPERVISOR_UNSIGNED" in output) == (2, True)


@pytest.mark.parametrize(("client", "role"), [(Worker, "worker"), (BlockingWorker, "worker"), (Executor, "executor")])
def test_a_client_that_is_given_a_key_never_runs_unsigned(client, role, monkeypatch, tmp_path):
    save(Keyring.create().issue(role), key := tmp_path / "key")
    monkeypatch.setenv("SUPERVISOR_BROKER", "127.0.0.1:1")
    monkeypatch.setenv("SUPERVISOR_UNSIGNED", "true")
    with pytest.raises(SupervisorError, match="has no key"):
        client("a", key="")
    with pytest.raises(SupervisorError, match="both a key and `unsigned=True`"):
        client("a", key=key, unsigned=True)

    monkeypatch.setenv(name := f"SUPERVISOR_{role.upper()}_KEY", str(key))
    with pytest.raises(SupervisorError, match=f"both {name} and `unsigned=True`"):
        client("a", unsigned=True)
