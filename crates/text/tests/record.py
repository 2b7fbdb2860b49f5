"""Trains small tokenizers and records what transformers makes of them, and of some templates, in recorded.json.

Each tokenizer is stored twice: as a Hugging Face folder's files, and as the keys that its GGUF file would have.
Needs transformers, sentencepiece and jinja2.
"""

import io
import json
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from jinja2 import TemplateError
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast
from transformers.tokenization_utils_base import generate_merges

Json = dict[str, Any]

CORPUS = [
    "Light from a star that comes closer is shifted to the blue, and the star's lines move with it.",
    "It's 12345 or 2024 light years; they'll say 123 and 45, I'LL say 1234567.\n\nThe end.\n",
    "    if (shift < 0) {\n        return blue;\n    }\n",
    "Das Licht ist bläulich, café, naïve, 青い星の光, синий свет.",
] * 4
TEXTS = [
    *CORPUS[:4],
    *["", " ", "   ", "\t\r\n", " the star", "the  star ", "a  12 b\n\n 3", "llll tttt", "cafe\u0301 ½ ٣"],
    *["🌌 a👩‍🔬b 赤", "\x00\x1b\x7f\u00ad\u00a0", "<s>the star</s> <note>the<note> light<s", "<0x41> Ġ", "starlight"],
]
WORDS = (
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|"
    r"[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL = ["<unk>", "<s>", "</s>"]

TURNS = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "Is <b>青</b> 'blue' & \"cold\"?"},
    {"role": "assistant", "content": "<think>hm</think>\nYes.", "reasoning": "hm", "tool_calls": None},
]
TOOLS: list[Json] = [{"name": "shift", "b": [1, 2.0, 1e-7, 1e22, True, None, [], {}], "a": {"é": "<🌌>\n'\"\x7f"}}]
TEMPLATES = [
    "{{ 1e-2 * 3 + 1.5e+1 }} {{ 2 - 3 * -4 ** 2 // 5 + 1 }} {{ ([1] * 2 + [3])[1:] }} {{ (1, 2) + (3,) }} {{ -1 ~ 2 }}",
    "{% set a, b = 1, [2] %}{{ [a] + b }} {{ [[1], [2]] | sum(start=[]) | list }} {{ dict(**{'a': a}) }} {{ b.0 }}",
    "{% set (c, d) = [2] + [3] %}{% for (k, v) in {c: d}.items() if k not in [1] %}{{ k }}{{ v }}{% endfor %}",
    "{{ 1 is in [1] }} {{ 2 is not in [1, 2] }} {{ 6 is divisibleby 3 and 1 < 2 < 3 }} {{ not 'a' in 'b' }}",
    (
        "{% macro m(n, l=[1]) %}{{ caller(n.a, l[-1]) }}{% endmacro %}"
        "{% call(a, b) m(namespace(a=0)) %}{{ a + b }}{% endcall %}"
    ),
    "{% set n = namespace() %}{% set n.a | upper %}a{% endset %}{% filter replace('A', n['a'] * 2) %}AA{% endfilter %}",
    "{% set recursive = 'role' %}{% for m in messages %}{{ m[recursive][-1] }}{{ loop.cycle(1, 2) }}{% endfor %}",
    (
        "{{ bos_token }}{% for m in messages %}\n  {% if m.role != 'x' %}\n"
        "{{ m.content | trim }}{{ eos_token }}\n  {% endif %}\n"
        "{% endfor %}\n{% if add_generation_prompt %}go{% endif %}\n"
    ),
    "one\r\n{% if true %}\r\ntwo\r\n{% endif %}\r\nthree\r\n",
    "{% for m in messages[::-1][:-1] %}{{ loop.index0 }}{{ m.content[1:-2] }}{{ m['role'][-1] }}{% endfor %}",
    "{{ tools | tojson }}|{{ tools[0] | tojson(indent=2, sort_keys=true) }}",
    "{{ tools | tojson(ensure_ascii=true, separators=(',', ':')) }}{{ {1: 'a'} | tojson(indent='\t') }}",
    "{{ tools[0].b[:2] }} {{ messages[1] }} {{ none }} {{ true }} {{ documents is none }} {{ pad_token is defined }}",
    "{% for m in messages %}{%- generation -%} {{ m.role }} {%- endgeneration %}\n,{% endfor %}",
    (
        "{% set ns = namespace(n=0) %}{% for m in messages %}{% if loop.first %}{% continue %}{% endif %}"
        "{% set ns.n = ns.n + 1 %}{% break %}{% endfor %}{{ ns.n }}"
    ),
    (
        "{% set c = messages[2].content %}{{ c.split('</think>')[-1].lstrip('\\n') }}{{ c.startswith(('a', '<')) }}"
        "{{ c.removeprefix('<think>').removesuffix('.') }}{{ c.partition('hm') }}{{ c.rpartition('?') }}"
        "{{ c.rsplit('h', 1) }}"
    ),
    "{{ messages[1].content.find('blue') }} {{ messages[1].content.rfind('?!') }} {{ ['a', 'b'].index('b') }}",
    "{% for v in ['s', [], {}, none, 1, no] %}{{ v is sequence }}{{ v is iterable }}{{ v is mapping }} {% endfor %}",
    "{{ messages[2].reasoning_content }} {{ messages[2].thinking }} {{ 'tool_calls' in messages[2] }}",
    "{{ enable_thinking }} {{ messages | selectattr('role', 'equalto', 'user') | map(attribute='role') | list }}",
    "{% for key, value in tools[0].items() %}{{ key }}{{ tools[0].get('none', '-') }}{% endfor %}",
    "{{ raise_exception('No ' ~ messages[0].role) }}",
    "{{ nothing.at.all }}",
    "{% if %}",
    "{%- for d in documents -%}{% endfor %}",
    "{% for d in nothing %}{% else %}empty{% endfor %}",
    "{{ '%s is %d' % ('a', 3) }} {{ '%s' % none }} {{ 7 % 4 }} {{ '{} {b}'.format(1, b='x') }}",
    "{{ 'a' ~ none ~ true ~ [1, 'b'] ~ 2 * 3 ~ {'k': 1.0} }}",
    "{{ '<' + tools[0].a | tojson | safe + '&' }} {{ messages[1].content | e }}",
    "{% if messages | selectattr('role', 'eq', 'x') %}a generator is true{% endif %}",
    "{% for m in messages if m.role != 'user': %}{{ loop.length }}{{ loop.previtem is defined }}{% endfor %}",
    "{% raw %}{{ a ~ b }}{% endraw %}{# {{ ' #}{{ 'a' 'b' }}{{ '}}' }}",
    "{{ ' a  b c '.split() }}{{ ' a  b c '.rsplit(none, 1) }}{{ 'a\\nb\\r\\n'.splitlines(true) }}{{ 'xax'.strip('x') }}",
    "{{ \"it's a 2nd\".title() }}{{ '7'.zfill(3) }}{{ 'a'.center(4, '*') }}{{ 'b'.ljust(3) }}{{ 'aba'.count('a', 1) }}",
    "{{ '' | default('d', true) }}{{ none | default('d') }}{{ 'x' | int }}{{ ' 12 ' | int }}{{ '1.5' | float }}",
    "{{ 'a\\n\\nb' | indent(2, true) }}|{{ 'one two three four' | truncate(9, leeway=0) }}|{{ 5 | trim }}",
    "{{ messages | join(',', attribute='role') }}{{ [none, 1.0, true] | join }}{{ ['b', 'A'] | sort(true) }}",
    "{{ {'b': 1, 'a': 2} | dictsort(false, 'value') }}{{ [1, 1, 2] | unique | list }}{{ tools[0].get('x') }}",
    "{% set comma = joiner() %}{% for m in messages %}{{ comma() }}{{ m.role }}{% endfor %}",
    "{% set found = [] %}{{ found.append(1) }}",
]


