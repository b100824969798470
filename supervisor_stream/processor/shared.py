"""What all of a processor's partitions share."""

from dataclasses import dataclass, field

from supervisor_stream.kafka.clock import BrokerClock
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.feed import Feed
from supervisor_stream.processor.metadata import Metadata
from supervisor_stream.processor.reload import Keys, Policies
from supervisor_stream.processor.slices import Turns
from supervisor_stream.processor.telemetry import Telemetry


@dataclass(frozen=True, slots=True)
class Shared:
    connection: Connection
    partitions: int
    feed: Feed
    metadata: Metadata
    policies: Policies
    keys: Keys
    telemetry: Telemetry
    clock: BrokerClock
    """Known by the time that any partition is open."""
    turns: Turns = field(default_factory=Turns)
