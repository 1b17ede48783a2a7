import shutil

import pytest
import trustme
from gateway.harness import Gateway


@pytest.fixture(scope="session")
def served(build, real_model, tmp_path_factory):
    """`headgate serve MODEL`, with nothing configured."""
    with Gateway(build, tmp_path_factory.mktemp("g"), arguments=[real_model, "--cpu"]) as gateway:
        yield gateway.wait_healthy()


@pytest.fixture(scope="session")
def truncated_model(real_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("truncated")
    for file in real_model.glob("*.json"):
        shutil.copy(file, folder)
    with (real_model / "model.safetensors").open("rb") as weights:
        (folder / "model.safetensors").write_bytes(weights.read(1 << 20))
    return folder


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A certificate authority, whose `file` a gateway can be told to trust."""
    ca = trustme.CA()
    ca.file = str(tmp_path_factory.mktemp("ca") / "ca.pem")
    ca.cert_pem.write_to_path(ca.file)
    return ca
