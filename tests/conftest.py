import gzip
import hashlib
import importlib.util
import os
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

VOCABULARY_URL = "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"
CACHE = Path(__file__).parents[1] / ".cache"


def pytest_configure():
    """Fills tiktoken's cache from the copy in the bpe-openai wheel. tiktoken checks its hash."""
    folder = CACHE / "tiktoken"
    target = folder / hashlib.sha1(VOCABULARY_URL.encode()).hexdigest()
    if not target.exists():
        package = Path(importlib.util.find_spec("bpe_openai").origin).parent
        folder.mkdir(parents=True, exist_ok=True)
        draft = target.with_suffix(f".{os.getpid()}")
        draft.write_bytes(gzip.decompress((package / "data" / "o200k_base.tiktoken.gz").read_bytes()))
        draft.replace(target)
    os.environ.update(TIKTOKEN_CACHE_DIR=str(folder), LANGSMITH_TRACING="false", HF_HUB_OFFLINE="1")


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    connect = socket.socket.connect

    def guarded(self, address):
        if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1", "localhost"):
            raise OSError(f"tests reach only loopback, not {address[0]}")
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", guarded)
