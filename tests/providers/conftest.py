import pytest

from tests.providers.strict_server import StrictServer


@pytest.fixture
def server():
    server = StrictServer()
    yield server
    server.shutdown()
    server.server_close()
