//! BERT and RoBERTa, which differ only in the row of their table that the first position has.

use super::{
    Json,
    config::decoder::{activation, depth, head_dim},
};
use crate::{Config, Dense, Embedder, Error, Layer, Pooling, Result, Squash, config::inverse_sqrt, table::Tensors};

const POSITIONS: &str = "embeddings.position_embeddings.weight";

/// The modules of a classifier, each with its number among the dense layers.
const CLASSIFIER: [(&str, usize); 4] =
    [("pooler.dense", 0), ("classifier", 1), ("classifier.dense", 0), ("classifier.out_proj", 1)];

/// `json` has the defaults in it.
pub(super) fn config(json: &Json) -> Result<Config> {
    json.refuse_unless("position_embedding_type", "absolute")?;
    json.refuse_unless("is_decoder", false)?;
    let (heads, head_dim) = (json.require("num_attention_heads")?, head_dim(json)?);
    Ok(Config {
        vocab: json.require("vocab_size")?,
        hidden: json.require("hidden_size")?,
        intermediate: json.require("intermediate_size")?,
        layers: vec![Layer::Attention { window: None, rope: None }; depth(json)?],
        heads,
        kv_heads: heads,
        head_dim,
        attention_scale: inverse_sqrt(head_dim as f64),
        context: json.require::<usize>("max_position_embeddings")?.saturating_sub(first_position(json)?),
        activation: activation(json, "hidden_act")?,
        norm_eps: json.require("layer_norm_eps")?,
        tied_head: true,
        qkv_bias: true,
        output_bias: true,
        mlp_bias: true,
        bidirectional: true,
        embedder: Some(embedder(json)?),
        ..Config::default()
    })
}

/// RoBERTa counts positions from after its padding token.
fn first_position(json: &Json) -> Result<usize> {
    Ok(if json.require::<String>("model_type")? == "bert" {
        0
    } else {
        json.or("pad_token_id", 1_usize)?.saturating_add(1)
    })
}

/// What sentence-transformers makes of the model, unless it has modules.
fn embedder(json: &Json) -> Result<Embedder> {
    let classes: Vec<String> = json.or("architectures", Vec::new())?;
    if !classes.iter().any(|class| class.ends_with("ForSequenceClassification")) {
        return Ok(Embedder::pooled(Pooling::Mean));
    }
    let labels = json.object("id2label")?.map_or(json.or("num_labels", 2)?, |labels| labels.fields.len());
    if labels != 1 {
        return Err(Error::unsupported(format!("a classifier with {labels} labels"), "use a reranker, which has one"));
    }
    let newer: Option<String> = json.section("sentence_transformers")?.get("activation_fn")?;
    let stated = newer.or(json.get("sbert_ce_default_activation_function")?);
    Ok(Embedder::classifier(stated.map_or(Ok(Squash::Sigmoid), |name| Squash::named(&name))?))
}

/// The name that a tensor has in a model with no head, or `None` if it is not used.
pub(super) fn canonical(stored: &str, config: &Config) -> Option<String> {
    let name = ["bert.", "roberta."].iter().find_map(|prefix| stored.strip_prefix(prefix)).unwrap_or(stored);
    let (module, kind) = match name.rsplit_once('.')? {
        (module, "weight" | "gamma") => (module, "weight"),
        (module, "bias" | "beta") => (module, "bias"),
        _ => return None,
    };
    if module.starts_with("embeddings.") || module.starts_with("encoder.") {
        return Some(format!("{module}.{kind}"));
    }
    let (_, index) = CLASSIFIER.into_iter().find(|&(known, _)| known == module)?;
    config.embedder.as_ref()?.scores.then(|| format!("{}.{kind}", Dense::module(index)))
}

/// Drops the rows before the first position, as GGUF does.
pub(super) fn trim_positions(tensors: &mut Tensors, settings: &Json) -> Result<()> {
    let first = first_position(settings)?;
    if let Some(table) =
        tensors.get_mut(POSITIONS).filter(|table| matches!(table.shape[..], [rows, cols] if rows > first && cols > 0))
    {
        *table = table.rows(first..table.shape[0]);
    }
    Ok(())
}
