"""The directory that `setup` fills, and what is made from it: the chart's values, Secrets and each role's variables.

Each role has a folder with its key and its Kafka credentials. Those are the truth, and all else is written afresh.
"""

import base64
import io
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, Literal, get_args

from ruamel.yaml import YAML

from supervisor_stream.kafka.connection import OAUTH, Connection
from supervisor_stream.kafka.tokens import read_secret
from supervisor_stream.protocol import keys
from supervisor_stream.tools.cluster.acls import Holder

Auth = Literal["none", "scram-sha-512", "scram-sha-256", "plain", "tls", "oauth", "aws-msk-iam"]
"""As the chart's `kafka.auth`."""
KEY_ROLES: tuple[keys.Role, ...] = get_args(keys.Role)
_IN_PODS = PurePosixPath("/etc/supervisor")
_CA_SECRET = "supervisor-kafka-ca"
_HEADING = "# Written by `supervisor-stream setup`, and again each time that it runs."


def auth_of(connection: Connection) -> Auth:
    mechanism = connection.sasl_mechanism or ("tls" if connection.cert_file else "none")
    return "oauth" if mechanism == OAUTH else mechanism.lower().replace("_", "-")  # type: ignore[return-value]


def slug(holder: Holder) -> str:
    """As the chart spells it."""
    return re.sub(r"[:._]", "-", holder.title.lower())


