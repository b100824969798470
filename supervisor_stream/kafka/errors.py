"""Kafka's failures in the user's words: who was refused what, and what to do about it."""

import os
import socket
import ssl
from collections.abc import Iterable
from dataclasses import dataclass

from aiokafka import errors

from supervisor_stream.protocol.errors import SupervisorError


class BrokerUnreachable(SupervisorError):
    """The cluster cannot be reached, or cannot serve just now. Unlike other errors, this may pass by itself."""


class NotAuthorized(SupervisorError):
    """The broker knows who we are, and its ACLs say no."""


class TopicsMissing(SupervisorError):
    """A topic of this deployment does not exist."""


class Diagnosed(errors.KafkaConnectionError):  # type: ignore[misc]
    """What a client's `start()` raises: still aiokafka's error to those who catch that, but with its cause."""

    def __init__(self, cause: SupervisorError) -> None:
        super().__init__(cause.message)
        self.cause = cause


@dataclass(frozen=True, slots=True)
class Peer:
    """What a message may say about a connection. It holds no secret."""

    broker: str
    prefix: str
    principal: str
    tls: bool
    sasl_mechanism: str | None
    has_certificate: bool


_RESOURCE_OF_REFUSAL = {
    errors.TopicAuthorizationFailedError: "topic",
    errors.GroupAuthorizationFailedError: "group",
    errors.TransactionalIdAuthorizationFailed: "transactional id",
    errors.ClusterAuthorizationFailedError: "cluster",
}
_PASSING = (
    OSError,
    errors.KafkaConnectionError,
    errors.KafkaTimeoutError,
    errors.KafkaUnavailableError,
    errors.NodeNotReadyError,
)


def explain(peer: Peer, error: BaseException) -> SupervisorError:
    # aiokafka's background tasks wrap what stopped them in a bare KafkaError.
    while type(error) is errors.KafkaError and error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, SupervisorError):
        return error
    if isinstance(error, Diagnosed):
        return error.cause
    if resource := _RESOURCE_OF_REFUSAL.get(type(error)):
        return not_authorized(peer, resource, [] if resource == "cluster" else _named_by(error))
    if isinstance(error, errors.UnknownTopicOrPartitionError):
        return topics_missing(peer, _named_by(error))
    if refusal := refused_connection(peer, peer.broker, error):
        return refusal
    if isinstance(error, _PASSING) or getattr(error, "retriable", False):
        return unreachable(peer.broker, cause_of(error))
    return SupervisorError(f"Kafka at {peer.broker} refused a request of {peer.principal}: {cause_of(error)}.")


def not_authorized(peer: Peer, resource: str, names: Iterable[str]) -> NotAuthorized:
    return NotAuthorized(
        f"{peer.principal} is not allowed to use {_listed(resource, names)} at {peer.broker}.",
        fix="check the prefix and the credentials; `supervisor-stream acls` prints the ACLs that each role needs",
    )


def topics_missing(peer: Peer, names: Iterable[str]) -> TopicsMissing:
    return TopicsMissing(
        f"Kafka at {peer.broker} does not have {_listed('topic', names)}.",
        fix=topics_missing_fix(peer.broker, peer.prefix),
    )


def topics_missing_fix(broker: str, prefix: str) -> str:
    options = f"--broker {broker}" + (f" --prefix {prefix}" if prefix else "")
    return f"check the prefix, or run: supervisor-stream topics create {options}"


def unreachable(address: str, cause: str) -> BrokerUnreachable:
    return BrokerUnreachable(
        f"Cannot reach Kafka at {address}: {cause}.",
        fix="check that the broker is running, and that --broker or SUPERVISOR_BROKER names it",
    )


def refused_connection(peer: Peer, address: str, error: BaseException) -> SupervisorError | None:
    """The refusal behind a failed TLS or SASL handshake, if the error shows one."""
    if isinstance(error, errors.KafkaConnectionError) and error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, ssl.SSLCertVerificationError):
        return SupervisorError(
            f"The certificate of Kafka at {address} is not trusted: {error.verify_message.rstrip('.')}.",
            fix="set SUPERVISOR_KAFKA_CA_FILE to the CA that signed it, and use a host name that it lists",
        )
    if isinstance(error, ssl.SSLError) and "ALERT" in (reason := getattr(error, "reason", None) or ""):
        return certificate_refused(peer, address, reason.lower().replace("_", " "))
    if isinstance(error, errors.SaslAuthenticationFailed | errors.AuthenticationFailedError):
        return SupervisorError(
            f"Kafka at {address} refused the password of {peer.principal} ({peer.sasl_mechanism}).",
            fix="check SUPERVISOR_KAFKA_USERNAME, the password, and that the user exists for this mechanism",
        )
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return SupervisorError(
            f"Kafka at {address} does not offer {peer.sasl_mechanism}, which {peer.principal} asked for.",
            fix="set SUPERVISOR_KAFKA_SASL_MECHANISM to one that this listener has enabled",
        )
    if isinstance(error, errors.IllegalSaslStateError):
        return SupervisorError(
            f"Kafka at {address} does not use SASL on this port, so {peer.principal} cannot sign in.",
            fix="use the port of its SASL listener, or unset SUPERVISOR_KAFKA_USERNAME and the password",
        )
    return None


def certificate_refused(peer: Peer, address: str, cause: str) -> SupervisorError:
    what = f"refused the certificate of {peer.principal}" if peer.has_certificate else "wants a client certificate"
    return SupervisorError(
        f"Kafka at {address} {what} ({cause}).",
        fix="set SUPERVISOR_KAFKA_CERT_FILE and SUPERVISOR_KAFKA_KEY_FILE to a certificate that the broker trusts",
    )


def cause_of(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, socket.gaierror):
        return "its host name does not resolve"
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(error).rstrip(".") or type(error).__name__


def _named_by(error: BaseException) -> list[str]:
    """aiokafka passes the resource as one name, a collection of them, or not at all."""
    named = error.args[0] if error.args else ()
    return sorted(map(str, named)) if isinstance(named, set | frozenset | list | tuple) else [str(named)]


def _listed(resource: str, names: Iterable[str]) -> str:
    quoted = [f"`{name}`" for name in names]
    if not quoted:
        return "the cluster" if resource == "cluster" else f"a {resource} that it needs"
    return f"the {resource}{'s' if len(quoted) > 1 else ''} {', '.join(quoted)}"
