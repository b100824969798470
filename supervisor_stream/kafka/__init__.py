"""Everything that talks to Kafka. No other package imports aiokafka or confluent-kafka.

connection    the broker's address and our credentials
tokens        OAuth's and MSK's tokens, and their renewal
links         the sockets to brokers, and when they are replaced
probe         why a connection fails
errors        what this package raises
reader        reading partitions; `groups`, `feed` and `lookahead` build on it
producers     writing, with and without transactions
clock         the broker's time
admin         topics, settings and ACLs
hooks         the private parts of aiokafka that the others use
"""

import logging


def silence_client_logs() -> None:
    """For our own programs, which report an outage once. aiokafka logs every attempt that it then retries."""
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
