//! The commands that run nothing: `inspect` and `devices`.

use std::collections::BTreeMap;

use anyhow::Result;
use blueshift::{DeviceInfo, LayerKind, Purpose, TensorInfo};
use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use serde_json::json;

use crate::{
    load::ModelArgs,
    memory::{plan_json, plan_rows},
    output::{print_json, print_line, print_table},
};

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    model: ModelArgs,
    /// List every tensor too, as --json always does
    #[arg(long)]
    tensors: bool,
}

impl Inspect {
    pub fn execute(self, json: bool) -> Result<()> {
        let (info, plan) = self.model.loader()?.inspect_and_plan()?;
        let context = self.model.loading.context.map_or(info.context, usize::from);
        let cache_bytes = info.cache_bytes(context, self.model.loading.kv_type());
        let total_bytes = info.weight_bytes.saturating_add(cache_bytes);
        let layers = totals(info.layers.iter().map(|layer| (layer_name(*layer), 1)));
        let types = totals(info.tensors.iter().map(|tensor| (tensor.dtype.clone(), tensor.bytes)));

        if json {
            let tensor = |t: &TensorInfo| json!({"name": t.name, "type": t.dtype, "shape": t.shape, "bytes": t.bytes});
            return print_json(&json!({
                "family": info.family,
                "purpose": info.purpose.to_string(),
                "format": info.format,
                "parameters": info.parameters,
                "layers": info.layers.len(),
                "layer_kinds": layers,
                "hidden": info.hidden,
                "intermediate": info.intermediate,
                "experts": info.experts,
                "active_experts": info.active_experts,
                "heads": info.heads,
                "kv_heads": info.kv_heads,
                "head_dim": info.head_dim,
                "vocab": info.vocab,
                "context": info.context,
                "dimensions": info.dimensions,
                "pooling": info.pooling.to_string(),
                "prompts": info.prompts.iter().cloned().collect::<BTreeMap<_, _>>(),
                "sees": info.sees,
                "type_bytes": types,
                "memory": {
                    "context": context,
                    "weight_bytes": info.weight_bytes,
                    "cache_bytes": cache_bytes,
                    "total_bytes": total_bytes,
                },
                "fits": plan.is_ok(),
                "plan": plan.as_ref().ok().map(plan_json),
                "problem": plan.as_ref().err().map(ToString::to_string),
                "tensors": info.tensors.iter().map(tensor).collect::<Vec<_>>(),
            }));
        }
        let layers: Vec<_> = layers.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let types: Vec<_> = types.iter().map(|(dtype, &bytes)| format!("{dtype} ({})", HumanBytes(bytes))).collect();
        let [weights, cache, total] = [info.weight_bytes, cache_bytes, total_bytes].map(HumanBytes);
        let experts = format!("{}, {} for each token", info.experts, info.active_experts);
        let heads = format!("{} of width {}, {} for keys and values", info.heads, info.head_dim, info.kv_heads);
        let purpose = match info.purpose {
            Purpose::Embedding => format!("embedding, in {} dimensions by {} pooling", info.dimensions, info.pooling),
            other => other.to_string(),
        };
        let prompts = info.prompts.iter().map(|(name, text)| ("prompt", format!("{name:?}: {text:?}")));
        let rows = [
            ("family", info.family),
            ("purpose", purpose),
            ("format", info.format),
            ("parameters", HumanCount(info.parameters).to_string()),
            ("layers", layers.join(", ")),
            ("width", format!("{}, MLP {}", info.hidden, info.intermediate)),
            ("experts", if info.experts > 0 { experts } else { "none".into() }),
            ("heads", if info.heads > 0 { heads } else { "none".into() }),
            ("vocabulary", info.vocab.to_string()),
            ("context", info.context.to_string()),
            ("pictures", if info.sees { "yes" } else { "no" }.into()),
            ("types", types.join(", ")),
            ("memory", format!("{total}: {weights} of weights, and up to {cache} of cache for {context} tokens")),
        ];
        let plan = plan.map_or_else(|problem| vec![("plan", format!("none: {problem}"))], |plan| plan_rows(&plan));
        print_table(
            &rows.into_iter().chain(prompts).chain(plan).map(|(name, value)| [name.into(), value]).collect::<Vec<_>>(),
        )?;
        if self.tensors {
            print_line("")?;
            let row = |t: &TensorInfo| [t.name.clone(), t.dtype.clone(), format!("{:?}", t.shape)];
            print_table(&info.tensors.iter().map(row).collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

fn layer_name(layer: LayerKind) -> String {
    match layer {
        LayerKind::Attention => "attention".into(),
        LayerKind::SlidingAttention(window) => format!("sliding attention over {window}"),
        LayerKind::Convolution(width) => format!("convolution over {width}"),
        LayerKind::LatentAttention(width) => format!("latent attention of width {width}"),
        LayerKind::DeltaNet => "gated delta net".into(),
        LayerKind::SelectiveScan => "selective scan".into(),
        other => format!("{other:?}"),
    }
}

pub fn totals(amounts: impl Iterator<Item = (String, u64)>) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    for (name, amount) in amounts {
        *totals.entry(name).or_default() += amount;
    }
    totals
}

pub fn devices(json: bool) -> Result<()> {
    let devices = blueshift::devices();
    if json {
        let entry = |device: &DeviceInfo| {
            json!({
                "name": device.name,
                "kind": device.kind.to_string(),
                "backend": device.backend,
                "driver": device.driver,
                "features": device.features,
                "threads": device.threads,
                "max_binding_bytes": device.max_binding_bytes,
            })
        };
        return print_json(&json!({"devices": devices.iter().map(entry).collect::<Vec<_>>()}));
    }
    devices.iter().try_for_each(|device| {
        let driver = device.driver.as_ref().map_or(String::new(), |driver| format!("\n  driver: {driver}"));
        let features = if device.features.is_empty() { "none".into() } else { device.features.join(", ") };
        print_line(format_args!("{device}{driver}\n  features: {features}"))
    })
}
