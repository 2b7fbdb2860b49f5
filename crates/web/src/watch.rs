//! Probes, traces, profiles and verifications, as JavaScript gives and gets them.

use blueshift::{
    Check, Comparison, Probe, ProbeReading, Profile, ProfileLine, Trace, TraceCategory, UnknownName, Verification,
};
use js_sys::{Array, Float32Array};
use serde_json::Value;
use wasm_bindgen::JsValue;

use crate::{
    Failure, Result,
    field::Field,
    output::{ms, object, to_js, with},
};

fn named<T: std::str::FromStr<Err = UnknownName>>(field: &Field) -> Result<T> {
    field.text()?.parse().map_err(|unknown: UnknownName| Failure::input(unknown.to_string()))
}

pub fn probe(field: &Field) -> Result<Probe> {
    let signed = |item: &Field| item.value.as_i64().ok_or_else(|| item.mistake("a whole number"));
    let (given, mut probe) = (field.given()?, Probe::new(named(&field.get("stage"))?));
    for field in &given {
        probe = match &field.name[..] {
            "stage" => probe,
            "id" => probe.id(field.text()?),
            "layers" => probe.layers(field.list(Field::whole)?),
            "tokens" => probe.tokens(field.list(signed)?),
            "dims" => probe.dims(field.list(Field::whole)?),
            "maxDecodeSteps" => probe.max_decode_steps(field.whole()?),
            _ => return Err(field.unknown()),
        };
    }
    Ok(probe.quiet())
}

pub fn trace(field: &Field) -> Result<Trace> {
    let (given, listed) = (field.given()?, field.get("categories"));
    let mut trace = Trace::new(if listed.value.is_null() { TraceCategory::ALL.into() } else { listed.list(named)? });
    for field in &given {
        trace = match &field.name[..] {
            "categories" => trace,
            "layers" => trace.layers(field.list(Field::whole)?),
            "maxDecodeSteps" => trace.max_decode_steps(field.whole()?),
            _ => return Err(field.unknown()),
        };
    }
    Ok(trace)
}

/// JSON has no NaN, so their numbers are set one by one.
pub fn readings(all: &[ProbeReading]) -> JsValue {
    let one = |reading: &ProbeReading| {
        let own = to_js(&object(vec![
            ("id", reading.id.as_deref().into()),
            ("stage", reading.stage.name().into()),
            ("layer", reading.layer.into()),
            ("step", reading.step.into()),
            ("token", reading.token.into()),
            ("position", reading.position.into()),
            ("width", reading.width.into()),
            ("line", reading.to_string().into()),
        ]));
        let own = with(own, "values", &Float32Array::from(&reading.values[..]));
        with(with(own, "rms", &reading.rms.into()), "peak", &reading.peak.into())
    };
    all.iter().map(one).collect::<Array>().into()
}

pub fn profile(profile: &Profile) -> Value {
    let line = |line: ProfileLine| {
        object(vec![
            ("phase", if line.is_prefill { "prefill" } else { "decode" }.into()),
            ("bytesPerSecond", line.bytes_per_s().into()),
            ("name", line.name.into()),
            ("why", line.why.into()),
            ("count", line.count.into()),
            ("totalMs", ms(line.total)),
            ("minMs", ms(line.min)),
            ("maxMs", ms(line.max)),
            ("bytes", line.bytes.into()),
        ])
    };
    let [kernels, layers] =
        [profile.by_kernel(), profile.by_layer()].map(|lines| lines.into_iter().map(line).collect());
    let (timestamps, trace) = (profile.has_timestamps.into(), profile.to_trace_json().into());
    object(vec![("kernels", kernels), ("layers", layers), ("timestamps", timestamps), ("traceJson", trace)])
}

pub fn verification(verification: &Verification) -> JsValue {
    let check = |check: &Check| {
        object(vec![
            ("ok", check.is_ok().into()),
            ("layer", check.layer.into()),
            ("stage", check.stage.map(|stage| stage.name()).into()),
            ("op", check.op[..].into()),
            ("kernel", check.kernel[..].into()),
            ("rows", check.rows.into()),
            ("error", finite(check.error)),
            ("bound", check.bound.into()),
        ])
    };
    to_js(&object(vec![
        ("ok", verification.first_failure().is_none().into()),
        ("firstFailure", verification.first_failure().map(check).into()),
        ("checks", verification.checks.iter().map(check).collect()),
        ("hashes", verification.hashes.into()),
        ("report", verification.to_string().into()),
    ]))
}

pub fn comparison(comparison: &Comparison) -> JsValue {
    to_js(&object(vec![
        ("tokens", comparison.tokens.into()),
        ("layerErrors", comparison.layer_errors.iter().copied().map(finite).collect()),
        ("logitError", finite(comparison.logit_error)),
        ("klDivergence", finite(comparison.kl_divergence)),
        ("maxKlDivergence", finite(comparison.max_kl_divergence)),
        ("topTokenAgreement", comparison.top_token_agreement.into()),
    ]))
}

/// JSON would make an infinite error null, which JavaScript finds smaller than any bound.
fn finite(error: f32) -> Value {
    error.min(f32::MAX).into()
}
