"""Where the broker is, who we are to it, and clients that are safe by default."""

import os
import re
import ssl
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaError

from supervisor_stream.kafka import hooks, probe
from supervisor_stream.kafka.errors import (
    Diagnosed,
    KafkaFailure,
    Peer,
    explain,
)
from supervisor_stream.kafka.tokens import MskIam, Source, TokenFile, Tokens, TokenServer, read_secret, shared_tokens
from supervisor_stream.protocol.errors import SupervisorError, holds_secret, shown
from supervisor_stream.protocol.topics import Names

# Kafka's default `message.max.bytes`: 1 MiB and a batch's overhead.
MAX_INPUT_MESSAGE_BYTES = 1_048_588
# An output may quote a whole input, and say more about it.
MAX_OUTPUT_BYTES = 2 * 1024 * 1024

OAUTH, MSK_IAM = "OAUTHBEARER", "AWS_MSK_IAM"
_PASSWORD_SETTINGS = ("username", "password", "password_file")
_TOKEN_SERVER_SETTINGS = (
    "oauth_token_url",
    "oauth_client_id",
    "oauth_client_secret",
    "oauth_client_secret_file",
    "oauth_scope",
    "oauth_audience",
)
_OAUTH_SETTINGS = (*_TOKEN_SERVER_SETTINGS, "oauth_token_file", "oauth_extensions")
_SASL_SETTINGS = (*_PASSWORD_SETTINGS, *_OAUTH_SETTINGS, "aws_region")
_SETTINGS_OF_MECHANISM: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"), _PASSWORD_SETTINGS),
    OAUTH: _OAUTH_SETTINGS,
    MSK_IAM: ("aws_region",),
}
_TEXT_SETTINGS = ("ca_file", "cert_file", "key_file", "sasl_mechanism", *_SASL_SETTINGS)
_SECRET_SETTINGS = ("password", "oauth_client_secret")
_MSK_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_FLAGS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("", "0", "false", "no", "off"), False)
_ADDRESS = re.compile(r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})")
_SUBJECT_PARTS = {
    "commonName": "CN",
    "organizationalUnitName": "OU",
    "organizationName": "O",
    "localityName": "L",
    "stateOrProvinceName": "ST",
    "countryName": "C",
    "domainComponent": "DC",
}


def _variable(setting: str) -> str:
    return f"SUPERVISOR_KAFKA_{setting.upper()}"


