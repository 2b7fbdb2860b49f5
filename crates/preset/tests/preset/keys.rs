//! What each key sets.

use blueshift_formats::{Block, Overrides, TraceCategory};
use blueshift_preset::{Effect, Settings};
use serde_json::{Value, json};

use crate::{assert_refused, extending, parse, settings, with};

#[test]
fn plain_keys_reach_their_settings() {
    let found = settings(json!({
        "inference.sampling": { "temperature": 0.5, "topK": 4.0, "topP": 0.25, "minP": 0.125, "repetitionPenalty": 2,
            "repetitionPenaltyWindow": 9, "presencePenalty": -1, "frequencyPenalty": 3, "seed": 1_u64 << 40 },
        "inference.generation": { "stopSequences": ["\n"], "stopTokenIds": [7] },
        "inference.prompt.messages": [{ "role": "user", "content": "Hi" }],
        "inference.compute.rangeAwareSelectiveWidening": { "enabled": false, "absThreshold": 65500.0 },
        "inference.kvcache": { "maxSeqLen": 512, "windowSize": 512, "layout": "paged", "pageSize": 256 },
        "loading.shardCache.verifyHashes": false,
        "shared.debug.profiler.enabled": true,
    }));
    let expected = Settings {
        prompt: Some(json!([{ "role": "user", "content": "Hi" }])),
        temperature: Some(0.5),
        top_k: Some(4),
        top_p: Some(0.25),
        min_p: Some(0.125),
        repetition_penalty: Some(2.0),
        repetition_penalty_window: Some(9),
        presence_penalty: Some(-1.0),
        frequency_penalty: Some(3.0),
        seed: Some(1 << 40),
        stop_strings: vec!["\n".into()],
        stop_tokens: vec![7],
        context: Some(512),
        guard: Some(false),
        verify_hashes: Some(false),
        profile: true,
        ..Settings::default()
    };
    assert_eq!(found, expected);
    assert_eq!(parse(r#"{ "$schema": "preset.schema.json" }"#).unwrap().settings, Settings::default());
}

#[test]
fn some_keys_count_together() {
    let steps = |batching| settings(json!({ "inference.batching": batching })).steps_ahead;
    assert_eq!(steps(json!({ "batchSize": 2, "readbackInterval": 3 })), Some(6));
    assert_eq!(steps(json!({ "readbackInterval": 3 })), Some(12));
    assert_eq!(steps(json!({ "batchSize": 1, "readbackInterval": 3 })), Some(1));
    assert_eq!(settings(json!({ "inference.generation.disableMultiTokenDecode": true })).steps_ahead, Some(1));

    let temperature = |sampling| settings(json!({ "inference.sampling": sampling })).temperature;
    assert_eq!(temperature(json!({ "temperature": 0.005 })), Some(0.0));
    assert_eq!(temperature(json!({ "temperature": 0.005, "greedyThreshold": 0 })), Some(0.005));

    let drafts = |on: Value, tokens: Value| {
        let values =
            json!({ "inference.generation.useSpeculative": on, "inference.speculative.numDraftTokens": tokens });
        settings(values).draft_tokens
    };
    assert_eq!(drafts(Value::Null, 3.into()), Some(3));
    assert_eq!(drafts(true.into(), Value::Null), Some(5));
    assert_eq!(drafts(false.into(), 3.into()), Some(0));
}

#[test]
fn of_two_keys_for_one_setting_the_later_file_wins() {
    let session = json!({ "inference.session.kvcache.kvDtype": "f32" });
    assert_eq!(parse(&extending(json!("default"), session)).unwrap().settings.cache_is_f32, Some(true));
    let both = with(json!({ "inference.kvcache.kvDtype": "f16", "inference.session.kvcache.kvDtype": "f32" }));
    assert_refused(parse(&both.to_string()), &["inference.kvcache.kvDtype", "session.kvcache.kvDtype", "keep one"]);
}

#[test]
fn traces_and_probes_have_defaults() {
    use TraceCategory::*;
    let trace =
        |names| settings(json!({ "shared.debug.trace": { "enabled": true, "categories": names } })).trace.unwrap();
    assert_eq!(trace(Value::Null).categories, TraceCategory::ALL);
    assert_eq!(trace(json!(["kv", "ffn", "kv", "-ffn"])).categories, [Kv]);
    let rest = Vec::from_iter(TraceCategory::ALL.iter().copied().filter(|&category| category != Attn));
    assert_eq!([json!(["all", "-attn"]), json!(["-attn"])].map(|names| trace(names).categories), [&rest[..]; 2]);

    let probes = json!([{ "stage": "q_proj", "dims": [1], "layers": [], "category": "perf" }]);
    let own = settings(json!({ "shared.debug.probes": probes, "shared.debug.trace.maxDecodeSteps": 2 }));
    assert_eq!((own.trace, own.probe_decode_steps), (None, Some(2)));
    let probe = &own.probes[0];
    assert_eq!((&probe.layers, &probe.tokens[..], probe.category), (&None, &[0][..], Some(Perf)));
    assert_eq!(settings(json!({ "shared.debug.trace.maxDecodeSteps": 0 })).probe_decode_steps, None);
}

#[test]
fn changes_to_the_model_are_gathered() {
    let stated = json!({ "rope": { "ropeTheta": 5 }, "pipeline": { "steps": [{ "op": "ffn" }] } });
    let Settings { overrides, .. } = settings(json!({
        "inference.modelOverrides": stated,
        "inference.pipeline.steps": [{ "op": "conv" }],
        "inference.moe.routing.normalizeWeights": false,
    }));
    assert_eq!(overrides.plan.as_ref().unwrap().steps(0).unwrap()[0].block, Some(Block::Conv));
    let mut expected = Overrides::parse(&stated).unwrap();
    (expected.plan, expected.normalizes_experts) = (overrides.plan.clone(), Some(false));
    assert_eq!(overrides, expected);
}

#[test]
fn one_notice_lists_what_only_tunes_doppler() {
    let values = json!({ "inference.kernelPath": "x", "loading.prefetch.enabled": true, "inference.sampling.topK": 1 });
    let preset = parse(&with(values).to_string()).unwrap();
    assert!(preset.notice.unwrap().ends_with(": inference.kernelPath, loading.prefetch.enabled"));
    let effects = Vec::from_iter(preset.values.iter().map(|value| value.effect));
    assert_eq!(effects, [Effect::Ignored, Effect::Honoured, Effect::Ignored]);
}