def byte_level(rule: str) -> tuple[Tokenizer, Json]:
    tokenizer = Tokenizer(models.BPE())
    # Trained with no splitting, so that merges cross the edges of words and a wrong rule shows.
    tokenizer.pre_tokenizer = to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=380, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS + ["12", "34", "123", "2024", "  ", "\n\n", "'LL"] * 20, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    vocab = model["vocab"] | {"starlight": len(model["vocab"])}  # No merge leads to it.
    tokenizer.model = models.BPE(vocab, [tuple(pair) for pair in model["merges"]], ignore_merges=rule == "llama-bpe")
    gpt2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
    steps: dict[str, list[Any]] = {
        "gpt-2": [gpt2],
        "smollm": [pre_tokenizers.Digits(individual_digits=True), gpt2],
        "llama-bpe": [pre_tokenizers.Split(Regex(WORDS.replace("DIGITS", r"\p{N}{1,3}")), "isolated"), to_bytes],
        "qwen2": [pre_tokenizers.Split(Regex(WORDS.replace("DIGITS", r"\p{N}")), "isolated"), to_bytes],
    }
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps[rule])
    tokenizer.decoder = decoders.ByteLevel()
    if rule == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    if rule == "llama-bpe":
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), frame("<s> $A")])
    return tokenizer, {"model": "gpt2", "pre": rule, "merges": [" ".join(pair) for pair in model["merges"]]}


