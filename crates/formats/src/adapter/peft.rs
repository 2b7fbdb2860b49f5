//! Folders as Hugging Face's PEFT saves them, up to its version 0.22.
//!
//! `A` is `[rank, in]` and `B` is `[out, rank]` whatever `fan_in_fan_out` says, which is about the model's own matrices.

use std::collections::BTreeSet;

use fancy_regex::RegexBuilder;
use serde_json::Value;

use super::{Kind, Lora, PEFT_WEIGHTS, Pair, modules, pair, read_safetensors, refusal, require};
use crate::{
    Config, Error, Folder, Quoted, Result,
    hf::{Json, names},
    rdrr::names::in_layer,
};

/// PEFT's default for both `r` and `lora_alpha`.
const DEFAULT: usize = 8;
/// What a wrapped model's names start with. Patterns are matched against the rest.
const WRAPPER: &str = "base_model.model.";
/// Enough for a key for each matrix of any model.
const MOST_PATTERN_BYTES: usize = 128 << 10;
/// All patterns together may compile to so many bytes, and all their matches may take back so many steps.
const MOST_COMPILED_BYTES: usize = 1 << 29;
const MOST_BACKTRACKS: usize = 1 << 24;

/// Settings that add to plain LoRA unless they are empty, each with what it turns on.
const EXTRAS: [(&str, &str); 8] = [
    ("use_dora", "DoRA"),
    ("modules_to_save", "saved modules"),
    ("bias", "trained biases"),
    ("lora_bias", "biases of its own"),
    ("trainable_token_indices", "trained embeddings"),
    ("target_parameters", "changes to the experts or other bare parameters"),
    ("layer_replication", "repeated layers"),
    ("alora_invocation_tokens", "tokens that activate it"),
];
/// PEFT's variants are turned on by a `use_…` or a `…_config`. These leave the maths as we do it.
const HARMLESS: [&str; 8] = [
    "use_rslora",
    "astra_config",
    "corda_config",
    "eva_config",
    "loftq_config",
    "lora_ga_config",
    "megatron_config",
    "runtime_config",
];
/// The ways to start training that leave the model's weights alone. PiSSA, OLoRA and the others take a part out.
const PLAIN_STARTS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];

pub(super) async fn open(folder: &dyn Folder, settings: &Json) -> Result<Lora> {
    // The settings come first, so that an adapter that cannot run is refused before its weights are fetched.
    refuse_variants(settings)?;
    let absent = "an adapter_model.bin is a pickle, which is never read, so save it again as safetensors";
    let file = require(folder, PEFT_WEIGHTS, absent).await?;
    let (mut pairs, unused) = pair::gather(read_safetensors(PEFT_WEIGHTS, &file).await?)?;
    for pair in &mut pairs {
        pair.matrix = pair.matrix.strip_prefix(WRAPPER).unwrap_or(&pair.matrix).into();
    }

    let (ranks, alphas) = (settings.section("rank_pattern")?, settings.section("alpha_pattern")?);
    let keys = first_matches(&ranks, &pairs)?.into_iter().zip(first_matches(&alphas, &pairs)?);
    for (pair, (rank_key, alpha_key)) in pairs.iter_mut().zip(keys) {
        let rank = rank_key.map_or_else(|| settings.or("r", DEFAULT), |key| ranks.require(key))?;
        let alpha = alpha_key.map_or_else(|| settings.or("lora_alpha", DEFAULT as f64), |key| alphas.require(key))?;
        pair.scale(rank, alpha, settings.flag("use_rslora")?)?;
    }

    let is_partial = ["layers_to_transform", "exclude_modules"].iter().any(|key| settings.value(key).is_some());
    let listed = settings.get("target_modules").ok().flatten().filter(|_| !is_partial);
    let base_model = settings.get::<String>("base_model_name_or_path")?.filter(|name| !name.is_empty());
    Ok(Lora { base_model, unused, pairs, kind: Kind::Peft { everywhere: listed.unwrap_or_default() } })
}

fn refuse_variants(settings: &Json) -> Result<()> {
    let kind: String = settings.require("peft_type")?;
    if kind != "LORA" {
        return Err(refusal(format!("the peft_type {}", Quoted(&kind))));
    }
    let is_off = |value: &Value| match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => value.is_null() || value == false || value == "none",
    };
    for (key, _) in settings.fields.iter().filter(|(_, value)| !is_off(value)) {
        if let Some((_, what)) = EXTRAS.iter().find(|(known, _)| known == key) {
            return Err(refusal(format!("{what} ({key})")));
        }
        if (key.starts_with("use_") || key.ends_with("_config")) && !HARMLESS.contains(&key.as_str()) {
            return Err(refusal(format!("the setting {}", Quoted(key))));
        }
    }
    match settings.value("init_lora_weights").and_then(Value::as_str) {
        Some(start) if !PLAIN_STARTS.iter().any(|plain| plain.eq_ignore_ascii_case(start)) => Err(Error::unsupported(
            format!("an adapter whose init_lora_weights, {}, changes the model's own weights,", Quoted(start)),
            "have PEFT convert it to plain LoRA, or merge it into its model",
        )),
        _ => Ok(()),
    }
}

/// For each pair, the first key of `patterns` that matches all of its name, or all that follows one of its dots.
fn first_matches<'a>(patterns: &'a Json, pairs: &[Pair]) -> Result<Vec<Option<&'a str>>> {
    if patterns.fields.keys().map(String::len).sum::<usize>() > MOST_PATTERN_BYTES {
        return Err(patterns.invalid(format!("its patterns have more than {MOST_PATTERN_BYTES} bytes")));
    }
    let mut found = vec![None; pairs.len()];
    for key in patterns.fields.keys() {
        let unusable = |_| {
            let what = format!("the pattern {} in {}", Quoted(key), patterns.file);
            Error::unsupported(what, "write it as a simpler regular expression, or name the modules")
        };
        let pattern = RegexBuilder::new(&format!(r"^(.*\.)?({key})$"))
            .delegate_size_limit(MOST_COMPILED_BYTES / patterns.fields.len().max(64))
            .backtrack_limit(MOST_BACKTRACKS / patterns.fields.len() / pairs.len())
            .build()
            .map_err(unusable)?;
        for (found, pair) in found.iter_mut().zip(pairs).filter(|(found, _)| found.is_none()) {
            *found = pattern.is_match(&pair.matrix).map_err(unusable)?.then_some(key.as_str());
        }
    }
    Ok(found)
}

pub(super) fn rename(mut pairs: Vec<Pair>, everywhere: &BTreeSet<String>, config: &Config) -> Result<Vec<Pair>> {
    for pair in &mut pairs {
        // An adapter may have been trained on the model without its head.
        let outer = if pair.matrix.starts_with("layers.") { "model." } else { "" };
        let name = names::canonical(&format!("{outer}{}.weight", pair.matrix), config);
        pair.matrix = name.ok_or_else(|| pair.homeless())?.trim_end_matches(".weight").into();
    }
    // Nothing else gives away an adapter for a model as wide as this one, and less deep.
    let layer = |name: &str| in_layer(name).map(|(layer, _)| layer);
    let last = pairs.iter().filter_map(|pair| layer(&pair.matrix)).max();
    let is_due = |name: &str| name.match_indices('.').any(|(dot, _)| everywhere.contains(&name[dot + 1..]));
    match modules(config).iter().find(|(_, name)| layer(name) > last && is_due(name)) {
        Some((_, name)) => {
            Err(Error::OtherBase { problem: format!("it has fewer layers than the model, and no pair for {name}") })
        }
        None => Ok(pairs),
    }
}
