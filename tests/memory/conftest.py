"""The default model, and real servers on loopback."""

import glob
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.memory.parts import ChromaServer, free_port
from tests.support import needs


@pytest.fixture(scope="session")
def model_folder():
    from huggingface_hub import try_to_load_from_cache

    from langgraph_ctx.memory.embeddings import MODEL, MODEL_FILES

    found = [try_to_load_from_cache(MODEL, name) for name in MODEL_FILES]
    needs(all(isinstance(path, str) for path in found), "the embedding model: source .ci/setup/embeddings.sh")
    return Path(found[1]).parent


@pytest.fixture
def chroma(tmp_path):
    server = ChromaServer(tmp_path / "server")
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def postgres():
    places = [os.environ.get("POSTGRES_BIN", ""), *glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]]
    programs = Path(needs(shutil.which("initdb", path=os.pathsep.join(filter(None, places))), "PostgreSQL")).parent
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *args):
            subprocess.run([programs / program, "-D", "data", *args], user=user, cwd=folder, check=True, timeout=120)

        run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", options)
        yield f"postgresql://test@127.0.0.1:{port}/postgres"
        run("pg_ctl", "stop", "--mode=immediate")
