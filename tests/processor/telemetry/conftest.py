import os

import pytest

from tests.processor.telemetry.collector import Collector
from tests.processor.telemetry.watched import WatchedDesk


@pytest.fixture(autouse=True)
def _no_inherited_collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def collector(request):
    """Speaks HTTP, unless the test gives it another protocol as an indirect parameter."""
    with Collector(getattr(request, "param", "http/protobuf")) as running:
        yield running


@pytest.fixture
def watch(monkeypatch, collector):  # so that the collector outlives the last export
    """`watch(policy, **environment)` makes a desk whose batches are reported to real telemetry."""
    desks = []

    def make(policy, **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        desks.append(WatchedDesk(policy, monkeypatch))
        return desks[-1]

    yield make
    for desk in desks:
        desk.telemetry.shutdown()
