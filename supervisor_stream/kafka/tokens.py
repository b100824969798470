"""Tokens for SASL OAUTHBEARER: from a token server, from a file that changes, or signed for MSK's IAM.

All of a process's clients share one token, which is renewed from half its life on. While the source fails, the token
in hand serves until it expires. Once the broker has accepted one, every failure counts as passing: a secret may be
on its way to its file, or a signing key to the broker.
"""

import asyncio
import base64
import functools
import http.client
import json
import logging
import re
import ssl
import threading
import time
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote_plus, urlencode

from aiokafka.abc import AbstractTokenProvider

from supervisor_stream.kafka.clock import steady_ms
from supervisor_stream.kafka.errors import BrokerUnreachable, KafkaFailure, cause_of
from supervisor_stream.protocol.errors import HIDDEN, shown_secret_file, without_random_text
from supervisor_stream.protocol.text import decode_text, shorten

log = logging.getLogger(__name__)

_TIMEOUT_S = 10
# How long a new connection waits for a renewal, when the token in hand would do.
_GRACE_MS = 1_000
_RETRY_MS = 2_000
# For a server that gives no `expires_in`. If that is too long, the broker's refusal brings on a renewal.
_ASSUMED_LIFE_S = 300
# So a file is read again after a second.
_FILE_LIFE_S = 2
_MAX_ANSWER_BYTES = 1 << 20
# RFC 6750's b64token. Anything else could break out of its place in the SASL message.
_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")


def read_secret(path: str, what: str, variable: str) -> str:
    try:
        secret = decode_text(Path(path).read_bytes()).rstrip("\r\n")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
    else:
        if secret:
            return secret
        cause = "it is empty"
    raise KafkaFailure(
        f"Cannot read the Kafka {what} from {shown_secret_file(path)}: {cause}.", fix=f"check {variable}"
    )


class Source(Protocol):
    @property
    def holder(self) -> str:
        """Whose token it is, for a message, if the token does not say."""

    def fetch(self) -> tuple[str, float]:
        """A token, and for how many seconds it may be used. Blocks."""

    def fix_for_refusal(self, expired: bool) -> str: ...


