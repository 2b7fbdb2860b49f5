//! `verify`: a device against the oracle, or one version of a model against another.

use std::path::PathBuf;

use anyhow::{Result, bail};
use blueshift::{Check, Comparison, Verification};
use clap::Args;
use serde_json::{Value, json};

use crate::{
    load::LoadArgs,
    output::{print_json, print_line, print_table},
    text::read_text,
};

#[derive(Args)]
pub struct Verify {
    /// A model's folder, file, URL or Hub id [default: none, and every kernel of the device is tested]
    model: Option<PathBuf>,
    /// Another version of the model, to measure MODEL against. --quantize does not apply to it
    #[arg(long, value_name = "OTHER", requires = "model")]
    against: Option<PathBuf>,
    /// What both read, up to 512 tokens [default: a paragraph of our own]
    #[arg(long, value_name = "FILE", requires = "against")]
    text: Option<PathBuf>,
    #[command(flatten)]
    loading: LoadArgs,
}

impl Verify {
    pub fn execute(self, json: bool) -> Result<()> {
        let Self { model, against, text, loading } = self;
        let Some(model) = model else { return show(&loading.loader("")?.self_check()?, json) };
        let Some(other) = against else { return show(&loading.loader(model)?.verify()?, json) };

        let text = text.as_deref().map(read_text).transpose()?;
        let (model, reference) = (loading.load(&loading.loader(model)?)?, loading.load(&loading.unquantized(other)?)?);
        let prompt = reference.comparison_prompt(text.as_deref())?;
        show_comparison(&reference.compare(&model, prompt)?, json)
    }
}

fn show(verification: &Verification, json: bool) -> Result<()> {
    let (Verification { device, model, hashes, checks, .. }, failure) = (verification, verification.first_failure());
    if json {
        print_json(&json!({
            "ok": failure.is_none(), "first_failure": failure.map(check_json), "device": device.to_string(),
            "driver": device.driver, "model": model, "hashes": hashes, "checks": Value::from_iter(checks.iter().map(check_json)),
        }))?;
    } else {
        print_line(verification)?;
    }
    if let Some(failure) = failure {
        bail!("the device differs from the oracle: {failure}; report this, and use another device meanwhile");
    }
    Ok(())
}

fn check_json(check: &Check) -> Value {
    let Check { rows, layer, stage, op, kernel, error, bound, .. } = check;
    let stage = stage.map(|stage| stage.name());
    json!({"ok": check.is_ok(), "layer": layer, "stage": stage, "op": op, "kernel": kernel, "rows": rows, "error": error, "bound": bound})
}

fn show_comparison(comparison: &Comparison, json: bool) -> Result<()> {
    let Comparison { tokens, layer_errors, logit_error, kl_divergence, max_kl_divergence, top_token_agreement, .. } =
        comparison;
    if json {
        return print_json(&json!({
            "ok": true, "tokens": tokens, "layer_errors": layer_errors, "logit_error": logit_error, "kl_divergence": kl_divergence,
            "max_kl_divergence": max_kl_divergence, "top_token_agreement": top_token_agreement,
        }));
    }
    let layers =
        layer_errors.iter().enumerate().map(|(layer, error)| [format!("layer {layer}"), format!("{error:.5}")]);
    let totals = [
        ["logits".into(), format!("{logit_error:.5}")],
        ["KL divergence".into(), format!("{kl_divergence:.5} nats on average, and at most {max_kl_divergence:.5}")],
        ["same top token".into(), format!("{:.1}% of {tokens}", 100.0 * top_token_agreement)],
    ];
    print_table(&Vec::from_iter([[String::new(), "relative error".into()]].into_iter().chain(layers).chain(totals)))
}
