"""Trains small vocabularies and records how their references encode some texts, in vocabularies.json.

The reference is `AutoTokenizer` for a folder, tiktoken for its own file, and llama.cpp for GGUF's splitting rules.
Needs transformers, sentencepiece, protobuf, tiktoken, gguf and llama-cpp-python.
"""

import base64
import io
import json
import tempfile
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import sentencepiece
import tiktoken
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer, Qwen3_5Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

Json = dict[str, Any]

# All in NFC, since llama.cpp does not compose.
TEXTS = [
    "It's blueShift, HTTPServer and I'LL say they're 1234567 or 2024.",
    "    if (a<0) {\n\n  return x.y;\n}\n/path//\n/to  12 \t\r\n ",
    "Café, naïve СИНИЙ свет: 青い星の光は2個、빛 and 光Light！",
    "नीला प्रकाश q\u0301 ½ ٣٣ 🌌🌌 $5 +++ _x",
    " the star",
    "the  star ",
    "",
]
RULES = "gpt-2 mpt smollm llama-bpe dbrx qwen2 qwen35 tekken gpt-4o deepseek-llm deepseek-coder deepseek-v3"
END = "<|endoftext|>"
HAN_WORDS = [
    r"[\p{Han}]+",
    r"[^\r\n\p{L}\p{N}]?UPPER*LOWER+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"[^\r\n\p{L}\p{N}]?UPPER+LOWER*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]
KIMI_PATTERN = (
    "|".join(HAN_WORDS)
    .replace("UPPER", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]")
    .replace("LOWER", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]")
)
# By name: the vocabulary, the model's type, and tokenizer_config.json.
FOLDERS: dict[str, tuple[str, str, Json]] = {
    "gpt-2": ("merges", "gpt2", {}),
    "gpt-2 with a space": ("merges", "gpt2", {"add_prefix_space": True}),
    "mamba": ("merges", "mamba", {}),
    "qwen2": ("merges", "qwen2", {}),
    "llama": ("pieces", "llama", {"tokenizer_class": "LlamaTokenizer", "legacy": False, "add_bos_token": True}),
    "legacy llama": ("pieces", "llama", {"tokenizer_class": "LlamaTokenizer", "legacy": True, "add_eos_token": True}),
    "gemma": ("pieces", "gemma", {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}),
    "bert": ("word_piece", "bert", {}),
}


def byte_level() -> tuple[list[str], list[str]]:
    """Tokens and merges. They are learned from runs of three characters, so that every wrong cut shows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([text[at : at + 3] for text in TEXTS for at in range(len(text))], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [" ".join(pair) for pair in model["merges"]]


def pieces() -> bytes:
    """A SentencePiece model with Llama's settings."""
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS[:3] + TEXTS[4:]),
        model_writer=proto,
        model_type="bpe",
        vocab_size=400,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return proto.getvalue()


def word_piece() -> tuple[Json, Json]:
    """BERT's tokenizer.json, and its GGUF keys. Some of the texts' characters are unknown to it."""
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words = pre_tokenizers.BertPreTokenizer().pre_tokenize_str(
        normalizers.BertNormalizer().normalize_str(" ".join(TEXTS[:3]))
    )
    parts = {part for word, _ in words for part in (word[:3], word[0], *(f"##{letter}" for letter in word[1:]))}
    tokens = special + sorted(parts | {"##ift", "##ver"})
    with tempfile.TemporaryDirectory() as folder:
        load({"vocab.txt": "\n".join(tokens), "config.json": {"model_type": "bert"}}).save_pretrained(folder)
        stored = json.loads(Path(folder, "tokenizer.json").read_text(encoding="utf-8"))
    marked = special + [token[2:] if token.startswith("##") else f"▁{token}" for token in tokens[len(special) :]]
    types = [3 if token in special else 1 for token in tokens]
    ids = {"unknown_token_id": 1, "bos_token_id": 2, "seperator_token_id": 3}
    return stored, {"model": "bert", "tokens": marked, "token_type": types} | ids


def load(files: Json) -> Any:
    """What `AutoTokenizer` makes of a folder. A string is a file's text, and a list its bytes."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            content = json.dumps(content) if isinstance(content, dict) else content
            Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else bytes(content))
        return AutoTokenizer.from_pretrained(folder)


def by_llama_cpp(keys: Json, rule: str) -> list[list[int]]:
    """The texts under one splitting rule."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "vocabulary.gguf"))
        writer = gguf.GGUFWriter(path, "llama")
        for key, value in (keys | {"pre": rule}).items():
            add = {str: writer.add_string, list: writer.add_array, int: writer.add_uint32}[type(value)]
            add(f"tokenizer.ggml.{key}", value)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        model = llama_cpp.Llama(path, vocab_only=True, verbose=False)
        return [model.tokenize(text.encode(), add_bos=False) for text in TEXTS]


def main() -> None:
    tokens, merges = byte_level()
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    ranks = {bytes(map(byte_of.__getitem__, token)): rank for rank, token in enumerate(tokens)}
    bert, bert_keys = word_piece()
    vocabularies: dict[str, Json] = {
        "merges": {
            "vocab.json": {token: id for id, token in enumerate([*tokens, END])},
            "merges.txt": "\n".join(["#version: 0.2", *merges]),
        },
        "pieces": {"tokenizer.model": list(pieces())},
        "word_piece": {"tokenizer.json": bert},
        "ranks": {"tiktoken.model": "\n".join(f"{base64.b64encode(t).decode()} {rank}" for t, rank in ranks.items())},
    }

    folders: Json = {}
    for name, (vocabulary, model_type, config) in FOLDERS.items():
        settings = {"config.json": {"model_type": model_type}, "tokenizer_config.json": config}
        reference = load(vocabularies[vocabulary] | settings)
        folders[name] = {"vocabulary": vocabulary, "settings": settings, "ids": list(map(reference.encode, TEXTS))}
    # `AutoTokenizer` gives this class no files, and so an empty vocabulary.
    pairs = [tuple(merge.split(" ")) for merge in merges]
    qwen = Qwen3_5Tokenizer(vocab=vocabularies["merges"]["vocab.json"], merges=pairs)
    settings = {"config.json": {"model_type": "qwen3_5_text"}}
    folders["qwen3.5"] = {"vocabulary": "merges", "settings": settings, "ids": list(map(qwen.encode, TEXTS))}
    kimi = tiktoken.Encoding("kimi", pat_str=KIMI_PATTERN, mergeable_ranks=ranks, special_tokens={})
    folders["kimi"] = {"vocabulary": "ranks", "settings": {}, "ids": list(map(kimi.encode, TEXTS))}
    # transformers leaves this family to SentencePiece's own settings.
    own = sentencepiece.SentencePieceProcessor(model_proto=bytes(vocabularies["pieces"]["tokenizer.model"]))
    settings = {"config.json": {"model_type": "mistral"}}
    folders["mistral"] = {"vocabulary": "pieces", "settings": settings, "ids": own.encode(TEXTS)}

    keys: Json = {"model": "gpt2", "tokens": [*tokens, END], "token_type": [1] * len(tokens) + [3], "merges": merges}
    keys |= {"bos_token_id": len(tokens), "eos_token_id": len(tokens)}
    recorded = {
        "texts": TEXTS,
        "vocabularies": vocabularies,
        "folders": folders,
        "byte_level_keys": keys,
        "rules": {rule: by_llama_cpp(keys, rule) for rule in RULES.split()},
        "word_piece_keys": bert_keys,
    }
    text = json.dumps(recorded, ensure_ascii=False, separators=(",", ":"))
    Path(__file__).with_name("vocabularies.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
