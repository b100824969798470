"""Kafka's failures in the user's words: who was refused what, and what to do about it."""

import asyncio
import os
import socket
import ssl
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from aiokafka import errors

from supervisor_stream.protocol.errors import SupervisorError

T = TypeVar("T")

ClientError: type[Exception] = errors.KafkaError
"""Only for code that formats what aiokafka itself logs."""


class KafkaFailure(SupervisorError):
    """What this package raises in place of a client library's errors. A socket's `OSError` is left as it is."""

    may_pass = False
    """Whether a program that must keep running should try again with new clients."""
    routine = False
    """Whether it is to be expected while a group forms or rebalances, or after a long silence."""
    needs_probe = False
    """Whether it may hide a refusal, which only connecting afresh would show."""

    def __init__(self, message: str, *, fix: str | None = None) -> None:
        super().__init__(message, fix=fix)
        self.code, self.detail = type(self).__name__, str(self)
        """For logs: the name and the text of the error that this was made from."""


class BrokerUnreachable(KafkaFailure):
    """The cluster cannot be reached, or cannot serve just now. The same request may succeed later."""

    may_pass = True


class NotAuthorized(KafkaFailure):
    """The broker knows who we are, and its ACLs say no."""


class GroupNotAuthorized(NotAuthorized):
    """What the ACLs refuse is a consumer group."""


class TopicsMissing(KafkaFailure):
    """A topic of this deployment does not exist."""


class TopicRecreated(KafkaFailure):
    """A topic was deleted and created again while it was in use."""

    may_pass = True


class OffsetOutOfRange(KafkaFailure):
    """A reader's position is no longer in the log."""


class NotOwner(KafkaFailure):
    """The group does not confirm our assignment."""

    may_pass = routine = True


class Diagnosed(errors.KafkaConnectionError):  # type: ignore[misc]
    """What a client's `start()` raises: still aiokafka's error to those who catch that, but with its cause."""

    def __init__(self, cause: KafkaFailure) -> None:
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


def explain(peer: Peer, error: BaseException) -> KafkaFailure:
    if isinstance(error, KafkaFailure):
        return error
    failure = _in_our_words(peer, error)
    failure.code, failure.detail = type(error).__name__, str(error) or failure.message
    if isinstance(error, errors.ProducerFenced):
        failure.detail = "another producer has fenced this one"
    failure.may_pass = not isinstance(failure, NotAuthorized)
    failure.routine = isinstance(error, errors.GroupCoordinatorNotAvailableError)
    if isinstance(error.__cause__ or error, errors.InvalidProducerIdMapping):
        failure.routine, failure.detail = True, "the broker has dropped this idle transactional id"
    failure.needs_probe = isinstance(failure, BrokerUnreachable) and not isinstance(error, Diagnosed)
    return failure


async def without_stray_cancellation(work: Awaitable[T]) -> T:
    """aiokafka may let the cancellation of one of its own tasks escape, which would end ours in silence."""
    try:
        return await work
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        raise ConnectionAbortedError("a request to Kafka was cancelled") from error


def _in_our_words(peer: Peer, error: BaseException) -> KafkaFailure:
    # aiokafka's background tasks wrap what stopped them in a bare KafkaError.
    while type(error) is errors.KafkaError and error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, SupervisorError):
        return KafkaFailure(error.message, fix=error.fix)
    if isinstance(error, Diagnosed):
        return error.cause
    if isinstance(error, errors.OffsetOutOfRangeError):
        return OffsetOutOfRange("Records expired while they were being read.", fix="try again")
    if resource := _RESOURCE_OF_REFUSAL.get(type(error)):
        return not_authorized(peer, resource, [] if resource == "cluster" else _named_by(error))
    if isinstance(error, errors.UnknownTopicOrPartitionError):
        return topics_missing(peer, _named_by(error))
    if refusal := refused_connection(peer, peer.broker, error):
        return refusal
    if isinstance(error, _PASSING) or getattr(error, "retriable", False):
        return unreachable(peer.broker, cause_of(error))
    return KafkaFailure(f"Kafka at {peer.broker} refused a request of {peer.principal}: {cause_of(error)}.")


def not_authorized(peer: Peer, resource: str, names: Iterable[str]) -> NotAuthorized:
    kind = GroupNotAuthorized if resource == "group" else NotAuthorized
    return kind(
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


def refused_connection(peer: Peer, address: str, error: BaseException) -> KafkaFailure | None:
    """The refusal behind a failed TLS or SASL handshake, if the error shows one."""
    if isinstance(error, errors.KafkaConnectionError) and error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, ssl.SSLCertVerificationError):
        return KafkaFailure(
            f"The certificate of Kafka at {address} is not trusted: {error.verify_message.rstrip('.')}.",
            fix="set SUPERVISOR_KAFKA_CA_FILE to the CA that signed it, and use a host name that it lists",
        )
    if isinstance(error, ssl.SSLError) and "ALERT" in (reason := getattr(error, "reason", None) or ""):
        return certificate_refused(peer, address, reason.lower().replace("_", " "))
    if isinstance(error, errors.SaslAuthenticationFailed | errors.AuthenticationFailedError):
        return KafkaFailure(
            f"Kafka at {address} refused the password of {peer.principal} ({peer.sasl_mechanism}).",
            fix="check SUPERVISOR_KAFKA_USERNAME, the password, and that the user exists for this mechanism",
        )
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return KafkaFailure(
            f"Kafka at {address} does not offer {peer.sasl_mechanism}, which {peer.principal} asked for.",
            fix="set SUPERVISOR_KAFKA_SASL_MECHANISM to one that this listener has enabled",
        )
    if isinstance(error, errors.IllegalSaslStateError):
        return KafkaFailure(
            f"Kafka at {address} does not use SASL on this port, so {peer.principal} cannot sign in.",
            fix="use the port of its SASL listener, or unset the SUPERVISOR_KAFKA_* variables that sign in",
        )
    return None


def certificate_refused(peer: Peer, address: str, cause: str) -> KafkaFailure:
    what = f"refused the certificate of {peer.principal}" if peer.has_certificate else "wants a client certificate"
    return KafkaFailure(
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
