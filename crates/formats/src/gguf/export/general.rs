//! The keys that do not depend on the architecture.

use super::Borrowed;
use crate::{
    DType, Generation,
    gguf::{
        END_TOKEN_TEXTS, FromValue, Metadata, Value,
        config::own::{END_TOKENS, PAD_TOKEN},
    },
    table::Tensors,
};

const FILE_TYPE: &str = "general.file_type";

/// The keys of a source that still hold of its copy. Those of its architecture are written anew.
pub(super) fn carried(source: &Metadata, is_retyped: bool) -> impl Iterator<Item = (&str, &Value)> {
    let architecture: &str = source.require("general.architecture").unwrap_or_default();
    source.iter().filter(move |&(key, _)| match key.split_once('.').unwrap_or_default() {
        ("general", "file_type") | ("quantize", _) => !is_retyped,
        ("general", "alignment") | ("split", _) => false,
        ("blueshift", rest) => rest.starts_with("tokenizer"),
        (group, _) => group != architecture,
    })
}

/// What a file says unless its source or the caller knows better.
pub(super) fn defaults(tensors: &Tensors) -> Metadata {
    let mut keys = Metadata::default();
    keys.insert("general.type", "model");
    keys.insert("general.quantization_version", 2);
    keys.insert(FILE_TYPE, file_type(tensors));
    keys.insert("tokenizer.ggml.model", "none");
    keys
}

/// llama.cpp's number for a file that is mostly of one type. Any block type counts for more than floats.
fn file_type(tensors: &Tensors) -> u32 {
    use DType::*;
    let share = |&dtype: &DType| {
        let bytes: u64 = tensors.values().filter(|tensor| tensor.dtype == dtype).map(|tensor| tensor.data.size()).sum();
        (bytes > 0 && dtype.is_quantized(), bytes / dtype.block_bytes() as u64 * dtype.block_len() as u64)
    };
    match DType::ALL.into_iter().max_by_key(share).unwrap_or(F32) {
        F32 | FP8 => 0,
        F16 => 1,
        Q4_0 => 2,
        Q4_1 => 3,
        Q8_0 | Q8_K => 7,
        Q5_0 => 8,
        Q5_1 => 9,
        Q2_K => 10,
        Q3_K => 11,
        Q4_K => 14,
        Q5_K => 16,
        Q6_K => 18,
        IQ4_NL => 25,
        IQ4_XS => 30,
        BF16 => 32,
        MXFP4 => 38,
    }
}

/// The sampling defaults and the end tokens, beside a tokenizer with these keys.
pub(super) fn generation(generation: &Generation, tokenizer: &Borrowed) -> Metadata {
    let mut keys = Metadata::default();
    let Generation { temperature, top_k, top_p, min_p, repetition_penalty, ref end_tokens, pad_token } = *generation;
    let floats = [("temp", temperature), ("top_p", top_p), ("min_p", min_p), ("penalty_repeat", repetition_penalty)];
    let floats = floats.map(|(name, value)| (name, value.map(Value::from)));
    for (name, value) in floats.into_iter().chain([("top_k", top_k.map(Value::from))]) {
        keys.0.extend(value.map(|value| (format!("general.sampling.{name}"), value)));
    }
    keys.insert(END_TOKENS, end_tokens.clone());
    keys.insert(PAD_TOKEN, pad_token.map_or(-1, i64::from));

    // llama.cpp has room for three ids, and knows some more tokens by their text.
    let item = |key: &str, id: u32| match tokenizer.get(key) {
        Some(Value::Array(items)) => items.get(id as usize),
        _ => None,
    };
    let slots = ["eos", "eot", "eom"].map(|kind| format!("tokenizer.ggml.{kind}_token_id"));
    let mut taken = slots.each_ref().map(|slot| tokenizer.get(slot.as_str()).and_then(|id| u32::from_value(id)));
    for &id in end_tokens {
        let text = item("tokenizer.ggml.tokens", id).and_then(<&str>::from_value);
        let is_known = text.is_some_and(|text| END_TOKEN_TEXTS.contains(&text));
        // A reader cuts the `eos` token out of any text, which an ordinary token must be spared.
        let may_be_eos = item("tokenizer.ggml.token_type", id) != Some(&Value::Integer(1));
        let suits = |&slot: &usize| taken[slot].is_none() && if slot == 0 { may_be_eos } else { !is_known };
        if let Some(slot) = (0..slots.len()).find(suits).filter(|_| !taken.contains(&Some(id))) {
            taken[slot] = Some(id);
            keys.insert(&slots[slot], id);
        }
    }
    keys
}
