#!/usr/bin/env python3
"""Records what sentence-transformers makes of the tiny embedders and of some published ones.

    record_embeddings.py [tiny] [published]      by default, both

Needs `pip install torch sentence-transformers gguf sentencepiece protobuf`.
"""

import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import seeded
import torch
import transformers
from gguf_form import Json
from record_reference import DATA, rounded, write_json
from safetensors.torch import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from tiny_embedders import EMBEDDERS, PROSE, QUERY, TEXTS, Embedder, unigram, word_pieces

SENTENCES = ["The ferry leaves at seven.", "Où est le café près du quai? 渡し船 ＡＢ ﬁne ⛴️", PROSE[:450]]
PUBLISHED: dict[str, Json] = {
    "sentence-transformers/all-MiniLM-L6-v2": {},
    "intfloat/e5-small-v2": {"prompt": "query: "},
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": {},
    "cross-encoder/ms-marco-MiniLM-L6-v2": {"query": QUERY},
}


def recipe(name: str, shape: list[int], embedder: Embedder) -> Json:
    """A name with a slash is that of a folder, and of a tensor in its file. Attention scores get a deviation near 2."""
    is_norm = "norm" in name.lower() and name.endswith("weight")
    offset = float(is_norm and embedder.config["model_type"] == "gemma3_text")
    gain = 1.4 if any(part in name for part in ("query", "key", "q_proj", "k_proj")) else 1.0
    deviation = 0.3 if len(shape) == 1 else float(f"{gain / math.sqrt(shape[-1]):.3g}")
    made: Json = {"name": name, "shape": shape, "dtype": "F32", "mean": is_norm - offset, "deviation": deviation}
    if not embedder.gguf:
        return made
    architecture = next(key for key, known in gguf.MODEL_ARCH_NAMES.items() if known == embedder.gguf["architecture"])
    names = gguf.get_tensor_name_map(architecture, 2)
    bare = name.removeprefix("roberta.") if architecture == gguf.MODEL_ARCH.BERT else f"model.{name}"
    form = {"name": f"dense_{name[0]}.weight" if "/" in name else names.get_name(bare, (".weight", ".bias"))}
    if offset:
        form["plus"] = offset
    if name == "roberta.embeddings.position_embeddings.weight":
        rows, width = shape[0] - 2, shape[1]
        form |= {"shape": [rows, width], "views": [{"offset": 2 * width, "axes": [[rows * width, 1]]}]}
    return made | {"gguf": [] if name.startswith("pooler") else [form]}


def recipes(embedder: Embedder) -> list[Json]:
    config = transformers.AutoConfig.for_model(**embedder.config)
    kind = transformers.AutoModelForSequenceClassification if "id2label" in embedder.config else transformers.AutoModel
    shapes = {name: list(tensor.shape) for name, tensor in kind.from_config(config).state_dict().items()}
    for path, layer in embedder.files.items():
        if "_Dense/" in path:
            shapes[path.replace("config.json", "linear.weight")] = [layer["out_features"], layer["in_features"]]
            if layer["bias"]:
                shapes[path.replace("config.json", "linear.bias")] = [layer["out_features"]]
    return [recipe(name, shape, embedder) for name, shape in shapes.items()]


def write_folder(folder: Path, files: Json, tensors: list[Json]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    weights: dict[str, dict[str, torch.Tensor]] = {}
    for own in tensors:
        path, _, name = own["name"].rpartition("/")
        values = seeded.tensor(*(own[key] for key in ("name", "dtype", "shape", "mean", "deviation")))
        weights.setdefault(path, {})[name] = values
    for path, named in weights.items():
        save_file(named, folder / path / "model.safetensors", {"format": "pt"})


def answer(source: str, run: Json, digits: int) -> Json:
    """The run with the number of tokens and the result for each text, which is read alone."""
    texts, loading = run["texts"], {"device": "cpu", "model_kwargs": {"attn_implementation": "eager"}}
    model: Any
    if "query" in run:
        model, texts = CrossEncoder(source, **loading), [(run["query"], text) for text in texts]
        prompt, results = None, model.predict(texts, batch_size=1, convert_to_tensor=True)[:, None]
    else:
        model = SentenceTransformer(source, **loading)
        model[1].pooling_mode = run.get("pooling", model[1].pooling_mode)
        prompt = run.get("prompt", model.prompts.get(run.get("prompt_name", model.default_prompt_name)))
        normalizes = type(model[-1]).__name__ == "Normalize"
        shortening = {"truncate_dim": run.get("dimensions"), "normalize_embeddings": normalizes}
        results = model.encode(texts, prompt=prompt, batch_size=1, convert_to_tensor=True, **shortening)
    ids = [model.preprocess([text], prompt=prompt)["input_ids"][0].tolist() for text in texts]
    assert (max(map(len, ids)) == model.max_seq_length) == run.get("truncate", False), [len(own) for own in ids]
    return run | {"ids": ids, "results": [rounded(result, digits) for result in results]}


def record_tiny() -> None:
    vocabularies = {"word-pieces": word_pieces(), "unigram": unigram()}
    for name, vocabulary in vocabularies.items():
        keys = {f"tokenizer.ggml.{key}": value for key, value in vocabulary.keys.items()}
        write_json(DATA / "embedders" / f"{name}.json", {"files": vocabulary.files, "gguf": keys})
    for name, embedder in EMBEDDERS.items():
        files, tensors = embedder.files | {"config.json": embedder.config}, recipes(embedder)
        with tempfile.TemporaryDirectory() as folder:
            write_folder(Path(folder), vocabularies[embedder.vocabulary].files | files, tensors)
            runs = [answer(folder, {"texts": TEXTS} | run, 6) for run in embedder.runs]
        own = embedder.gguf or {}
        keys = {f"{'general' if key == 'architecture' else own['architecture']}.{key}": own[key] for key in own}
        case = {"vocabulary": embedder.vocabulary, "files": files, "shards": 1, "gguf": keys or None}
        write_json(DATA / "embedders" / f"{name}.json", case | {"tensors": tensors, "runs": runs})


def record_published() -> None:
    runs = {
        name: answer(name, {"texts": SENTENCES} | run, 6 if "query" in run else 4) for name, run in PUBLISHED.items()
    }
    write_json(DATA / "embedders" / "published.json", runs)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["tiny", "published"]:
        {"tiny": record_tiny, "published": record_published}[part]()
