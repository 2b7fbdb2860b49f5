//! The built-in presets and the manual's example set what Doppler's do.

use blueshift_formats::{Pooling, Stage, TraceCategory};
use blueshift_preset::{LogLevel, Probe, Settings, Trace};

use crate::{EXAMPLE, load, parse};

fn built_in(name: &str) -> Settings {
    let preset = load(name, &[("", ""); 0]).unwrap();
    assert_eq!(preset.notice, None, "{name}");
    preset.settings
}

fn base() -> Settings {
    Settings {
        max_tokens: Some(128),
        top_k: Some(32),
        repetition_penalty: Some(1.0),
        context: Some(8192),
        cache_is_f32: Some(false),
        ..Settings::default()
    }
}

fn trace(categories: &[TraceCategory], steps: usize) -> Option<Trace> {
    Some(Trace { categories: categories.into(), layers: None, max_decode_steps: Some(steps), file: None })
}

#[test]
fn modes_change_the_default() {
    let logging = |level| Settings { log_level: Some(level), ..base() };
    let all = trace(TraceCategory::ALL, 100);
    let expected = [
        ("default", base()),
        ("modes/debug", Settings { trace: all, probe_decode_steps: Some(100), ..logging(LogLevel::Verbose) }),
        ("bench", Settings { temperature: Some(0.0), max_tokens: Some(64), ..logging(LogLevel::Silent) }),
        ("production", Settings { temperature: Some(0.7), max_tokens: Some(4096), ..logging(LogLevel::Error) }),
        ("modes/low-memory.json", Settings { context: Some(2048), max_tokens: Some(512), ..base() }),
        (
            "embedding",
            Settings { cache_is_f32: Some(true), pooling: Some(Pooling::Mean), context: Some(1024), ..base() },
        ),
    ];
    expected.into_iter().for_each(|(name, settings)| assert_eq!(built_in(name), settings, "{name}"));
}

#[test]
fn trace_layers_looks_at_the_first() {
    let Settings { trace, probes, max_tokens, .. } = built_in("trace-layers");
    assert_eq!((trace.unwrap().layers, max_tokens), (Some(vec![0]), Some(2)));
    assert!(probes.len() > 1 && probes[1..].iter().all(|probe| probe.layers == Some(vec![0])));
}

#[test]
fn the_example_and_its_built_in_twin_resolve() {
    let probe = |stage, layer: Option<usize>, dims: usize| {
        let layers = layer.map(|layer| vec![layer]);
        Probe { id: None, stage, layers, tokens: vec![-1], dims: (0..dims).collect(), category: None }
    };
    let example = Settings {
        prompt: Some("Hi".into()),
        max_tokens: Some(1),
        temperature: Some(0.0),
        chat_template: Some(false),
        log_level: Some(LogLevel::Verbose),
        trace: trace(&[TraceCategory::Logits, TraceCategory::Attn], 1),
        probes: vec![Probe { id: Some("mix".into()), ..probe(Stage::LinearCoreOut, Some(0), 3) }],
        probe_decode_steps: Some(1),
        ..base()
    };
    let preset = parse(EXAMPLE).unwrap();
    assert_eq!((&preset.settings, preset.notice), (&example, None));

    use Stage::*;
    let mut probes = vec![probe(EmbedOut, None, 8)];
    let in_layer = [LinearQkvProj, LinearZProj, LinearAProj, LinearBProj, LinearCoreOut, LayerOut];
    probes.extend(in_layer.map(|stage| probe(stage, Some(0), 8)));
    probes.push(probe(LogitsFinal, None, 4));
    assert_eq!(
        built_in("model/qwen3-5-linear-attn-debug"),
        Settings { prompt: Some("Hello".into()), probes, ..example }
    );
}
