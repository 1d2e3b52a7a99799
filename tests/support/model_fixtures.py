"""GGUF models for llama.cpp: a cached real model that can call tools, and a tiny one with random weights."""

import json
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from filelock import FileLock

SOURCE_REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MODEL_PATH = Path(__file__).parents[2] / ".cache" / "smollm2-1.7b-tools-q8.gguf"
QUANTIZATION_TYPE = gguf.GGMLQuantizationType.Q8_0

# The model's own template has no tools. Unless it is told to stop after a result, it repeats its call for ever.
CHAT_TEMPLATE = r"""
{%- macro turn(role, text) %}{{ '<|im_start|>' + role + '\n' + text + '<|im_end|>\n' }}{% endmacro %}
{%- set system %}
    {{- messages[0].content if messages[0].role == 'system' else '' }}
    {%- if tools %}
        {{- '\n\nYou can call these functions:\n<tools>\n' }}
        {%- for tool in tools %}{{ tool | tojson }}{{ '\n' }}{% endfor %}
        {{- '</tools>\nTo call one, reply with:\n<tool_call>\n' }}
        {{- '{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>' }}
    {%- endif %}
{%- endset %}
{{- turn('system', system) }}
{%- for message in messages %}
    {%- if message.role == 'user' %}
        {{- turn('user', message.content) }}
    {%- elif message.role == 'tool' %}
        {%- set stop = 'Call no more functions. Tell me the outcome in one plain English sentence.' %}
        {{- turn('user', 'The function returned:\n' + message.content + '\n\n' + stop) }}
    {%- elif message.role == 'assistant' %}
        {{- '<|im_start|>assistant\n' + (message.content or '') }}
        {%- for call in message.tool_calls or [] %}
            {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
            {{- call.function.arguments | tojson }}{{ '}\n</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>\n' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
""".strip()


@pytest.fixture(scope="session")
def real_model(pytestconfig):
    """Provider settings for the real model, which is converted on first use. It can complete one-call tasks."""
    MODEL_PATH.parent.mkdir(exist_ok=True)
    with FileLock(MODEL_PATH.with_suffix(".lock")):
        if not MODEL_PATH.exists():  # use a subprocess, because the network guard would block the download
            subprocess.run([sys.executable, "-P", __file__], env=pytestconfig.outer_environment, check=True)
    return {"kind": "local", "path": str(MODEL_PATH), "params": {"temperature": 0}}


def write_random_model(path, template=CHAT_TEMPLATE):
    """Write a model with a few kilobytes of random weights to `path`. It loads quickly and generates noise."""
    width = 32
    random = np.random.default_rng(0)
    model_config = {"num_hidden_layers": 1, "hidden_size": width, "intermediate_size": width, "rms_norm_eps": 1e-5}
    model_config |= {
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "max_position_embeddings": 65536,
        "rope_theta": 1e4,
    }
    tokens = ["<|im_start|>", "<|im_end|>", *map(chr, range(33, 127)), "Ġ", "Ċ", "ab"]  # Ġ is a space, Ċ a line end
    writer = _create_gguf_writer(
        path, model_config | {"bos_token_id": 0, "eos_token_id": 1}, tokens, {0, 1}, ["a b"], template
    )
    writer.add_tensor("token_embd.weight", random.standard_normal((len(tokens), width), np.float32))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.full(width, 0.01, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", random.standard_normal((width, width), np.float32))
    _flush_gguf_writer(writer)
    return path


def _create_gguf_writer(path, model_config, tokens, special_token_ids, merges, template):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(model_config["num_hidden_layers"])
    writer.add_context_length(model_config["max_position_embeddings"])
    writer.add_embedding_length(model_config["hidden_size"])
    writer.add_feed_forward_length(model_config["intermediate_size"])
    writer.add_head_count(model_config["num_attention_heads"])
    writer.add_head_count_kv(model_config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(model_config["rms_norm_eps"])
    writer.add_rope_freq_base(model_config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    token_types = gguf.TokenType
    writer.add_token_types(
        [token_types.CONTROL if index in special_token_ids else token_types.NORMAL for index in range(len(tokens))]
    )
    writer.add_token_merges(merges)
    writer.add_bos_token_id(model_config["bos_token_id"])
    writer.add_eos_token_id(model_config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)
    return writer


def _flush_gguf_writer(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _iter_tensors(path):
    """Yield the name and float32 values of each bfloat16 tensor in the safetensors file at `path`."""
    with path.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        index.pop("__metadata__", None)
        data_offset = file.tell()
        for name, entry in index.items():
            start, end = entry["data_offsets"]
            file.seek(data_offset + start)
            raw_values = np.frombuffer(file.read(end - start), "<u2")
            yield (
                name,
                gguf.dequantize(raw_values.view(np.uint8), gguf.GGMLQuantizationType.BF16).reshape(entry["shape"]),
            )


def _convert_model():
    from huggingface_hub import hf_hub_download

    config, tokenizer, tensors = (
        Path(hf_hub_download(SOURCE_REPOSITORY, name))
        for name in ("config.json", "tokenizer.json", "model.safetensors")
    )
    model_config = json.loads(config.read_bytes())
    tokenizer_config = json.loads(tokenizer.read_bytes())
    tokens = [token for token, _ in sorted(tokenizer_config["model"]["vocab"].items(), key=lambda pair: pair[1])]
    special_token_ids = {token["id"] for token in tokenizer_config["added_tokens"] if token["special"]}
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer_config["model"]["merges"]]
    partial_path = MODEL_PATH.with_suffix(".part")
    writer = _create_gguf_writer(partial_path, model_config, tokens, special_token_ids, merges, CHAT_TEMPLATE)
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model_config["num_hidden_layers"])
    head_size = model_config["hidden_size"] // model_config["num_attention_heads"]
    for name, tensor in _iter_tensors(tensors):
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp interleaves the two halves of each head
            order = np.arange(len(tensor)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1).ravel()
            tensor = tensor[order]
        gguf_name = name_map.get_name(name, try_suffixes=[".weight"])
        if tensor.ndim == 2:
            writer.add_tensor(gguf_name, gguf.quantize(tensor, QUANTIZATION_TYPE), raw_dtype=QUANTIZATION_TYPE)
        else:
            writer.add_tensor(gguf_name, tensor)
    _flush_gguf_writer(writer)
    partial_path.replace(MODEL_PATH)


if __name__ == "__main__":
    _convert_model()