@dataclass(frozen=True, slots=True)
class TokenServer:
    """OAuth 2.0's client credentials grant."""

    url: str
    client_id: str
    secret: str | None = field(repr=False)
    secret_file: str | None = field(repr=False)
    scope: str | None
    audience: str | None
    ca_file: str | None

    @property
    def holder(self) -> str:
        return f"User:{self.client_id}"

    def fetch(self) -> tuple[str, float]:
        try:
            status, answer = self._post()
        except (OSError, http.client.HTTPException) as error:
            raise self._unreachable(getattr(error, "reason", None) or error) from None
        if status in (408, 429) or status >= 500:
            raise self._unreachable(OSError(f"it answered {status}"))
        if status == 200 and _TOKEN.fullmatch(token := str(answer.get("access_token") or "")):
            life = str(answer.get("expires_in"))
            return token, float(life) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", life) else _ASSUMED_LIFE_S
        # Never its description, which may quote the request.
        if status in (400, 401, 403) and re.fullmatch(r"[a-z]+(_[a-z]+){1,3}", code := str(answer.get("error"))):
            settings = (
                "SUPERVISOR_KAFKA_OAUTH_SCOPE and SUPERVISOR_KAFKA_OAUTH_AUDIENCE"
                if code in ("invalid_scope", "invalid_target", "invalid_resource")
                else "SUPERVISOR_KAFKA_OAUTH_CLIENT_ID, its secret, and that it may use the client credentials grant"
            )
            raise KafkaFailure(
                f"The token server {self.url} refused the client {self.client_id!r} ({code}).", fix=f"check {settings}"
            )
        raise KafkaFailure(
            f"The token server {self.url} answered {status}, with no token for the client {self.client_id!r}.",
            fix="check that SUPERVISOR_KAFKA_OAUTH_TOKEN_URL is the provider's `token_endpoint`, and the secret",
        )

    def fix_for_refusal(self, expired: bool) -> str:
        if expired:
            return "check the clocks of the token server and the broker"
        return (
            "check that the broker trusts this token server, and what it expects in SUPERVISOR_KAFKA_OAUTH_SCOPE, "
            "SUPERVISOR_KAFKA_OAUTH_AUDIENCE and SUPERVISOR_KAFKA_OAUTH_EXTENSIONS"
        )

    def _post(self) -> tuple[int, dict[str, Any]]:
        variable = "SUPERVISOR_KAFKA_OAUTH_CLIENT_SECRET_FILE"
        secret = self.secret or read_secret(str(self.secret_file), "client secret", variable)
        basic = base64.b64encode(f"{quote_plus(self.client_id)}:{quote_plus(secret)}".encode()).decode()
        form = {"grant_type": "client_credentials", "scope": self.scope, "audience": self.audience}
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        request = urllib.request.Request(self.url, body, {"Authorization": f"Basic {basic}"})
        request.add_header("Accept", "application/json")
        with self._opener().open(request, timeout=_TIMEOUT_S - 1) as answer:
            return answer.status, _json_object(answer.read(_MAX_ANSWER_BYTES))

    def _opener(self) -> urllib.request.OpenerDirector:
        """It follows no redirect, which would hand the secret on, and takes any status for an answer."""
        opener = urllib.request.OpenerDirector()
        if self.url.lower().startswith("https:"):
            context = ssl.create_default_context()
            if self.ca_file:
                context.load_verify_locations(self.ca_file)
            opener.add_handler(urllib.request.ProxyHandler())
            opener.add_handler(urllib.request.HTTPSHandler(context=context))
        else:
            opener.add_handler(urllib.request.HTTPHandler())
        return opener

    def _unreachable(self, error: Any) -> KafkaFailure:
        if isinstance(error, ssl.SSLCertVerificationError):
            return KafkaFailure(
                f"The certificate of the token server {self.url} is not trusted: {error.verify_message.rstrip('.')}.",
                fix="add the CA that signed it to SUPERVISOR_KAFKA_CA_FILE",
            )
        cause = cause_of(error) if isinstance(error, OSError) else "its answer is not HTTP"
        return BrokerUnreachable(
            f"Cannot get a token for Kafka from {self.url}: {cause}.",
            fix="check that the token server is running, and that SUPERVISOR_KAFKA_OAUTH_TOKEN_URL names it",
        )


@dataclass(frozen=True, slots=True)
class TokenFile:
    """A token that something else keeps fresh, as a kubelet does a service account's."""

    path: str = field(repr=False)
    holder = "the token's user"

    def fetch(self) -> tuple[str, float]:
        token = read_secret(self.path, "token", "SUPERVISOR_KAFKA_OAUTH_TOKEN_FILE").strip().removeprefix("Bearer ")
        if not _TOKEN.fullmatch(token):
            raise KafkaFailure(
                f"{shown_secret_file(self.path)} does not hold a token.",
                fix="write the access token alone into SUPERVISOR_KAFKA_OAUTH_TOKEN_FILE, not the JSON around it",
            )
        return token, _FILE_LIFE_S

    def fix_for_refusal(self, expired: bool) -> str:
        if expired:
            return f"write a new token to {shown_secret_file(self.path)}, and check what should have renewed it"
        return "check that the broker trusts the token's issuer and audience, and SUPERVISOR_KAFKA_OAUTH_EXTENSIONS"


