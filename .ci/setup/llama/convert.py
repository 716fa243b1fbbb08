"""convert.py HUB_NAME OUT.gguf: writes a SmolLM2 model as 8-bit GGUF, with the chat template beside this file.

llama.cpp's own converter needs PyTorch, which is gigabytes for one use.
"""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

Q8 = gguf.GGMLQuantizationType.Q8_0


def weights(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """NumPy has no bfloat16, so the safetensors library cannot load these. Each is the upper half of a float32."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        index = json.loads(file.read(length))
        index.pop("__metadata__", None)
        for name, entry in index.items():
            if entry["dtype"] != "BF16":
                sys.exit(f"{name} is {entry['dtype']}, and only BF16 is read.")
            start, end = entry["data_offsets"]
            file.seek(8 + length + start)
            halves = np.zeros(((end - start) // 2, 2), "<u2")
            halves[:, 1] = np.frombuffer(file.read(end - start), "<u2")
            yield name, halves.view("<f4").reshape(entry["shape"])


def interleaved(matrix: np.ndarray, head_size: int) -> np.ndarray:
    """Transformers rotates the two halves of a head against each other; llama.cpp rotates neighbours."""
    within = np.arange(head_size).reshape(2, -1).T.ravel()
    return matrix[(np.arange(0, len(matrix), head_size)[:, None] + within).ravel()]


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict, config: dict) -> None:
    tokens = [token for token, _ in sorted(tokenizer["model"]["vocab"].items(), key=lambda pair: pair[1])]
    control = {added["content"] for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([" ".join(m) if isinstance(m, list) else m for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(Path(__file__).with_name("chat.jinja").read_text())


def convert(name: str, target: Path) -> None:
    def fetch(file: str) -> Path:
        return Path(hf_hub_download(name, file))

    config = json.loads(fetch("config.json").read_bytes())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    draft = target.with_suffix(".part")
    target.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(draft, gguf.MODEL_ARCH_NAMES[gguf.MODEL_ARCH.LLAMA])
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_rope_dimension_count(head_size)
    for key, add in {
        "num_hidden_layers": writer.add_block_count,
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rope_theta": writer.add_rope_freq_base,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
    }.items():
        add(config[key])
    add_tokenizer(writer, json.loads(fetch("tokenizer.json").read_bytes()), config)

    renamed = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source, tensor in weights(fetch("model.safetensors")):
        ours = renamed.get_name(source, try_suffixes=[".weight"])
        if ours.endswith(("attn_q.weight", "attn_k.weight")):
            tensor = interleaved(tensor, head_size)
        if tensor.ndim == 1:
            writer.add_tensor(ours, tensor)
        else:
            writer.add_tensor(ours, gguf.quantize(tensor, Q8), raw_dtype=Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(target)


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
