# llama.cpp and a small chat model, for tests/providers/test_llama_cpp.py and evals/experiments.
llama_home="${XDG_CACHE_HOME:-$HOME/.cache}/langgraph-ctx-ci"
export LLAMA_SERVER="$llama_home/llama/bin/llama-server"
export LLAMA_MODEL="$llama_home/SmolLM2-135M-Instruct-Q8_0.gguf"

if [ ! -x "$LLAMA_SERVER" ]; then
  micromamba create --yes --quiet --prefix "$llama_home/llama" --channel conda-forge 'llama.cpp=*=cpu*'
fi
if [ ! -s "$LLAMA_MODEL" ]; then
  .venv/bin/python .ci/setup/llama/convert.py HuggingFaceTB/SmolLM2-135M-Instruct "$LLAMA_MODEL"
fi