def sentence_piece(leading_space: bool) -> tuple[Tokenizer, Json]:
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=proto,
        model_type="bpe",
        vocab_size=420,
        byte_fallback=True,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    vocab = {pieces.id_to_piece(i): i for i in range(len(pieces))}
    scores = {piece: pieces.get_score(i) for piece, i in vocab.items()}
    merges = generate_merges(vocab, scores)
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁")] * leading_space + [normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * leading_space)
    tokenizer.post_processor = frame("<s> $A" if leading_space else "<s> $A </s>")
    keys = {"model": "llama", "scores": [*scores.values(), 0.0]}
    return tokenizer, keys | ({} if leading_space else {"add_space_prefix": False, "add_eos_token": True})


def frame(single: str) -> Any:
    return processors.TemplateProcessing(single=single, special_tokens=[("<s>", 1), ("</s>", 2)])


def wrap(tokenizer: Tokenizer) -> Any:
    untyped: Any = PreTrainedTokenizerFast
    return untyped(tokenizer_object=tokenizer, unk_token="<unk>", bos_token="<s>", eos_token="</s>")


def record_tokenizer(tokenizer: Tokenizer, keys: Json) -> Json:
    tokenizer.add_tokens([AddedToken("<note>", normalized=False)])
    reference = wrap(tokenizer)
    with tempfile.TemporaryDirectory() as folder:
        reference.save_pretrained(folder)
        files = {path.name: json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.json"))}
    tokens = reference.convert_ids_to_tokens(range(len(reference)))
    types = [3 if token in SPECIAL else 4 if token == "<note>" else 1 for token in tokens]
    keys |= {"tokens": tokens, "token_type": types, "unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    cases = []
    for text in TEXTS:
        ids = reference.encode(text)
        cases.append(
            {
                "text": text,
                "ids": ids,
                "bare_ids": reference.encode(text, add_special_tokens=False),
                "decoded": reference.decode(ids),
                "decoded_plain": reference.decode(ids, skip_special_tokens=True),
            }
        )
    return {"files": files, "gguf": keys, "cases": cases}


def record_template(reference: Any, source: str) -> Json:
    options = {"tools": TOOLS, "add_generation_prompt": True, "enable_thinking": False, "tokenize": False}
    try:
        return {"source": source, "text": reference.apply_chat_template(TURNS, chat_template=source, **options)}
    except (TemplateError, TypeError):
        return {"source": source, "text": None}


def main() -> None:
    made = {rule: byte_level(rule) for rule in ["gpt-2", "smollm", "llama-bpe", "qwen2"]}
    made |= {"llama-2": sentence_piece(leading_space=True), "gemma": sentence_piece(leading_space=False)}
    recorded = {
        "tokenizers": {name: record_tokenizer(*pair) for name, pair in made.items()},
        "messages": TURNS,
        "tools": TOOLS,
        "templates": [record_template(wrap(made["gpt-2"][0]), source) for source in TEMPLATES],
    }
    text = json.dumps(recorded, ensure_ascii=False, separators=(",", ":"))
    Path(__file__).with_name("recorded.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
