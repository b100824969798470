"""What aiokafka has no setting for: say why a start failed, create no topic, and log no password.

These override private parts of aiokafka 0.14, on our own clients only. Each has a test on a real broker.
"""

import logging
from typing import Any

from aiokafka.client import AIOKafkaClient
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.metadata import MetadataRequest

from supervisor_stream.kafka.errors import Diagnosed, Peer
from supervisor_stream.kafka.probe import fetch_metadata
from supervisor_stream.protocol.errors import SupervisorError


class _Link(AIOKafkaConnection):  # type: ignore[misc]
    def send(self, request: Any, expect_response: bool = True) -> Any:
        # A topic that the broker creates on demand has the wrong partition count and cleanup policy.
        if type(request) is MetadataRequest:
            request._allow_auto_topic_creation = False
        return super().send(request, expect_response)


class _Client(AIOKafkaClient):  # type: ignore[misc]
    peer: Peer
    options: dict[str, Any]

    async def bootstrap(self) -> None:
        try:
            await fetch_metadata(self.peer, self.options, self.options["bootstrap_servers"], [])
        except SupervisorError as cause:
            raise Diagnosed(cause) from None
        await super().bootstrap()

    async def _get_conn(self, node_id: Any, **options: Any) -> Any:
        link = await super()._get_conn(node_id, **options)
        if type(link) is AIOKafkaConnection:
            link.__class__ = _Link
        return link


def harden(client: AIOKafkaClient, peer: Peer, options: dict[str, Any]) -> None:
    """Consumers and producers build their own client and take no other, so it is changed in place."""
    client.__class__ = _Client
    client.peer = peer
    client.options = options


def _has_no_credentials(record: logging.LogRecord) -> bool:
    return not any(type(argument).__name__.startswith("SaslAuthenticate") for argument in record.args or ())


# At DEBUG, aiokafka logs every request, and with PLAIN one of them is the password.
logging.getLogger("aiokafka.conn").addFilter(_has_no_credentials)
