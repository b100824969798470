"""A small file reads the same however an editor or a shell saved it. Larger formats are tested with their readers."""

import pytest

from supervisor_stream.console import client
from supervisor_stream.gateways.mcp import catalogue
from supervisor_stream.gateways.mcp.upstream import Address
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.keys import Key
from supervisor_stream.tools.audit.verify import SavedHeads, load_heads
from tests.support.deployment import KEYRING


@pytest.fixture(params=["utf-8", "utf-8-sig", "utf-16"])
def saved(request, tmp_path):
    def save(text):
        (path := tmp_path / "saved").write_text(text + "\n", encoding=request.param, newline="\r\n")
        return path

    return save


def test_a_kafka_password(saved):
    connection = Connection("127.0.0.1:1", username="ana", password_file=str(saved("pässword")))
    assert connection.read_password() == "pässword"


def test_a_console_token(saved):
    with client.connect("http://127.0.0.1:1", None, str(saved("sst_token"))) as console:
        assert console._http.headers["Authorization"] == "Bearer sst_token"


def test_an_mcp_servers_token(saved):
    assert Address(url="http://127.0.0.1:1", token_file=str(saved("token"))).token() == "token"


def test_a_key(saved):
    key = KEYRING.issue("executor", names=("payments",))
    assert Key.load("executor", saved(encode(key).decode())) == key


def test_audit_heads(saved):
    heads = SavedHeads(version=1, prefix="shop.", heads=[])
    assert load_heads(saved(heads.to_json().decode())) == heads


def test_an_mcp_tool_list(saved):
    tools = catalogue.Catalogue(v=1, server="shop", tools=[{"name": "pay", "inputSchema": {"type": "object"}}])
    assert catalogue.load(str(saved(tools.text()))) == tools
