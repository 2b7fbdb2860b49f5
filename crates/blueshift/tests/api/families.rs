//! Families that the caller describes, and single ops.

use blueshift::{
    Device, ErrorKind, LayerKind, Loader, Source,
    family::{Activation, Heads, Ops, Pairing, Result, Rope, Scope, Value},
    internal::Isa,
};
use blueshift_testkit::{Tolerance, case, relative_l2};
use serde_json::json;

use crate::{
    olmo2,
    reference::assert_matches,
    support::{assert_fails, devices, on_cpu, source, tiny},
};

#[test]
fn the_family_of_the_example_matches_transformers() {
    let case = case("olmo2");
    assert_fails(
        tiny("olmo2").load(),
        ErrorKind::Unsupported,
        "the architecture \"olmo2\" is not supported; use one of",
    );
    let loader = tiny("olmo2").family("olmo2", olmo2::model);
    assert_matches(case.name, &loader.clone().isa(Isa::Scalar).load().unwrap(), &case.expected, Tolerance::ORACLE);
    for device in devices() {
        assert_matches(case.name, &loader.clone().device(device).load().unwrap(), &case.expected, Tolerance::FLOAT);
    }

    let info = loader.inspect().unwrap();
    assert_eq!((&*info.family, &info.layers[..]), ("olmo2", &[LayerKind::Attention; 2][..]));
    let sizes = [info.hidden, info.intermediate, info.heads, info.kv_heads, info.head_dim, info.vocab, info.context];
    assert_eq!(sizes, [96, 160, 4, 2, 24, 317, 512]);
    assert_eq!(tiny("llama").family("olmo2", olmo2::model).inspect().unwrap().family, "llama");
}

#[test]
fn settings_that_do_not_suit_a_family_are_refused_by_name() {
    for (key, value, words) in [
        ("rope_theta", None, "config.json is not valid: missing field `rope_theta`"),
        ("rope_scaling", Some(json!({ "type": "yarn" })), "the model: RoPE must not be scaled"),
        ("intermediate_size", Some(json!(161)), "model.layers.0.mlp.gate_proj.weight: the configuration implies"),
        ("num_key_value_heads", Some(json!(0)), "k_proj.weight: the shape [0, 96] is empty"),
    ] {
        let mut case = case("olmo2");
        case.config.as_object_mut().unwrap().remove(key);
        case.config.as_object_mut().unwrap().extend(value.map(|value| (key.into(), value)));
        assert_fails(on_cpu(source(case.files())).family("olmo2", olmo2::model).load(), ErrorKind::Model, words);
    }
}

#[derive(serde::Deserialize)]
struct GgufKeys {
    block_count: usize,
    embedding_length: usize,
    feed_forward_length: usize,
    #[serde(rename = "attention.layer_norm_rms_epsilon")]
    eps: f32,
    #[serde(rename = "rope.freq_base")]
    theta: f32,
}

fn gguf_mistral(g: &mut Scope, keys: &GgufKeys) -> Result<Value> {
    let norm = |g: &mut Scope, name: &str, x: Value| Ok(g.norm(name, x, g.rms(name, x.width, keys.eps, 0.0)?));
    let mut x = g.embed(&g.weight("token_embd", 317, keys.embedding_length)?, 1.0);
    for i in 0..keys.block_count {
        let g = &mut g.scope(format!("blk.{i}"));
        let y = norm(g, "attn_norm", x)?;
        let (q, k, v) = (g.linear("attn_q", y, 128)?, g.linear("attn_k", y, 64)?, g.linear("attn_v", y, 64)?);
        let mut heads = Heads::new(32);
        heads.rope = Some(Rope::new(Rope::frequencies(keys.theta, 32), Pairing::Adjacent));
        let y = g.attention(q, k, v, heads)?;
        let y = g.linear("attn_output", y, x.width)?;
        x = g.add(x, y);
        let y = norm(g, "ffn_norm", x)?;
        let [gate, up] = ["ffn_gate", "ffn_up"].map(|name| g.linear(name, y, keys.feed_forward_length));
        let y = g.gate(Activation::Silu, gate?, up?);
        let y = g.linear("ffn_down", y, x.width)?;
        x = g.add(x, y);
    }
    let x = norm(g, "output_norm", x)?;
    g.linear("output", x, 317)
}

#[test]
fn a_family_reads_gguf_keys_and_goes_before_a_built_in_one() {
    let case = case("mistral");
    let loader = Loader::new(Source::gguf(case.gguf().bytes())).device(Device::Cpu).family("llama", gguf_mistral);
    let model = loader.isa(Isa::Scalar).load().unwrap();
    assert_matches(case.name, &model, &case.expected, Tolerance::ORACLE);
    assert_eq!((&*model.info().tensors[0].name, model.context()), ("blk.0.attn_k.weight", 512));
    assert_eq!(model.decode(&model.encode("Hi").unwrap()).unwrap(), "Hi");
}

#[test]
fn single_ops_give_what_their_formulas_do() {
    type Op = fn(&mut Scope, Value) -> Result<Value>;
    let cases: [(Op, &[f32]); 5] = [
        (|_, x| Ok(x), &[1.0, 7.0, -3.0, 3.0]),
        (|g, x| Ok(g.scale(x, -2.0).columns(1, 1)), &[-14.0, -6.0]),
        (|g, x| Ok(g.norm("n", x, g.rms("n", 2, 0.0, 0.0)?)), &[0.2, 14.0, -1.0, 10.0]),
        (|g, x| g.linear("m", x, 2), &[15.0, 31.0, 3.0, 3.0]),
        // Scores of zero make each row the mean of the rows so far.
        (
            |g, x| {
                let q = g.scale(x, 0.0);
                g.attention(q, x, x, Heads::new(2))
            },
            &[1.0, 7.0, -1.0, 5.0],
        ),
    ];
    for device in devices() {
        let ops = Ops::new(device).tensor("n.weight", &[2], &[1.0, 10.0]).unwrap();
        let ops = ops.tensor("m.weight", &[2, 2], &[1.0, 2.0, 3.0, 4.0]).unwrap();
        for (op, expected) in cases {
            let found = ops.run(&[[1.0, 7.0], [-3.0, 3.0]], op).unwrap().concat();
            assert!(
                found.len() == expected.len() && relative_l2(&found, expected) < 1e-3,
                "{found:?} for {expected:?}"
            );
        }
    }

    let ops = Ops::new(Device::Cpu);
    let long: Vec<_> = (0..700).map(|row| [row as f32]).collect();
    assert_eq!(ops.run(&long, |_, x| Ok(x)).unwrap(), long);
    assert_fails(ops.run(&[vec![1.0], vec![]], |_, x| Ok(x)), ErrorKind::Input, "rows of one length");
    assert_fails(ops.run(&[[1.0]], |g, x| g.linear("m", x, 2)), ErrorKind::Model, "m.weight");
    assert_fails(ops.tensor("m", &[2, 2], &[0.0; 3]), ErrorKind::Input, "3 values do not fill");
}

#[test]
fn learned_positions_bound_the_context() {
    assert_eq!(tiny("gpt2").context(512).load().unwrap().context(), 512);
    assert_fails(tiny("gpt2").context(513).load(), ErrorKind::Input, "has learned 512 positions");
}
