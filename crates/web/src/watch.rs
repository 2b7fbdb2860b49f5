//! Probes, traces, profiles and verifications, as JavaScript gives and gets them.

use std::time::Duration;

use blueshift::{Check, Probe, ProbeReading, Profile, ProfileLine, Trace, TraceCategory, UnknownName, Verification};
use js_sys::{Array, Float32Array, Reflect};
use serde_json::Value;
use wasm_bindgen::JsValue;

use crate::{Failure, Result, object, request::Field, to_js};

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
            "maxDecodeSteps" => probe.decode_steps(field.whole()?),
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
            "maxDecodeSteps" => trace.decode_steps(field.whole()?),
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
        let values = Float32Array::from(&reading.values[..]).into();
        for (key, value) in [("values", values), ("rms", reading.rms.into()), ("peak", reading.peak.into())] {
            _ = Reflect::set(&own, &key.into(), &value);
        }
        own
    };
    all.iter().map(one).collect::<Array>().into()
}

pub fn profile(profile: &Profile) -> Value {
    let ms = |time: Duration| Value::from(time.as_secs_f64() * 1e3);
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
            ("error", check.error.min(f32::MAX).into()),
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
