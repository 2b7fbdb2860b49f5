#!/usr/bin/env python3
"""SmolLM2-135M-Instruct as GGUF, with reference outputs.

    smollm2_gguf.py write smollm2-f16.gguf
    llama-quantize smollm2-f16.gguf smollm2-q4_k_m.gguf Q4_K_M
    smollm2_gguf.py record smollm2-f16.gguf smollm2-q4_k_m.gguf

`record` runs transformers on each file's weights as gguf-py decodes them, and writes a .json beside the file.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import seeded
import torch
from gguf_form import gguf_keys
from record_reference import SMOLLM2, load_published, published_outputs, write_json


def parameters(model: Any) -> Iterator[tuple[str, torch.Tensor, torch.Tensor]]:
    """Each parameter with its GGUF name, and the order of its rows there."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        rows = torch.arange(len(parameter))
        if "q_proj" in name or "k_proj" in name:
            rows = rows.reshape(-1, 2, model.config.head_dim // 2).transpose(1, 2).flatten()
        yield str(names.get_name(name, try_suffixes=(".weight",))), parameter, rows


def write(path: Path, model: Any, tokenizer: Any) -> None:
    """Writes the model in F16, with its vocabulary and chat template."""
    keys = gguf_keys(model)
    writer = gguf.GGUFWriter(path, keys.pop("general.architecture"))
    for key, value in keys.items():
        (writer.add_float32 if isinstance(value, float) else writer.add_uint32)(key, value)
    writer.add_name("SmolLM2 135M Instruct")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)

    ids = range(model.config.vocab_size)
    special = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in ids])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_unk_token_id(tokenizer.unk_token_id)
    writer.add_pad_token_id(tokenizer.pad_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    for name, parameter, rows in parameters(model):
        writer.add_tensor(name, parameter[rows].numpy().astype(np.float16 if parameter.ndim == 2 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def record(path: Path, model: Any, tokenizer: Any) -> None:
    """Replaces the model's weights with the file's, and writes its outputs."""
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name, parameter, rows in parameters(model):
        tensor = stored.pop(name)
        values = seeded.decode(tensor.data.view(np.uint8), tensor.tensor_type.name)
        parameter[rows] = torch.from_numpy(values).reshape(parameter.shape)
    if stored:
        raise SystemExit(f"{path} has tensors that SmolLM2 lacks: {', '.join(stored)}")
    write_json(path.with_suffix(".json"), published_outputs(model, tokenizer))


def main() -> None:
    """Runs one of the two commands on each file."""
    commands = {"write": write, "record": record}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    model, tokenizer = load_published(SMOLLM2)
    for path in arguments.files:
        commands[arguments.command](path, model, tokenizer)


if __name__ == "__main__":
    main()