@dataclass(frozen=True, slots=True)
class MskIam:
    """A request that AWS's own library signs, with the credentials that every AWS program finds."""

    region: str
    holder = "this AWS identity"

    def fetch(self) -> tuple[str, float]:
        try:
            from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
            from botocore.exceptions import BotoCoreError, ClientError
        except ModuleNotFoundError:
            raise KafkaFailure(
                "AWS_MSK_IAM needs the `aws` extra.",
                fix='install supervisor-stream[aws]; in a clone, run: pip install ".[aws]"',
            ) from None
        fix = "give this program an IAM role, or set AWS_PROFILE; `aws sts get-caller-identity` shows what is found"
        try:
            token, expires_at_ms = generate_auth_token(self.region)
        except (AttributeError, ValueError):  # what the signer makes of having found none
            raise KafkaFailure("No AWS credentials were found to sign in to Kafka with.", fix=fix) from None
        except (BotoCoreError, ClientError) as error:
            cause = shorten(without_random_text(str(error)), 300).rstrip(".")
            raise KafkaFailure(f"Cannot get AWS credentials for Kafka: {cause}.", fix=fix) from None
        return token, expires_at_ms / 1000 - time.time()

    def fix_for_refusal(self, expired: bool) -> str:
        return f"check that its IAM policy allows kafka-cluster:Connect, and that the cluster is in {self.region}"


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """One source's current token, for any thread or event loop."""

    def __init__(self, source: Source, extensions: tuple[tuple[str, str], ...] = ()) -> None:
        self._source, self._extensions = source, dict(extensions)
        self._changed = threading.Condition()
        self.last = ""
        """The newest token, which may have expired."""
        self._asked_ms = self._renew_at_ms = self._expires_at_ms = 0
        self._asking = self._accepted = False
        self._failure: KafkaFailure | None = None
        self._last_warning = ""

    @property
    def principal(self) -> str:
        subject = _claims(self.last).get("sub")
        return f"User:{subject}" if isinstance(subject, str) else self._source.holder

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def token(self) -> str:
        if steady_ms() < min(self._renew_at_ms, self._expires_at_ms):
            return self.last
        return await asyncio.to_thread(self.current)

    def current(self) -> str:
        """Blocks, for a bounded time."""
        with self._changed:
            if not self._asking and steady_ms() >= self._renew_at_ms:
                self._asking, self._asked_ms = True, steady_ms()
                threading.Thread(target=self._renew, name="kafka-token", daemon=True).start()
            patience_ms = _GRACE_MS if steady_ms() < self._expires_at_ms else _TIMEOUT_S * 1000
            self._changed.wait_for(lambda: not self._asking, (self._asked_ms + patience_ms - steady_ms()) / 1000)
            if steady_ms() < self._expires_at_ms:
                return self.last
            raise self._as_raised(
                self._failure or BrokerUnreachable("No token for Kafka came in time.", fix="check the token's source")
            )

    def note_accepted(self) -> None:
        self._accepted = True
        if self._failure is None:
            self._last_warning = ""

    def note_refused(self, address: str, reason: str) -> KafkaFailure:
        """What to raise. The next connection soon gets a new token."""
        with self._changed:
            self._renew_at_ms = min(self._renew_at_ms, self._asked_ms + _RETRY_MS)
        expiry = _claims(self.last).get("exp")
        if expired := isinstance(expiry, int | float) and 0 <= expiry <= time.time():
            reason = f"it expired at {time.strftime('%Y-%m-%d %H:%M:%S UTC', time.gmtime(expiry))}"
        else:
            reason = str(_json_object(reason.encode()).get("status") or reason).replace(self.last, HIDDEN)
            reason = shorten(without_random_text(reason), 200).rstrip(".")
        failure = KafkaFailure(
            f"Kafka at {address} refused the token of {self.principal}: {reason}.",
            fix=self._source.fix_for_refusal(expired),
        )
        self._warn(failure)
        return self._as_raised(failure)

    def _renew(self) -> None:
        try:
            token, life_s = self._source.fetch()
            with self._changed:
                self.last, self._failure = token, None
                self._expires_at_ms = self._asked_ms + int(life_s * 1000)
                self._renew_at_ms = self._asked_ms + max(int(life_s * 500), _GRACE_MS)
        except KafkaFailure as failure:
            self._failure, self._renew_at_ms = failure, steady_ms() + _RETRY_MS
            self._warn(failure)
        finally:
            with self._changed:
                self._asking = False
                self._changed.notify_all()

    def _warn(self, failure: KafkaFailure) -> None:
        """Once for each cause, in a program that is already running: its clients retry in silence."""
        if self._accepted and failure.message != self._last_warning:
            self._last_warning = failure.message
            log.warning("%s To fix it, %s.", failure.message, failure.fix)

    def _as_raised(self, failure: KafkaFailure) -> KafkaFailure:
        return (BrokerUnreachable if self._accepted else type(failure))(failure.message, fix=failure.fix)


shared_tokens = functools.lru_cache(maxsize=256)(Tokens)


def _claims(token: str) -> dict[str, Any]:
    """A JWT's claims, unverified: they only word a message."""
    with suppress(IndexError, ValueError):
        return _json_object(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    return {}


def _json_object(text: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), dict):
            return found
    return {}
