//! Constrained replies of tiny models, which left alone write noise.

use blueshift::{Constraint, Device, Draft, ErrorKind, FinishReason, Model, Options, Prompt, Reply};
use serde::Deserialize;
use serde_json::json;

use crate::support::{END, KINDS, Spy, Watch, assert_fails, gpu_kind, gpu_takes, greedy, ids, sampled, spelled, tiny};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    name: String,
    counts: Vec<u8>,
    #[expect(dead_code, reason = "it only has to parse")]
    paid: Option<bool>,
}

fn order() -> Constraint {
    let counts = json!({"type": "array", "items": {"type": "integer", "minimum": 3, "maximum": 200}, "maxItems": 3});
    let properties = json!({"name": {"type": "string", "maxLength": 6}, "counts": counts, "paid": {"type": "boolean"}});
    let required = ["name", "counts"];
    Constraint::JsonSchema(
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}),
    )
}

#[track_caller]
fn assert_order(reply: &Reply) {
    let Order { name, counts, .. } = serde_json::from_str(&reply.text).expect(&reply.text);
    assert!(name.chars().count() <= 6 && counts.len() <= 3 && counts.iter().all(|count| (3..=200).contains(count)));
    assert!(reply.finish_reason == FinishReason::Eos && reply.text.ends_with('}'), "{reply:?}");
}

fn regex(pattern: &str) -> Options {
    Options::new().seed(1).constraint(Constraint::Regex(pattern.into()))
}

/// Constrained and free replies that share their steps are those that each gives alone.
fn assert_batch(model: &Model) {
    let requests = [sampled(400).constraint(order()), sampled(40), greedy(400).constraint(order()), greedy(30)];
    let start = |(seed, options)| model.stream(Prompt::ids(ids(seed, 20)), options).unwrap();
    let streams: Vec<_> = (0..).zip(&requests).map(start).collect();
    let together: Vec<_> = streams.into_iter().map(|stream| stream.finish().unwrap()).collect();
    for (alone, together) in (0..).zip(&requests).map(|request| start(request).finish().unwrap()).zip(&together) {
        assert_eq!((&alone.token_ids, &alone.logprobs), (&together.token_ids, &together.logprobs));
    }
    together.iter().step_by(2).for_each(assert_order);
}

#[test]
fn replies_fit_their_schema_alone_and_in_a_batch() {
    for (name, steps) in KINDS.into_iter().zip([3, 1].into_iter().cycle()) {
        let watch = Watch { steps_in_flight: Some(steps), ..Watch::default() };
        let (model, spy) = Spy::on(tiny(name).deterministic(true).context(512), watch).unwrap();
        assert_batch(&model);
        assert_eq!(spy.watch().ran_ahead(), steps > 1);
    }
}

#[test]
fn on_the_gpu_too() {
    if gpu_kind().is_some() {
        let loader = tiny("lfm2").device(Device::Gpu).gpu_baseline(gpu_takes(false));
        assert_batch(&loader.deterministic(true).load().unwrap());
    }
}

#[test]
fn drafts_and_snapshots_change_no_token() {
    let model = tiny("lfm2").deterministic(true).load().unwrap();
    let (prompt, options) = (ids(1, 30), sampled(400).constraint(order()));
    let plain = model.generate(Prompt::ids(&prompt[..]), &options).unwrap();
    assert_order(&plain);
    for draft in [Draft::Lookup, Draft::from(&model)] {
        assert_eq!(model.generate(Prompt::ids(&prompt[..]), &options.clone().draft(draft)).unwrap().text, plain.text);
    }
    let mut sequence = model.sequence();
    sequence.prefill(Prompt::ids(&prompt[..20])).unwrap();
    let after = model.generate_after(&sequence.snapshot(), Prompt::ids(&prompt[20..]), &options).unwrap();
    assert_eq!(after.token_ids, plain.token_ids);
}

#[test]
fn a_reply_is_whole_or_ends_by_its_length() {
    let model = tiny("llama").load().unwrap();
    let reply = |options: Options| {
        let mut stream = model.stream("Hi", &options).unwrap();
        let pieces: String = stream.by_ref().map(|piece| piece.unwrap().text).collect();
        let Reply { text, finish_reason, .. } = stream.finish().unwrap();
        assert_eq!(pieces, text);
        (text, finish_reason)
    };
    let eager = |pattern| regex(pattern).logit_bias(END, 200.0);
    assert_eq!(reply(eager("1{3,}")), ("111".into(), FinishReason::Eos));
    assert_eq!(reply(eager("1{3,}").ignore_eos(true).max_tokens(5)), ("11111".into(), FinishReason::Length));
    assert_eq!(
        reply(regex("1{3}").logit_bias(END, f32::NEG_INFINITY).max_tokens(3)),
        ("111".into(), FinishReason::Eos)
    );
    assert_eq!(reply(regex("1{3}").max_tokens(2)), ("11".into(), FinishReason::Length));
    assert_eq!(reply(regex("1{3}").max_tokens(0)), (String::new(), FinishReason::Length));
    let [one, two] = spelled(b"12")[..] else { unreachable!() };
    assert_eq!(reply(regex("[12]{2,}").stop_token(two).logit_bias(two, 200.0)), ("11".into(), FinishReason::Eos));
    let grammar = Constraint::Lark("start: \"(\" start? \")\"".into());
    let closing = Options::new().constraint(grammar).logit_bias(spelled(b")")[0], 200.0);
    assert_eq!(reply(closing), ("()".into(), FinishReason::Eos));

    // Log-probabilities are the model's own.
    let [free, forced] =
        [Options::new(), regex("1")].map(|options| model.generate("Hi", &options.logprobs(3).max_tokens(1)).unwrap());
    assert!(free.logprobs[0].top[0].0 == forced.logprobs[0].top[0].0 && forced.logprobs[0].chosen < -1.0);

    assert_fails(
        model.generate("Hi", &regex("1").logit_bias(one, f32::NEG_INFINITY)),
        ErrorKind::Numerics,
        "constraint",
    );
    assert_fails(model.stream("Hi", &regex("1+").stop("11")), ErrorKind::Input, "stop string");
    assert_fails(model.stream("Hi", &regex("(")), ErrorKind::Input, "unclosed group");
}
