"""What all of a processor's partitions share."""

from dataclasses import dataclass, field

from supervisor_stream.kafka.clock import BrokerClock
from supervisor_stream.protocol.connection import Connection
from supervisor_stream.runtime.feed import Feed
from supervisor_stream.runtime.logs import Logs
from supervisor_stream.runtime.reload import Keys, Policies
from supervisor_stream.runtime.slices import Turns
from supervisor_stream.telemetry import Telemetry


@dataclass(frozen=True, slots=True)
class Shared:
    connection: Connection
    partitions: int
    feed: Feed
    logs: Logs
    policies: Policies
    keys: Keys
    telemetry: Telemetry
    clock: BrokerClock
    """Known by the time that any partition is open."""
    turns: Turns = field(default_factory=Turns)
