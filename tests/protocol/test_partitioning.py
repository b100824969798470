import random

from aiokafka.partitioner import DefaultPartitioner

from supervisor_stream.protocol.topics import home_partition


def test_a_tenants_home_is_where_kafkas_default_partitioner_puts_its_name():
    rng = random.Random(0)
    for length in range(1_000):
        tenant = "".join(rng.choices("abcXYZ019-_.é中", k=length % 70))
        partitions = list(range(rng.choice([1, 12, 997])))
        assert home_partition(tenant, len(partitions)) == DefaultPartitioner()(tenant.encode(), partitions, partitions)
