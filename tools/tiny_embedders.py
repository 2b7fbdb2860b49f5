"""Tiny embedding models and rerankers: the files of each, and what is asked of it."""

import io
import json
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sentencepiece
from gguf_form import Json
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

PROSE = (Path(__file__).resolve().parent.parent / "crates/testkit/data/prose.txt").read_text(encoding="utf-8")
VOCAB = 128

# One is longer than a page, and than the window on either side. One has what the normalisers change.
TEXTS = ["Rain.", "The ferry leaves at seven.", " Café,  ＡＢ ﬁne\u00a0渡し船!", "", " ".join(PROSE.split()[:22])]
TOO_LONG = " ".join(PROSE.split()[:120])
QUERY = "When is the ferry?"


@dataclass
class Vocabulary:
    files: Json
    # Under `tokenizer.ggml`, as llama.cpp's converter writes them.
    keys: Json


def word_pieces() -> Vocabulary:
    """With no `tokenizer.json`."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = list(dict.fromkeys(re.findall(r"[a-z]{2,}", PROSE.lower())))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".,!?", *letters, *(f"##{c}" for c in letters), *words]
    tokens = tokens[:VOCAB]
    files = {"vocab.txt": "\n".join(tokens) + "\n", "tokenizer_config.json": {"tokenizer_class": "BertTokenizer"}}
    marked = [t if t[0] == "[" else t[2:] if t.startswith("##") else f"▁{t}" for t in tokens]
    keys = {"model": "bert", "tokens": marked, "token_type": [3 if t[0] == "[" else 1 for t in tokens]}
    return Vocabulary(files, keys | {"unknown_token_id": 1, "seperator_token_id": 3})


def unigram() -> Vocabulary:
    """As XLM-RoBERTa has it, with a character map of a few rules."""
    trained, proto = io.BytesIO(), sentencepiece_model_pb2.ModelProto()
    with tempfile.NamedTemporaryFile("w") as rules:
        print("FF21\t41\nFF22\t42\nFB01\t66 69\nA0\t20\n65 301\tE9", file=rules, flush=True)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(PROSE.splitlines()),
            model_writer=trained,
            vocab_size=VOCAB - 1,
            normalization_rule_tsv=rules.name,
            minloglevel=2,
        )
    proto.ParseFromString(trained.getvalue())
    special, character_map = ["<s>", "<pad>", "</s>", "<unk>"], proto.normalizer_spec.precompiled_charsmap
    pieces = [(token, 0.0) for token in special] + [(p.piece, round(p.score * 64) / 64) for p in proto.pieces[3:]]
    tokenizer = Tokenizer(models.Unigram(pieces, 3))
    tokenizer.add_special_tokens(special)
    tokenizer.normalizer = normalizers.Precompiled(character_map)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.decoder = decoders.Metaspace()
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>", "eos_token": "</s>"}
    keys: Json = {
        "model": "t5",
        "tokens": [token for token, _ in pieces],
        "scores": [score for _, score in pieces],
        "token_type": [3, 3, 3, 2] + [1] * (VOCAB - 4),
        "precompiled_charsmap": list(character_map),
    }
    keys |= dict.fromkeys(["add_space_prefix", "remove_extra_whitespaces", "add_bos_token", "add_eos_token"], True)
    keys |= {"bos_token_id": 0, "eos_token_id": 2, "unknown_token_id": 3}
    definition = json.loads(tokenizer.to_str())
    return Vocabulary({"tokenizer.json": definition, "tokenizer_config.json": config}, keys)


@dataclass
class Embedder:
    config: Json
    vocabulary: str
    # Each has the arguments of `encode`, or a `query`. The first is what another converter's GGUF file gives too.
    runs: list[Json]
    files: Json = field(default_factory=dict)
    # Under the architecture's name, if GGUF has keys for all that the first run needs.
    gguf: Json | None = None


def modules(pooling: Json, *later: Json | None, **transformer: Any) -> Json:
    """The files of sentence-transformers. Each later module is a dense layer, or `None` to normalise."""
    kinds = ["Transformer", "Pooling"] + ["Dense" if dense else "Normalize" for dense in later]
    paths = [f"{i}_{kind}" if i else "" for i, kind in enumerate(kinds)]
    listed = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate(zip(paths, kinds, strict=True))
    ]
    configs = [{"word_embedding_dimension": 32} | pooling, *later]
    files = {f"{path}/config.json": config for path, config in zip(paths[1:], configs, strict=True) if config}
    return files | {"modules.json": listed, "sentence_bert_config.json": transformer}


def dense(inputs: int, outputs: int, activation: str, bias: bool) -> Json:
    path = f"torch.nn.modules.{activation}"
    return {"in_features": inputs, "out_features": outputs, "bias": bias, "activation_function": path}


SIZES = {"vocab_size": VOCAB, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "max_position_embeddings": 160}
BERT = SIZES | {"model_type": "bert", "hidden_act": "gelu", "layer_norm_eps": 1e-3}
XLM = BERT | {"model_type": "xlm-roberta", "type_vocab_size": 1, "pad_token_id": 1, "max_position_embeddings": 162}
DECODER = SIZES | {"num_key_value_heads": 1, "head_dim": 24, "rope_theta": 5000.0, "rms_norm_eps": 1e-6}
RERANKER = {"id2label": {"0": "LABEL_0"}}

GGUF = {"block_count": 2, "embedding_length": 32, "feed_forward_length": 64, "context_length": 160}
GGUF |= {"attention.head_count": 2}
GGUF_BERT = GGUF | {"architecture": "bert", "attention.causal": False, "attention.layer_norm_epsilon": 1e-3}
GGUF_DECODER = GGUF | {"attention.head_count_kv": 1, "attention.key_length": 24, "attention.value_length": 24}
GGUF_DECODER_ROPE = GGUF_DECODER | {"rope.freq_base": 5000.0, "attention.layer_norm_rms_epsilon": 1e-6}

PROMPTS = {"prompts": {"query": "Find this: ", "document": ""}}
TRUNCATED = {"truncate": True, "texts": [TOO_LONG, "Rain."]}
PAIRS: list[Json] = [
    {"query": QUERY, "texts": [text for text in TEXTS if text]},
    TRUNCATED | {"query": QUERY},
    TRUNCATED | {"query": TOO_LONG[:300]},
]

EMBEDDERS = {
    "bert": Embedder(
        BERT | {"architectures": ["BertModel"]},
        "word-pieces",
        [{}, {"pooling": "cls"}, {"pooling": "max"}, {"pooling": "weightedmean"}, TRUNCATED],
        modules({"pooling_mode_mean_tokens": True}, None, max_seq_length=100),
        GGUF_BERT | {"pooling_type": 1},
    ),
    "xlm-roberta": Embedder(
        XLM | {"architectures": ["XLMRobertaModel"]},
        "unigram",
        [{}, {"prompt_name": "document"}, {"prompt": "The tide: "}, {"dimensions": 7}],
        modules(
            {"pooling_mode": "mean", "include_prompt": False},
            dense(32, 20, "activation.Tanh", True),
            max_seq_length=160,
            do_lower_case=True,
        )
        | {"config_sentence_transformers.json": PROMPTS | {"default_prompt_name": "query"}},
    ),
    "embedding-gemma": Embedder(
        DECODER
        | {"model_type": "gemma3_text", "architectures": ["Gemma3TextModel"], "use_bidirectional_attention": True}
        | {"sliding_window": 16, "sliding_window_pattern": 2, "query_pre_attn_scalar": 24},
        "unigram",
        [{}, {"prompt_name": "query", "dimensions": 16}],
        modules(
            {"pooling_mode_mean_tokens": True},
            dense(32, 48, "linear.Identity", False),
            dense(48, 24, "linear.Identity", False),
            None,
        )
        | {"config_sentence_transformers.json": PROMPTS},
        GGUF_DECODER_ROPE
        | {"architecture": "gemma-embedding", "pooling_type": 1}
        | {"attention.sliding_window": 16, "attention.sliding_window_pattern": 2},
    ),
    "qwen3-embedding": Embedder(
        DECODER | {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]},
        "unigram",
        [{}, {"prompt_name": "query"}, {"pooling": "mean"}, {"pooling": "cls"}, TRUNCATED],
        modules({"pooling_mode_lasttoken": True}, None) | {"config_sentence_transformers.json": PROMPTS},
        GGUF_DECODER_ROPE | {"architecture": "qwen3", "pooling_type": 3},
    ),
    "bert-reranker": Embedder(
        BERT | RERANKER | {"architectures": ["BertForSequenceClassification"]}, "word-pieces", PAIRS
    ),
    "xlm-roberta-reranker": Embedder(
        XLM
        | RERANKER
        | {"architectures": ["XLMRobertaForSequenceClassification"]}
        | {"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}},
        "unigram",
        PAIRS,
        {
            "tokenizer_config.json": {
                "tokenizer_class": "PreTrainedTokenizerFast",
                "pad_token": "<pad>",
                "model_max_length": 160,
            }
        },
        GGUF_BERT,
    ),
}
