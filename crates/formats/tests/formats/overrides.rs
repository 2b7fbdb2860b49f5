//! `modelOverrides` do what the same change to `config.json` does, in every format, or are refused.

use blueshift_formats::{Checkpoint, Layer, Overrides, Result, Rope, RopeScaling};
use blueshift_testkit::{case, ready};
use serde_json::{Value, json};

use crate::{assert_refused, settings::open};

fn overridden(checkpoint: &Checkpoint, json: Value) -> Result<Checkpoint> {
    checkpoint.clone().overridden(&Overrides::parse(&json).unwrap())
}

fn model(model_type: &str, mut keys: Value) -> Checkpoint {
    keys["model_type"] = model_type.into();
    open(&keys).unwrap()
}

#[test]
fn an_override_is_an_edit_of_the_config() {
    let cases = [
        ("llama", json!({ "normalization": { "rmsNormEps": 0.5 } }), json!({ "rms_norm_eps": 0.5 })),
        ("llama", json!({ "ffn": { "activation": "gelu" } }), json!({ "hidden_act": "gelu_pytorch_tanh" })),
        (
            "llama",
            json!({ "rope": { "ropeTheta": 500, "ropeScalingType": "linear", "ropeScalingFactor": 2 } }),
            json!({ "rope_parameters": { "rope_theta": 500, "rope_type": "linear", "factor": 2 } }),
        ),
        ("mistral", json!({ "attention": { "slidingWindow": null } }), json!({ "sliding_window": null })),
        ("mixtral", json!({ "attention": { "slidingWindow": 9 } }), json!({ "sliding_window": 9 })),
        ("gemma2", json!({ "rope": { "ropeTheta": 500 } }), json!({ "rope_theta": 500 })),
        (
            "gemma2",
            json!({ "attention": { "slidingWindow": 9, "attnLogitSoftcapping": 7, "queryPreAttnScalar": 16 },
                    "output": { "finalLogitSoftcapping": null } }),
            json!({ "sliding_window": 9, "attn_logit_softcapping": 7, "query_pre_attn_scalar": 16,
                    "final_logit_softcapping": null }),
        ),
        ("gemma3_text", json!({ "rope": { "ropeTheta": 500 } }), json!({ "rope_theta": 500 })),
        ("gemma3_text", json!({ "rope": { "ropeLocalTheta": 500 } }), json!({ "rope_local_base_freq": 500 })),
        ("gpt_oss", json!({ "ffn": { "swigluLimit": 3 } }), json!({ "swiglu_limit": 3 })),
    ];
    for (name, overrides, edit) in cases {
        let (plain, edited) = (model(name, json!({})), model(name, edit));
        assert_ne!(plain.config(), edited.config(), "{overrides}");
        assert_eq!(overridden(&plain, overrides).unwrap().config(), edited.config());
    }
}

#[test]
fn every_format_is_the_same_model() {
    let gemma = case("gemma3");
    let mut all = gemma.checkpoints();
    all.push(("rdrr".into(), ready(Checkpoint::from_folder(&gemma.rdrr().files())).unwrap()));
    assert_eq!(all.len(), 3);
    let same = json!({
        "normalization": { "rmsNormWeightOffset": true, "preFeedforwardNorm": true, "rmsNormEps": 1e-6 },
        "attention": { "queryKeyNorm": true, "causal": true },
        "output": { "scaleEmbeddings": true, "tieWordEmbeddings": true, "embeddingVocabSize": 320 },
        "layerPattern": { "type": "every_n", "period": 2, "offset": 1 },
    });
    for (what, checkpoint) in all {
        assert_eq!(overridden(&checkpoint, same.clone()).unwrap().config(), checkpoint.config(), "{what}");
        let changed = overridden(&checkpoint, json!({ "rope": { "ropeScalingFactor": 2 } })).unwrap();
        let rope = Some(Rope { scaling: RopeScaling::Linear(2.0), ..Rope::plain(48, 80_000.0) });
        assert_eq!(changed.config().layers[1], Layer::Attention { window: None, rope }, "{what}");
        assert_eq!(changed.config().layers[0], checkpoint.config().layers[0], "{what}");

        let plain = overridden(&checkpoint, json!({ "normalization": { "rmsNormWeightOffset": false } }));
        match checkpoint.format() {
            "gguf" => assert_refused(plain, &["rmsNormWeightOffset"]),
            _ => assert_eq!(plain.unwrap().config().norm_offset, 0.0),
        }
    }
}

