"""Records what RDRR's named chat templates and its Unigram vocabularies should give, in rdrr.json.

The references are Doppler's formatter and `tokenizers`. Needs Node, and the folder of the npm package `doppler-gpu`:

    python record_rdrr.py node_modules/doppler-gpu
"""

import json
import math
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

Json = dict[str, Any]

HERE = Path(__file__).parent
FORMAT = """
const { formatChatMessages } = await import(process.argv[1]);
const format = ({ type, messages, thinking }) => {
  try { return formatChatMessages(messages, type, { thinking }); } catch { return null; }
};
console.log(JSON.stringify(JSON.parse(process.argv[2]).map(format)));
"""


def chat(*turns: tuple[str, Any]) -> list[Json]:
    return [{"role": role, "content": content} for role, content in turns]


def translate(source: str, target: str, text: str) -> tuple[str, Any]:
    return "user", [{"type": "text", "source_lang_code": source, "target_lang_code": target, "text": text}]


CONVERSATIONS = [
    chat(("user", " Is {{ it }} 'blue'?\n")),
    chat(
        ("system", "Be brief."), ("user", "Hi"), ("assistant", " Hello. "), ("user", [{"type": "text", "text": "Why?"}])
    ),
    chat(("system", "One."), ("user", "Hi"), ("system", "Two."), ("user", "")),
    chat(("user", "Hi"), ("tool", "42")),
]
TRANSLATIONS = [
    chat(translate("en", "de_DE", " A star. ")),
    chat(translate("fil-PH", "zh", "Bituin"), ("assistant", " 星 "), translate("pt-BR", "en", "Luz")),
    chat(translate("en", "xx", "A star.")),
    chat(translate("en", "fr", "A"), translate("en", "fr", "B")),
    chat(("system", "Be brief."), translate("en", "fr", "A")),
    chat(("user", "A")),
]


def templates(package: Path) -> list[Json]:
    """A case's text is null if the conversation is refused."""
    groups = [(name, False, CONVERSATIONS) for name in ["gemma", "llama3", "chatml", "qwen", "gpt-oss"]]
    groups += [("qwen", True, CONVERSATIONS[:1]), ("translategemma", False, TRANSLATIONS)]
    cases = [{"type": name, "thinking": on, "messages": each} for name, on, group in groups for each in group]
    module = (package / "src/inference/pipelines/text/chat-format.js").resolve().as_uri()
    texts = subprocess.check_output(["node", "--input-type=module", "--eval", FORMAT, module, json.dumps(cases)])
    return [case | {"text": text} for case, text in zip(cases, json.loads(texts), strict=True)]


def unigram() -> Json:
    prose = (HERE / "../../testkit/data/prose.txt").read_text()
    marked = prose.replace(" ", "▁")
    counts = Counter(marked[at : at + length] for length in range(1, 7) for at in range(len(marked) - length))
    learned = [(text, round(64 * math.log(count / len(marked))) / 64) for text, count in counts.most_common(200)]
    # Only the bytes of ½, so that other characters are unknown.
    pieces = [("<unk>", 0.0), ("<0xC2>", 0.0), ("<0xBD>", 0.0), *learned]

    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=0, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    texts = [prose[:300], " the  star ", "a ½ of 星星 or 光", ""]
    vocab = {text: number for number, (text, _) in enumerate(pieces)}
    file = {"type": "unigram", "vocab": vocab, "scores": [score for _, score in pieces], "addSpacePrefix": True}
    return {"file": file, "cases": [{"text": text, "ids": tokenizer.encode(text).ids} for text in texts]}


if __name__ == "__main__":
    record = {"templates": templates(Path(sys.argv[1])), "unigram": unigram()}
    (HERE / "rdrr.json").write_text(json.dumps(record, ensure_ascii=False, separators=(",", ":")) + "\n")
