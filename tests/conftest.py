"""Fixtures that every Python test shares."""

import os
from pathlib import Path

import pytest

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def build():
    """The folder that holds `headgate` and the test tools."""
    return Path(os.environ.get("HEADGATE_BUILD", Path(__file__).parent.parent / "build"))


@pytest.fixture(scope="session")
def real_model():
    """The real model's folder, as the Hugging Face client downloads it."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors"]))


@pytest.fixture(scope="session")
def test_data():
    """Public data that is kept outside the project."""
    if "HEADGATE_TEST_DATA" not in os.environ:
        pytest.skip("HEADGATE_TEST_DATA is not set")
    return Path(os.environ["HEADGATE_TEST_DATA"])