#[test]
fn llama_rotates_halves_and_has_a_head_however_it_is_stored() {
    for (what, llama) in case("llama").checkpoints() {
        let pairs = |adjacent| overridden(&llama, json!({ "rope": { "ropeInterleaved": adjacent } }));
        assert_eq!(pairs(false).unwrap().config(), llama.config(), "{what}");
        assert_refused(pairs(true), &["rope.ropeInterleaved"]);
        assert_refused(overridden(&llama, json!({ "rope": { "ropeScalingType": null } })), &["ropeScalingType"]);
        let tied = overridden(&llama, json!({ "output": { "tieWordEmbeddings": true } })).unwrap();
        assert!(tied.config().tied_head && tied.tensor("lm_head.weight").is_none(), "{what}");
    }
}

#[test]
fn what_a_model_cannot_take_is_refused_by_name() {
    let refusals = [
        ("llama", "attention", "queryKeyNorm", json!(true)),
        ("llama", "attention", "causal", json!("\u{1b}".repeat(1000))),
        ("llama", "ffn", "swigluLimit", json!(7)),
        ("llama", "rope", "ropeLocalTheta", json!(7)),
        ("llama", "rope", "ropeScalingType", json!("yarn")),
        ("llama", "layerPattern", "type", json!("alternating")),
        ("gemma", "output", "tieWordEmbeddings", json!(false)),
        ("gpt2", "rope", "ropeTheta", json!(7)),
        ("gpt_oss", "ffn", "activation", json!("relu")),
        ("mamba", "attention", "slidingWindow", json!(7)),
        ("deepseek_v3", "attention", "attnLogitSoftcapping", json!(7)),
    ];
    for (name, section, key, value) in refusals {
        let result = overridden(&model(name, json!({})), json!({ section: { key: value } }));
        assert_refused(result, &[&format!("modelOverrides.{section}.{key}")]);
    }
    let result = overridden(&model("gpt_oss", json!({})), json!({ "rope": { "ropeTheta": 0.5 } }));
    assert_refused(result, &["YaRN needs one above 1", "modelOverrides"]);
}

#[test]
fn plans_and_routing_reach_the_config() {
    let plan = |op| json!({ "pipeline": { "steps": [{ "op": op }] } });
    let planned = overridden(&model("mixtral", json!({})), plan("conv")).unwrap();
    let mut overrides = Overrides::parse(&plan("ffn")).unwrap();
    overrides.normalizes_experts = Some(false);
    let changed = planned.clone().overridden(&overrides).unwrap();
    assert_eq!(
        (&changed.config().plan, changed.config().experts.as_ref().unwrap().normalized),
        (&overrides.plan, false)
    );
    assert!(overridden(&planned, json!({})).unwrap().config().plan.is_some());
    assert!(overridden(&planned, json!({ "pipeline": null })).unwrap().config().plan.is_none());
}

#[test]
fn the_text_depends_only_on_the_changes() {
    let text = |rope| Overrides::parse(&json!({ "rope": rope })).unwrap().to_string();
    let one = text(json!({ "ropeTheta": 5, "ropeLocalTheta": null }));
    assert_eq!(one, text(json!({ "ropeLocalTheta": null, "ropeTheta": 5.0 })));
    assert_ne!(one, text(json!({ "ropeTheta": 5 })));
    assert!(text(json!({})).is_empty() && Overrides::parse(&json!({ "ffn": null })).unwrap().is_empty());
}
