# The default embedding model, into the hub's cache. The tests themselves run with the hub switched off.
.venv/bin/python - <<'PYTHON'
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from langgraph_ctx.search.embeddings import MODEL, MODEL_FILES

for name in MODEL_FILES:
    if not isinstance(try_to_load_from_cache(MODEL, name), str):
        hf_hub_download(MODEL, name)
PYTHON
