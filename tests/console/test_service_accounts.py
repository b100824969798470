"""Programs that call the API under their own names."""

import re
import sys

import pytest

from supervisor_stream.console.access import Access, Denied
from supervisor_stream.console.service_accounts import hash_of, new_token
from supervisor_stream.console.sessions import person_name
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from tests.console.deployment import Api
from tests.console.issuer import console_process
from tests.support.kafka import wait_until
from tests.support.manual import examples
from tests.support.programs import run

HASH = hash_of("made up")
ROLES = 'version: 1\nroles: [{who: ["*"], role: operator, tenants: ["*"]}]\n'


@examples("docs/api.md", command="service-account deploy", access="service_accounts:")
def test_a_pipeline_halts_under_its_own_name_and_does_no_more(deployment, issuer, tenant, tmp_path, command, access):
    def terminal(*words):
        return run(sys.executable, "-m", "supervisor_stream", *words, cwd=tmp_path)

    [hashed] = re.findall(r"sha256:\w+", terminal(*command.split()[1:]))
    file = tmp_path / "deploy.token"
    assert file.stat().st_mode & 0o777 == 0o600
    access = access.replace("sha256:…", hashed).replace("acme", tenant)
    with console_process(deployment, issuer.url, tmp_path, access=access) as console:
        terminal("halt", "--tenant", tenant, "--console-url", console.url, "--token-file", file)
        assert [halt["by"] for halt in deployment.records(topics.COMMANDS, tenant)] == ["service:deploy"]

        deploy = Api(console.url, file.read_text().strip())
        reports = Api(console.url, issuer.token("0d3f6a52-reports", email=None, groups=["finance"]))
        assert (reports.get("/me")["by"], reports.get("/me")["groups"]) == ("service:reports", [])
        refused = [
            deploy.command("halt", "bigco"),
            deploy.command("forget", tenant, memory="files", key=["r"]),
            deploy.command("review", tenant, proposal="p", digest="0" * 64, decision="approve"),
            reports.command("halt", tenant),
        ]
        assert [answer.status_code for answer in refused] == [403] * 4
        assert Api(console.url, new_token()).http.get("/me").status_code == 401

        (tmp_path / "access.yaml").write_text(access.replace(hashed, HASH))
        wait_until(lambda: deploy.http.get("/me").status_code == 401, what="the token to be revoked")


def test_everyone_is_no_service_and_no_person_is_named_like_one(tmp_path):
    (file := tmp_path / "access.yaml").write_text(ROLES + "service_accounts: [{name: ci, subject: c}]")
    service = Access.load(file).person("service:ci", [])
    assert not service.may("viewer", "acme") and "review" not in service.commands
    with pytest.raises(Denied, match="cannot start with"):
        person_name(" Service:ci")


@pytest.mark.parametrize(
    ("accounts", "complaint"),
    [
        ("{name: ci}", "needs `token_hashes` or a `subject`"),
        ("{name: ci, subject: c, commands: [review]}", "can send only"),
        ("{name: ci, token_hashes: [sst_service_abcdefghijklmnopqrstuvwxyz]}", "token_hashes"),
        (f"{{name: a, token_hashes: ['{HASH}']}}, {{name: b, token_hashes: ['{HASH}']}}", "shares"),
    ],
)
def test_a_wrong_account_is_named(tmp_path, accounts, complaint):
    (file := tmp_path / "access.yaml").write_text(f"{ROLES}service_accounts: [{accounts}]")
    with pytest.raises(SupervisorError, match=complaint) as raised:
        Access.load(file)
    assert "abcdefghij" not in str(raised.value)