@dataclass(frozen=True, slots=True)
class Layout:
    directory: Path
    admin: Connection
    """The roles reach the same broker, and trust the same CA and token server."""
    auth: Auth

    @property
    def keyring(self) -> Path:
        return self.directory / "keyring.json"

    @property
    def values(self) -> Path:
        return self.directory / "values.yaml"

    def folder(self, holder: Holder) -> Path:
        return self.directory / slug(holder)

    def key(self, holder: Holder) -> Path:
        return self.folder(holder) / f"{holder.role}.key"

    def credentials(self, holder: Holder) -> list[Path]:
        """The secret files with which it signs in to Kafka."""
        names = {"none": [], "aws-msk-iam": [], "tls": ["user.crt", "user.key"]}.get(self.auth, ["password"])
        return [self.folder(holder) / name for name in names]

    def required(self, holder: Holder) -> list[Path]:
        # The administrator's own extensions may name its pool of rights, so they are never handed on.
        extended = self.auth == "oauth" and self.admin.oauth_extensions
        return [*self.credentials(holder), *([self.folder(holder) / "extensions"] if extended else [])]

    def sign_in_name(self, holder: Holder) -> str:
        """An API key or a client id may differ from the user that ACLs name."""
        return self._optional(holder, "username") or holder.user

    def connection(self, holder: Holder, mounted_at: PurePath | None = None) -> Connection:
        admin, folder = self.admin, mounted_at or self.folder(holder).absolute()
        ca_file = admin.ca_file and str((mounted_at or self.directory.absolute()) / "ca.crt")
        plain = Connection(admin.broker, admin.prefix, admin.tls, ca_file)
        name, password = self.sign_in_name(holder), str(folder / "password")
        if self.auth == "none":
            return plain
        if self.auth == "tls":
            return replace(plain, cert_file=str(folder / "user.crt"), key_file=str(folder / "user.key"))
        if self.auth == "aws-msk-iam":
            return replace(plain, sasl_mechanism="AWS_MSK_IAM", aws_region=admin.aws_region)
        if self.auth != "oauth":
            return replace(plain, sasl_mechanism=self.auth, username=name, password_file=password)
        return replace(
            plain,
            oauth_token_url=admin.oauth_token_url,
            oauth_client_id=name,
            oauth_client_secret_file=password,
            oauth_scope=admin.oauth_scope,
            oauth_audience=admin.oauth_audience,
            oauth_extensions=self._optional(holder, "extensions"),
        )

    def variables(self, holder: Holder) -> str:
        """For a shell on this machine."""
        variables = self._variables(holder, None)
        return "".join([_HEADING + "\n", *(f"export {k}={shlex.quote(v)}\n" for k, v in variables.items())])

    def manifests(self, holder: Holder) -> str:
        return _yaml(list(self._manifests(holder)))

    def chart_values(self, holders: Sequence[Holder], image: str, partitions: int) -> str:
        admin = self.admin
        kafka: dict[str, Any] = {"broker": admin.broker, "prefix": admin.prefix, "tls": admin.tls, "auth": self.auth}
        if admin.ca_file:
            kafka["caSecret"] = _CA_SECRET
        if self.auth == "oauth":
            oauth = {"tokenUrl": admin.oauth_token_url, "scope": admin.oauth_scope, "audience": admin.oauth_audience}
            kafka["oauth"] = {name: value for name, value in oauth.items() if value}
        if self.auth == "aws-msk-iam":
            kafka["awsRegion"] = admin.aws_region or ""
        # The topics exist, so no pod needs the right to create any.
        values = {"image": _image(image), "kafka": kafka, "topics": {"create": False, "partitions": partitions}}
        for holder in holders:
            if holder.executor:
                values.setdefault("executors", {})[holder.executor] = self._pod_values(holder)
            elif holder.role in ("processor", "console"):
                values[holder.role] = self._pod_values(holder)
        return _yaml([values])

    def _pod_values(self, holder: Holder) -> dict[str, str]:
        name = _name(holder)
        values = {"keyringSecret" if holder.role == "processor" else "keySecret": name}
        if self.credentials(holder):
            values |= {"kafkaUser": self.sign_in_name(holder), "kafkaSecret": name}
        if extensions := self.connection(holder).oauth_extensions:
            values["kafkaExtensions"] = extensions
        return values | ({"serviceAccountName": name} if self.auth == "aws-msk-iam" else {})

    def _manifests(self, holder: Holder) -> Iterator[dict[str, Any]]:
        name, authority = _name(holder), [self.directory / "ca.crt"] if self.admin.ca_file else []
        files = [self.keyring if holder.role == "processor" else self.key(holder), *self.credentials(holder)]
        if holder.role in ("worker", "executor"):
            # Their pods may be anyone's, in any namespace, so each has all that it needs in one Secret.
            files += authority
            variables = {k: v for k, v in self._variables(holder, _IN_PODS).items() if v}
            yield _resource("ConfigMap", name, data=variables)
        yield _secret(name, files)
        if authority and holder.role == "processor":
            yield _secret(_CA_SECRET, authority)
        if self.auth == "aws-msk-iam":
            yield _resource("ServiceAccount", name, automountServiceAccountToken=False)

    def _variables(self, holder: Holder, mounted_at: PurePath | None) -> dict[str, str]:
        variables = self.connection(holder, mounted_at).env()
        if holder.role in KEY_ROLES:
            folder = mounted_at or self.folder(holder).absolute()
            variables[f"SUPERVISOR_{holder.role.upper()}_KEY"] = str(folder / self.key(holder).name)
        elif holder.role == "processor":
            variables["SUPERVISOR_KEYRING"] = str(self.keyring.absolute())
        return variables

    def _optional(self, holder: Holder, name: str) -> str | None:
        file = self.folder(holder) / name
        return read_secret(str(file), name, "that file").strip() if file.exists() else None


def _name(holder: Holder) -> str:
    return f"supervisor-{slug(holder)}"


def _image(reference: str) -> dict[str, str]:
    name, _, digest = reference.partition("@")
    tagged = re.fullmatch(r"(.+):([^:/]+)", name)
    parts = {"repository": tagged[1] if tagged else name, "tag": tagged[2] if tagged else "", "digest": digest}
    return {part: value for part, value in parts.items() if value}


def _secret(name: str, files: Sequence[Path]) -> dict[str, Any]:
    return _resource("Secret", name, data={file.name: base64.b64encode(file.read_bytes()).decode() for file in files})


def _resource(kind: str, name: str, **fields: Any) -> dict[str, Any]:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def _yaml(documents: list[Any]) -> str:
    # Kubernetes reads YAML 1.1, where a bare `no` or `on` is not text.
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style, writer.width, writer.version = False, 1 << 30, (1, 1)
    writer.dump_all(documents, text)
    return f"{_HEADING}\n" + re.sub(r"(?m)^(%YAML 1\.1|\.\.\.)\n", "", text.getvalue())
