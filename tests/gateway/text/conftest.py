import pytest
from gateway.text.codec_client import Codec


@pytest.fixture
def codec(build):
    client = Codec(build)
    yield client
    client.close()
