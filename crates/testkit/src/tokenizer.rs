//! The tokenizer and chat template of the tiny checkpoints: byte-level BPE with 317 tokens.
//!
//! Ids 0 to 3 are `<|pad|>`, `<|start|>`, `<|end|>` and `<|role|>`. Byte `b` is `4 + b`, and 57 merges follow.

use blueshift_formats::gguf::Metadata;
use serde_json::{Map, Value, json};

const SPECIAL: [&str; 4] = ["<|pad|>", "<|start|>", "<|end|>", "<|role|>"];
const PAIRS: &str = "he in er an re on at en nd es or te ed is it al ar st to nt ng se ha as ou io le ve me de ro";

const TEMPLATE: &str = "{{ bos_token }}{% for turn in messages %}<|role|>{{ turn.role }}: {{ turn.content }}<|end|>\
    {% endfor %}{% if add_generation_prompt %}<|role|>assistant:{% endif %}";

fn merges() -> impl Iterator<Item = [char; 2]> {
    let pairs = PAIRS.split(' ').map(|pair| [0, 1].map(|i| pair.as_bytes()[i].into()));
    pairs.chain(('a'..='z').map(|letter| ['Ġ', letter]))
}

fn tokens() -> Vec<String> {
    // Byte-level BPE shows the bytes that do not print as the characters from U+0100 on.
    let mut stand_ins = '\u{100}'..;
    let bytes = (0..=255_u8).map(|byte| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => char::from(byte).to_string(),
        _ => stand_ins.next().expect("an endless range").to_string(),
    });
    SPECIAL.map(String::from).into_iter().chain(bytes).chain(merges().map(String::from_iter)).collect()
}

/// The files of a Hugging Face folder, by name.
pub(crate) fn files() -> [(&'static str, Value); 2] {
    let [pad, start, end, _] = SPECIAL;
    let added = SPECIAL.iter().enumerate().map(|(id, text)| {
        json!({
            "id": id, "content": text, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let vocab: Map<_, _> = tokens().into_iter().zip((0..).map(Value::from)).collect();
    let byte_level = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true });
    let opening = json!({ "SpecialToken": { "id": start, "type_id": 0 } });
    let [a, b] = ["A", "B"].map(|id| json!({ "Sequence": { "id": id, "type_id": 0 } }));
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": Vec::from_iter(added),
        "normalizer": null,
        "pre_tokenizer": byte_level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [opening, a],
            "pair": [opening, a, b],
            "special_tokens": { start: { "id": start, "ids": [1], "tokens": [start] } },
        },
        "decoder": byte_level,
        "model": { "type": "BPE", "vocab": vocab, "merges": Vec::from_iter(merges()) },
    });
    let settings = json!({
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": pad, "bos_token": start, "eos_token": end, "chat_template": TEMPLATE,
    });
    [("tokenizer.json", tokenizer), ("tokenizer_config.json", settings)]
}

/// Adds the same to a GGUF file, with unused tokens up to `vocab`.
pub(crate) fn add_keys(metadata: &mut Metadata, vocab: usize) {
    const NORMAL: i32 = 1;
    const CONTROL: i32 = 3;
    const UNUSED: i32 = 5;
    let mut tokens = tokens();
    let mut types = vec![CONTROL; SPECIAL.len()];
    types.resize(tokens.len(), NORMAL);
    types.resize(vocab, UNUSED);
    tokens.extend((tokens.len()..vocab).map(|id| format!("[PAD{id}]")));
    let merges: Vec<_> = merges().map(|[left, right]| format!("{left} {right}")).collect();

    metadata.insert("tokenizer.ggml.model", "gpt2");
    metadata.insert("tokenizer.ggml.pre", "gpt-2");
    metadata.insert("tokenizer.ggml.tokens", Vec::from_iter(tokens.iter().map(String::as_str)));
    metadata.insert("tokenizer.ggml.token_type", types);
    metadata.insert("tokenizer.ggml.merges", Vec::from_iter(merges.iter().map(String::as_str)));
    metadata.insert("tokenizer.ggml.padding_token_id", 0);
    metadata.insert("tokenizer.ggml.bos_token_id", 1);
    metadata.insert("tokenizer.ggml.eos_token_id", 2);
    metadata.insert("tokenizer.ggml.add_bos_token", true);
    metadata.insert("tokenizer.chat_template", TEMPLATE);
}
