//! The kinds of model, and the settings, that RDRR can describe and the engine does not run.

use serde_json::Value;

use crate::{
    Error, Result,
    error::Quoted,
    hf::Json,
    rdrr::{OWN_KEY, OWN_VERSION},
};

const GEMMA4_SIZES: [&str; 4] =
    ["globalHeadDim", "numGlobalKeyValueHeads", "numKvSharedLayers", "hiddenSizePerLayerInput"];

/// Settings of `inference`, each with the values at which it changes nothing, besides `null`.
const NEUTRAL: [(&str, &str, &[&str]); 12] = [
    ("attention", "valueNorm", &["false"]),
    ("attention", "queryKeyNormType", &["rmsnorm"]),
    ("attention", "queryKeyNormAxis", &["head"]),
    // This is `output_gate_type`, which changes the gate of attention in neither transformers nor Doppler.
    ("attention", "outputGateType", &["sigmoid", "swish", "silu"]),
    ("normalization", "type", &["rmsnorm"]),
    ("normalization", "finalNormBiasTensor", &[]),
    ("ffn", "gatedActivation", &["true"]),
    ("ffn", "useDoubleWideMlp", &["false"]),
    ("ffn", "branchMode", &["auto", "dense", "moe"]),
    ("output", "logitInputScale", &["1", "1.0"]),
    ("output", "lmHeadBiasTensor", &[]),
    ("layerPattern", "residualBranchScale", &["1", "1.0"]),
];

/// Those that the family decides in a manifest of ours: GPT-2 and BERT have LayerNorm, and no gate.
const BY_FAMILY: [&str; 3] = ["type", "finalNormBiasTensor", "gatedActivation"];

/// Refuses what the manifest alone shows to be unusable.
pub(in crate::rdrr) fn refuse_other_kinds(manifest: &Json) -> Result<()> {
    let version = manifest.value("version").and_then(|it| it.as_f64().or_else(|| it.as_str()?.trim().parse().ok()));
    let version = version.ok_or_else(|| manifest.invalid("it has no version, so it is not RDRR".into()))?;
    if version != 1.0 {
        return Err(Error::unsupported(format!("version {version} of RDRR"), "use a model in version 1"));
    }
    let own = manifest.object(OWN_KEY)?;
    if let Some(version) = own.as_ref().map(|own| own.require::<usize>("version")).transpose()?
        && version != OWN_VERSION
    {
        let what = format!("version {version} of the key {OWN_KEY:?} in {}", manifest.file);
        return Err(Error::unsupported(what, "update Blueshift, or convert the model again"));
    }
    refuse_model_type(manifest, own.is_some())?;

    let inference = manifest.value("inference").filter(|inference| inference.is_object());
    let inference = inference.ok_or_else(|| manifest.invalid("it lacks \"inference\"".into()))?;
    for (section, key, neutral) in NEUTRAL.into_iter().filter(|(_, key, _)| own.is_none() || !BY_FAMILY.contains(key)) {
        let value = &inference[section][key];
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        if !value.is_null() && !neutral.contains(&text.as_str()) {
            return Err(Error::unimplemented(format!("the value {} of inference.{section}.{key}", Quoted(&text))));
        }
    }
    manifest.section("architecture")?.refuse_unless("linearNormMode", "shared")
}

fn refuse_model_type(manifest: &Json, is_ours: bool) -> Result<()> {
    const GENERATES: &str = "use a model that generates text token by token";
    let stated =
        |section: &str, key: &str| manifest.value(section).map_or(&Value::Null, |section| &section[key]).clone();
    let is_adapter = manifest.value("loraConfig").is_some() || manifest.value("adapterType").is_some();
    let model_type: String = if is_adapter { "lora".into() } else { manifest.require("modelType")? };
    // Gemma 4 often calls itself a transformer.
    let is_gemma4 = GEMMA4_SIZES.iter().any(|key| stated("architecture", key).as_u64().is_some_and(|size| size > 0))
        || stated("moeConfig", "expertFormat") == "gemma4";
    let (kind, remedy) = match model_type.to_ascii_lowercase().as_str() {
        "lora" => ("a LoRA adapter", "give the model itself"),
        "energy" | "ocr" => ("this kind of model", GENERATES),
        name if name.contains("diffusion") => ("a diffusion model", GENERATES),
        name if is_gemma4 || name.starts_with("gemma4") => ("Gemma 4 (gemma4)", "use a model of another family"),
        "mamba" | "deepseek" | "rwkv" if !is_ours => {
            ("a model whose layers RDRR has no fields for", "use the original checkpoint, or convert it with Blueshift")
        }
        _ => return Ok(()),
    };
    Err(Error::unsupported(format!("{kind}, with the modelType {},", Quoted(&model_type)), remedy))
}
