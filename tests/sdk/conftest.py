import pytest

from tests.sdk.grants import Office


@pytest.fixture
def office(connection, tmp_path):
    office = Office(connection, tmp_path)
    yield office
    office.kill_executors()
