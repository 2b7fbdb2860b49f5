//! The model type `embedding`, and `embeddingPostprocessor`.

use serde_json::Value;

use super::Settings;
use crate::{Dense, Embedder, Pooling, Result, Squash, hf::Json, rdrr::names::usual, table::Tensors};

pub(in crate::rdrr) const POSTPROCESSOR: &str = "embeddingPostprocessor";
/// Under our own key.
pub(in crate::rdrr) const OWN: &str = "embedder";

impl Settings<'_> {
    pub(super) fn embedder(&self, manifest: &Json) -> Result<Option<Embedder>> {
        if let Some(own) = self.own.object(OWN)? {
            return Embedder::from_json(&own).map(Some);
        }
        let Some(stated) = self.output.object(POSTPROCESSOR)? else {
            let embeds = manifest.require::<String>("modelType")?.eq_ignore_ascii_case("embedding");
            return Ok(embeds.then(|| Embedder::pooled(Pooling::Mean)));
        };
        stated.refuse_unless("normalize", "l2")?;
        let dense = |projection: &Value| {
            let squash = Squash::named(projection["activation"].as_str().unwrap_or("identity"))?;
            Ok(Dense { biased: projection["biasTensor"].is_string(), squash })
        };
        Ok(Some(Embedder {
            skips_prompt: !stated.or("includePrompt", true)?,
            dense: projections(manifest).iter().map(dense).collect::<Result<_>>()?,
            normalized: stated.value("normalize").is_some(),
            ..Embedder::pooled(
                stated.require::<String>("poolingMode")?.parse().map_err(|problem| stated.invalid(problem))?,
            )
        }))
    }
}

fn projections(manifest: &Json) -> &[Value] {
    let list =
        manifest.value("inference").and_then(|inference| inference["output"][POSTPROCESSOR]["projections"].as_array());
    list.map_or(&[], Vec::as_slice)
}

/// The tensors of the projections, each by its usual name and by the engine's.
pub(super) fn names(manifest: &Json) -> Vec<(String, String)> {
    let mut names = Vec::new();
    for (index, projection) in projections(manifest).iter().enumerate() {
        for kind in ["weight", "bias"] {
            let stored = projection[format!("{kind}Tensor")].as_str().and_then(usual);
            names.extend(stored.map(|stored| (stored, format!("{}.{kind}", Dense::module(index)))));
        }
    }
    names
}

/// Gives them the engine's names.
pub(in crate::rdrr) fn rename(manifest: &Json, tensors: &mut Tensors) {
    let moved = Vec::from_iter(names(manifest).into_iter().filter_map(|(old, new)| Some((new, tensors.remove(&old)?))));
    tensors.extend(moved);
}
