import pytest

from bench.server import simulated_server


@pytest.fixture(scope="package")
def instant_url():
    with simulated_server(instant=True) as url:
        yield url