@dataclass(frozen=True, slots=True)
class Connection:
    """One deployment on one cluster. Naming a CA or a certificate turns TLS on; naming a user, a token's
    source or an AWS region turns SASL on.
    """

    broker: str
    prefix: str = ""
    tls: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    sasl_mechanism: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    password_file: str | None = field(default=None, repr=False)
    oauth_token_url: str | None = None
    oauth_client_id: str | None = None
    oauth_client_secret: str | None = field(default=None, repr=False)
    oauth_client_secret_file: str | None = field(default=None, repr=False)
    oauth_scope: str | None = None
    oauth_audience: str | None = None
    oauth_token_file: str | None = field(default=None, repr=False)
    oauth_extensions: str | None = None
    aws_region: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "broker", _checked_addresses(self.broker))
        for setting in ("prefix", *_TEXT_SETTINGS):
            if setting not in _SECRET_SETTINGS and holds_secret(str(getattr(self, setting))):
                variable = "SUPERVISOR_PREFIX" if setting == "prefix" else _variable(setting)
                fix = "put it in a file, and give the file's path" if setting.endswith("_file") else None
                raise SupervisorError(f"`{setting}` ({variable}) holds a secret, which does not belong there.", fix=fix)
        Names(self.prefix)
        if self.ca_file or self.cert_file:
            object.__setattr__(self, "tls", True)
        if self.key_file and not self.cert_file:
            raise SupervisorError("A client key is set without its certificate.", fix=f"set {_variable('cert_file')}")
        given = [setting for setting in _SASL_SETTINGS if getattr(self, setting)]
        if self.sasl_mechanism or given:
            self._check_sasl(given)

    def _check_sasl(self, given: list[str]) -> None:
        implied = (name for name, settings in _SETTINGS_OF_MECHANISM.items() if given[0] in settings)
        mechanism = (self.sasl_mechanism or next(implied)).upper()
        if mechanism not in _SETTINGS_OF_MECHANISM:
            raise SupervisorError(
                "The SASL mechanism is not supported.",
                fix=f"set {_variable('sasl_mechanism')} to one of {', '.join(_SETTINGS_OF_MECHANISM)}",
            )
        if foreign := [_variable(setting) for setting in given if setting not in _SETTINGS_OF_MECHANISM[mechanism]]:
            raise SupervisorError(
                f"Signing in with {mechanism} does not use {', '.join(foreign)}.",
                fix=f"keep the settings of one way to sign in, and check {_variable('sasl_mechanism')}",
            )
        object.__setattr__(self, "sasl_mechanism", mechanism)
        if mechanism == OAUTH:
            self._check_oauth(given)
        elif mechanism == MSK_IAM:
            self._check_msk()
        else:
            self._check_password()

    def _check_oauth(self, given: list[str]) -> None:
        _extensions(self.oauth_extensions)
        if self.oauth_token_file and not set(given) & set(_TOKEN_SERVER_SETTINGS):
            return
        secrets = bool(self.oauth_client_secret) + bool(self.oauth_client_secret_file)
        if self.oauth_token_file or not (self.oauth_token_url and self.oauth_client_id and secrets == 1):
            raise SupervisorError(
                "OAuth needs either a token's file, or a token server with a client id and one secret.",
                fix=f"set {_variable('oauth_token_file')} alone, or {_variable('oauth_token_url')}, "
                f"{_variable('oauth_client_id')} and {_variable('oauth_client_secret_file')}",
            )
        if not _is_protected(self.oauth_token_url):
            raise SupervisorError(
                "The token server's address is not an https:// one, so the secret could be read on the way.",
                fix=f"set {_variable('oauth_token_url')} to the provider's `token_endpoint`",
            )

    def _check_msk(self) -> None:
        in_name = _MSK_REGION.search(self.broker)
        region = self.aws_region or (in_name[1] if in_name else "")
        if not re.fullmatch(r"[a-z]+(-[a-z]+)+-[0-9]+", region):
            raise SupervisorError(
                "MSK's IAM needs the cluster's region.", fix=f"set {_variable('aws_region')}, as in eu-west-1"
            )
        object.__setattr__(self, "aws_region", region)
        object.__setattr__(self, "tls", True)

    def _check_password(self) -> None:
        if not self.username:
            raise SupervisorError("SASL needs a user name.", fix=f"set {_variable('username')}")
        if bool(self.password) == bool(self.password_file):
            raise SupervisorError(
                f"The Kafka user {self.username!r} has {'two passwords' if self.password else 'no password'}.",
                fix=f"set exactly one of {_variable('password_file')} and {_variable('password')}",
            )

    @classmethod
    def from_env(
        cls, broker: str | None = None, prefix: str | None = None, *, environ: Mapping[str, str] | None = None
    ) -> Self:
        """Read SUPERVISOR_BROKER, SUPERVISOR_PREFIX and SUPERVISOR_KAFKA_*. Arguments win over the environment."""
        environ = os.environ if environ is None else environ
        tls = environ.get(_variable("tls"), "").strip().lower()
        if tls not in _FLAGS:
            raise SupervisorError(f"{_variable('tls')} is neither true nor false.", fix="set it to `true` or `false`")
        return cls(
            broker or environ.get("SUPERVISOR_BROKER", ""),
            environ.get("SUPERVISOR_PREFIX", "") if prefix is None else prefix,
            _FLAGS[tls],
            **{setting: environ.get(_variable(setting)) or None for setting in _TEXT_SETTINGS},
        )

    def env(self) -> dict[str, str]:
        """The variables from which a child process gets this connection. They may hold the password.

        Unset ones are empty, so that they override whatever the child would inherit.
        """
        return {
            "SUPERVISOR_BROKER": self.broker,
            "SUPERVISOR_PREFIX": self.prefix,
            _variable("tls"): "true" if self.tls else "",
            **{_variable(setting): str(getattr(self, setting) or "") for setting in _TEXT_SETTINGS},
        }

    @property
    def names(self) -> Names:
        return Names(self.prefix)

    @property
    def security_protocol(self) -> str:
        return ("SASL_" if self.sasl_mechanism else "") + ("SSL" if self.tls else "PLAINTEXT")

    @property
    def tokens(self) -> Tokens | None:
        """Where the tokens come from, if we sign in with those."""
        source: Source
        if self.aws_region:
            source = MskIam(self.aws_region)
        elif self.oauth_token_file:
            source = TokenFile(self.oauth_token_file)
        elif self.oauth_token_url and self.oauth_client_id:
            secret = self.oauth_client_secret, self.oauth_client_secret_file
            source = TokenServer(
                self.oauth_token_url, self.oauth_client_id, *secret, self.oauth_scope, self.oauth_audience, self.ca_file
            )
        else:
            return None
        return shared_tokens(source, _extensions(self.oauth_extensions))

    @property
    def principal(self) -> str:
        """Who the broker's ACLs take us for, unless it maps names by rules of its own."""
        if self.username:
            return f"User:{self.username}"
        if tokens := self.tokens:
            return tokens.principal
        return f"User:{_subject(self.cert_file)}" if self.cert_file else "User:ANONYMOUS"

    def read_password(self) -> str | None:
        """The password. Its file is read each time, so a new link picks up a rotated one."""
        if not self.password_file:
            return self.password
        return read_secret(self.password_file, "password", _variable("password_file"))

    def _ssl_context(self) -> ssl.SSLContext:
        def no_passphrase() -> str:
            # Left to itself, OpenSSL would wait at a prompt.
            raise SupervisorError(f"The client key {self.key_file or self.cert_file} is encrypted.", fix="decrypt it")

        settings = ["ca_file"]
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                settings = ["cert_file", "key_file"] if self.key_file else ["cert_file"]
                context.load_cert_chain(self.cert_file, self.key_file, no_passphrase)
        except OSError as error:
            files = " with ".join(shown(getattr(self, setting)) for setting in settings)
            cause = "not valid PEM, or the key does not match" if isinstance(error, ssl.SSLError) else error.strerror
            raise SupervisorError(
                f"Cannot load {files}: {cause}.", fix="check " + " and ".join(map(_variable, settings))
            ) from error
        return context

    def client_options(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client. They may hold the password: never log them."""
        options: dict[str, Any] = {
            "bootstrap_servers": self.broker.split(","),
            "security_protocol": self.security_protocol,
        }
        if self.tls:
            options["ssl_context"] = self._ssl_context()
        return options | self._sasl_options()

    def _sasl_options(self) -> dict[str, Any]:
        if tokens := self.tokens:
            return {"sasl_mechanism": OAUTH, "sasl_oauth_token_provider": tokens}
        if not self.username:
            return {}
        return {
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.read_password(),
        }

    def consumer(self, **overrides: Any) -> AIOKafkaConsumer:
        """An unstarted consumer that sees only committed records, commits nothing unasked and creates no topic."""
        options = self.client_options()
        defaults = {
            "client_id": "supervisor-stream",
            "isolation_level": "read_committed",
            "enable_auto_commit": False,
            "max_partition_fetch_bytes": MAX_OUTPUT_BYTES,
        }
        consumer = AIOKafkaConsumer(**(options | defaults | overrides))
        hooks.harden(consumer, lambda: self._diagnose(options), self._sasl_options)
        return consumer

    def producer(self, **overrides: Any) -> AIOKafkaProducer:
        """An unstarted, idempotent producer that waits for all in-sync replicas and creates no topic."""
        options = self.client_options()
        defaults = {
            "client_id": "supervisor-stream",
            "enable_idempotence": overrides.get("acks", "all") in ("all", -1),
            "max_request_size": MAX_OUTPUT_BYTES,
        }
        producer = AIOKafkaProducer(**(options | defaults | overrides))
        hooks.harden(producer, lambda: self._diagnose(options), self._sasl_options)
        return producer

    async def _diagnose(self, options: dict[str, Any]) -> None:
        try:
            await probe.fetch_metadata(self.peer, options, options["bootstrap_servers"], [])
        except KafkaFailure as cause:
            raise Diagnosed(cause) from None

    async def check(self) -> None:
        """Connect and sign in once, or raise the reason why not."""
        await probe.partition_counts(self.peer, self.client_options(), [])

    async def partition_count(self, topics: Iterable[str]) -> int:
        """Connect, and check that these topics (short names) exist, are visible and have equally many partitions."""
        names = [self.names.topic(topic) for topic in topics]
        counts = await probe.partition_counts(self.peer, self.client_options(), names)
        if len(set(counts.values())) != 1:
            listed = ", ".join(f"`{name}` has {count}" for name, count in counts.items())
            raise SupervisorError(
                f"The topics must all have the same number of partitions, but {listed}.",
                fix="run `supervisor-stream doctor`; to change the count, use `state export` and `state import`",
            )
        return counts[names[0]]

    def explain(self, error: BaseException) -> KafkaFailure:
        """One clear message for a failure of aiokafka's. Only a `BrokerUnreachable` is worth retrying."""
        return explain(self.peer, error)

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Raise aiokafka's failures inside the block as `KafkaFailure`s."""
        try:
            yield
        except KafkaError as error:
            raise self.explain(error) from error

    @asynccontextmanager
    async def explaining(self) -> AsyncIterator[None]:
        """Like `translating`, and if the broker seems unreachable, ask it for a hidden cause."""
        try:
            with self.translating():
                yield
        except KafkaFailure as failure:
            if failure.needs_probe:
                failure.needs_probe = False
                await self.check()
            raise

    @property
    def peer(self) -> Peer:
        return Peer(self.broker, self.prefix, self.principal, self.tls, self.sasl_mechanism, bool(self.cert_file))


def _checked_addresses(broker: str) -> str:
    if not broker.strip():
        raise SupervisorError(
            "No Kafka broker is set.",
            fix="pass --broker HOST:PORT or set SUPERVISOR_BROKER; `supervisor-stream dev` starts a local one",
        )
    addresses = [address.strip() for address in broker.split(",")]
    for address in addresses:
        match = _ADDRESS.fullmatch(address)
        if not match or not 0 < int(match[1]) < 65_536:
            # What comes before an @ is likely a password, and may have a comma in it.
            named = "…@" + shown(broker.rpartition("@")[2]) if "@" in broker else shown(broker)
            raise SupervisorError(
                f"{named!r} is not a broker's address, or a list of them.",
                fix="write HOST:PORT with no scheme, and commas between several",
            )
    return ",".join(addresses)


def _is_protected(url: str) -> bool:
    try:
        parts = urlsplit(url)
        usable = parts.hostname and parts.port != 0 and re.fullmatch(r"[!-~]+", url)
    except ValueError:
        return False
    return bool(usable) and (parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK))


def _extensions(text: str | None) -> tuple[tuple[str, str], ...]:
    pairs = [re.fullmatch(r"\s*([A-Za-z]+)\s*=\s*([!-~]+)\s*", part) for part in text.split(",")] if text else []
    if not all(pair and pair[1] != "auth" for pair in pairs):
        raise SupervisorError(
            f"{_variable('oauth_extensions')} is not a list of NAME=VALUE.",
            fix="write it as in logicalCluster=lkc-1,identityPoolId=pool-1",
        )
    return tuple((pair[1], pair[2]) for pair in pairs if pair)


def _subject(cert_file: str) -> str:
    """A certificate's subject as Kafka spells it."""
    try:
        # The standard library has no public way to read a certificate; this only words a message.
        subject = ssl._ssl._test_decode_cert(str(cert_file))["subject"]  # type: ignore[attr-defined]
    except (AttributeError, KeyError, OSError):
        return f"<the subject of {shown(cert_file)}>"
    return ",".join(f"{_SUBJECT_PARTS.get(key, key)}={value}" for part in reversed(subject) for key, value in part)
