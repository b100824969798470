"""Connecting once, by hand, to learn why a connection fails.

aiokafka reports a wrong password, a bad certificate and a dead broker alike, as "Unable to bootstrap".
A broker that expects another protocol just hangs up, and so does one that is shutting down. So a hang-up
counts as a mistake in the settings only on evidence; otherwise it is `BrokerUnreachable`, and may be retried.
"""

import asyncio
import ssl
import struct
from collections.abc import Sequence
from typing import Any

from aiokafka import errors

from supervisor_stream.kafka import errors as failures
from supervisor_stream.kafka.errors import BrokerUnreachable, KafkaFailure, Peer
from supervisor_stream.kafka.hooks import ApiVersionRequest, MetadataRequest
from supervisor_stream.kafka.links import open_link

# Per step. Long enough for a busy broker's TLS and SCRAM handshakes, short enough for a person to wait.
_TIMEOUT_S = 8
# ApiVersions v0 with correlation id 1 and no client id: the one request that needs no sign-in.
_HELLO = struct.pack(">ihhih", 10, ApiVersionRequest.API_KEY, 0, 1, -1)
_TLS_ALERT = b"\x15\x03"
_FAILURES = (OSError, EOFError, errors.KafkaError)


async def partition_counts(peer: Peer, options: dict[str, Any], topics: list[str]) -> dict[str, int]:
    """How many partitions each topic has. Raises unless the cluster is usable and shows us all of them."""
    metadata = await fetch_metadata(peer, options, options["bootstrap_servers"], topics)
    advertised = [f"{broker[1]}:{broker[2]}" for broker in metadata.brokers]
    if not advertised:
        raise failures.unreachable(peer.broker, "it is still starting")
    if not set(advertised) <= set(options["bootstrap_servers"]):
        try:
            await fetch_metadata(peer, options, advertised, [])
        except BrokerUnreachable as error:
            raise BrokerUnreachable(
                f"Kafka at {peer.broker} answers, but sends clients elsewhere. {error.message}",
                fix="set the broker's `advertised.listeners` to addresses that work from here",
            ) from error

    def failing_with(kind: type) -> list[str]:
        return sorted(topic[1] for topic in metadata.topics if errors.for_code(topic[0]) is kind)

    if hidden := failing_with(errors.TopicAuthorizationFailedError):
        raise failures.not_authorized(peer, "topic", hidden)
    if missing := failing_with(errors.UnknownTopicOrPartitionError):
        raise failures.topics_missing(peer, missing)
    if broken := [topic for topic in metadata.topics if topic[0]]:
        raise failures.explain(peer, errors.for_code(broken[0][0])(broken[0][1]))
    return {topic[1]: len(topic[3]) for topic in metadata.topics}


async def fetch_metadata(peer: Peer, options: dict[str, Any], addresses: Sequence[str], topics: list[str]) -> Any:
    return await ask_any(peer, options, addresses, MetadataRequest(topics, allow_auto_topic_creation=False))


async def ask_any(peer: Peer, options: dict[str, Any], addresses: Sequence[str], request: Any) -> Any:
    """The first answer from any of `addresses`. With none, a refusal says more than a silence, so it is raised."""
    if tokens := options.get("sasl_oauth_token_provider"):
        await tokens.token()  # first, so that a slow token server is not taken for a slow broker
    attempts = [asyncio.create_task(_ask(peer, options, address, request)) for address in addresses]
    problems: list[KafkaFailure] = []
    try:
        for attempt in asyncio.as_completed(attempts):
            try:
                return await attempt
            except KafkaFailure as problem:
                problems.append(problem)
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
    if refusals := [problem for problem in problems if not isinstance(problem, BrokerUnreachable)]:
        raise refusals[0]
    raise BrokerUnreachable(" ".join(sorted({problem.message for problem in problems})), fix=problems[0].fix)


async def _ask(peer: Peer, options: dict[str, Any], address: str, request: Any, *, again: bool = True) -> Any:
    settings = {name: value for name, value in options.items() if name != "bootstrap_servers"}
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            link = await open_link(*_host_and_port(address), client_id="supervisor-stream", **settings)
            try:
                return await link.send(request)
            finally:
                link.close()
    except _FAILURES as error:
        if refusal := failures.refused_connection(peer, address, error):
            raise refusal from error
        if isinstance(error, errors.KafkaConnectionError | ConnectionResetError | BrokenPipeError | ssl.SSLError):
            mistake = await _why_it_hung_up(peer, options, address)
            if mistake and again:
                # A broker that was just coming up looks the same, but only once.
                return await _ask(peer, options, address, request, again=False)
            raise mistake or failures.unreachable(address, "it closed the connection") from error
        raise failures.unreachable(address, failures.cause_of(error)) from error


async def _why_it_hung_up(peer: Peer, options: dict[str, Any], address: str) -> KafkaFailure | None:
    try:
        answer = await _greet(address, options.get("ssl_context"))
    except _FAILURES as error:
        if refusal := failures.refused_connection(peer, address, error):
            return refusal
        answer = b""
    if _is_kafka(answer):
        if peer.sasl_mechanism:
            return None
        return KafkaFailure(
            f"Kafka at {address} wants clients to sign in, and {peer.principal} did not.",
            fix="set SUPERVISOR_KAFKA_USERNAME, SUPERVISOR_KAFKA_PASSWORD_FILE and SUPERVISOR_KAFKA_SASL_MECHANISM, "
            "or SUPERVISOR_KAFKA_OAUTH_*",
        )
    if answer.startswith(_TLS_ALERT):
        return KafkaFailure(
            f"Kafka at {address} expects TLS, which is off.",
            fix="set SUPERVISOR_KAFKA_TLS=true, or SUPERVISOR_KAFKA_CA_FILE if it has a private CA",
        )
    if answer:
        return KafkaFailure(f"What answers at {address} is not Kafka.", fix="check the host and the port")
    try:
        plain = peer.tls and _is_kafka(await _greet(address, None))
    except _FAILURES:
        return None
    if not plain:
        return None
    return KafkaFailure(
        f"Kafka at {address} does not use TLS on this port.",
        fix="use the port of its TLS listener, or unset SUPERVISOR_KAFKA_TLS and the CA and certificate files",
    )


async def _greet(address: str, context: ssl.SSLContext | None) -> bytes:
    """How the other end's answer to a harmless request begins. The request carries no credentials."""
    async with asyncio.timeout(_TIMEOUT_S):
        reader, writer = await asyncio.open_connection(*_host_and_port(address), ssl=context)
        try:
            writer.write(_HELLO)
            return await reader.readexactly(8)
        except asyncio.IncompleteReadError as short:
            return short.partial
        finally:
            writer.transport.abort()


def _is_kafka(answer: bytes) -> bool:
    return answer[4:] == _HELLO[8:12]


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
