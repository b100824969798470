"""Kafka's administrative calls, which aiokafka lacks, with the same settings and errors as every other client."""

import asyncio
import logging
import ssl
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import NotAuthorized, unreachable
from supervisor_stream.kafka.probe import ask_any
from supervisor_stream.protocol.errors import SupervisorError

TIMEOUT_S = 30
_ADMIN_FIX = "use the admin role's credentials; `supervisor-stream acls --role admin` prints its ACLs"
_REFUSALS = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
_SILENCES = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN, KafkaError.REQUEST_TIMED_OUT)

# librdkafka would print to standard error what we report ourselves.
_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())


def connect(connection: Connection) -> AdminClient:
    """An admin client whose credentials are known to work. librdkafka itself would retry a refusal in silence."""
    _run(connection.check())
    system = ssl.get_default_verify_paths()
    settings: dict[str, Any] = {
        "bootstrap.servers": connection.broker,
        "client.id": "supervisor-stream",
        "security.protocol": connection.security_protocol,
        "allow.auto.create.topics": False,
        "ssl.ca.location": (connection.ca_file or system.cafile or system.capath) if connection.tls else None,
        "ssl.certificate.location": connection.cert_file,
        "ssl.key.location": connection.key_file or connection.cert_file,
        "sasl.mechanism": connection.sasl_mechanism,
        "sasl.username": connection.username,
        "sasl.password": connection.read_password(),
    }
    with explaining(connection, "connect"):
        return AdminClient({key: str(value) for key, value in settings.items() if value is not None}, logger=_log)


def ask(connection: Connection, request: Any) -> Any:
    """Any broker's answer to one of aiokafka's protocol requests."""
    return _run(ask_any(connection.peer, connection.client_options(), connection.broker.split(","), request))


def _run(coroutine: Coroutine[Any, Any, Any]) -> Any:
    # In a thread, so that callers inside an event loop can use this too.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def code_of(error: KafkaException) -> int:
    return int(error.args[0].code())


@contextmanager
def explaining(connection: Connection, action: str, *, needs: str | None = None) -> Iterator[None]:
    """Raise a failure in the block as a `SupervisorError`. `action` completes "is not allowed to …"."""
    try:
        yield
    except KafkaException as error:
        cause = error.args[0].str().rstrip(".")
        if code_of(error) in _REFUSALS:
            raise NotAuthorized(
                f"{connection.principal} is not allowed to {action} at {connection.broker}.",
                fix=f"use a user that has {needs}" if needs else _ADMIN_FIX,
            ) from error
        if code_of(error) in _SILENCES:
            raise unreachable(connection.broker, f"could not {action} ({cause})") from error
        raise SupervisorError(f"Kafka at {connection.broker} would not {action}: {cause}.") from error
