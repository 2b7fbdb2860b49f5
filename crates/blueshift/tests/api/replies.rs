//! Prompts, sampling, and the ways that a reply ends.

use std::{sync::mpsc, thread};

use blueshift::{ErrorKind, FinishReason, Message, Options, Phase, Piece, Prompt, Reply, Stream, internal::Isa};
use blueshift_testkit::case;
use serde_json::json;

use crate::support::{END, Spy, Watch, assert_fails, greedy, ids, on_cpu, source, spelled, spied, tiny};

/// The pieces' texts and the reply, when the model says `script`.
fn scripted(script: &[u32], options: Options) -> (Vec<String>, Reply) {
    let (model, spy) = spied("llama", 1);
    spy.watch().script.extend(script);
    drain(model.stream("Hi", &options).unwrap())
}

fn drain(mut stream: Stream) -> (Vec<String>, Reply) {
    let pieces: Vec<Piece> = stream.by_ref().map(Result::unwrap).collect();
    let reply = stream.finish().unwrap();
    assert_eq!(pieces.iter().map(|piece| piece.id).collect::<Vec<_>>(), reply.token_ids);
    assert_eq!(pieces.len(), reply.usage.completion_tokens);
    (pieces.into_iter().map(|piece| piece.text).collect(), reply)
}

#[test]
fn an_end_token_is_counted_and_has_no_text() {
    let script = [spelled(b"ok"), vec![END], spelled(b"!")].concat();
    let (pieces, reply) = scripted(&script, Options::new());
    assert_eq!(
        (pieces, &reply.text[..], reply.finish_reason),
        (["o", "k", ""].map(String::from).into(), "ok", FinishReason::Eos)
    );
    let (_, reply) = scripted(&script, Options::new().max_tokens(3));
    assert_eq!(reply.finish_reason, FinishReason::Eos);
    let (_, reply) = scripted(&script, Options::new().ignore_eos(true).max_tokens(4));
    assert_eq!((&reply.text[..], reply.finish_reason), ("ok!", FinishReason::Length));
    let (_, reply) = scripted(&script, Options::new().ignore_eos(true).stop_token(script[1]));
    assert_eq!((&reply.text[..], reply.finish_reason), ("o", FinishReason::Eos));
}

#[test]
fn every_file_can_declare_an_end_token() {
    let mut case = case("llama");
    case.config["eos_token_id"] = json!([70, 71]);
    let mut files = case.files();
    files.insert("generation_config.json".into(), br#"{"eos_token_id": 72}"#.to_vec().into());
    let (model, spy) = Spy::on(on_cpu(source(files)), Watch::default()).unwrap();
    for end in [70, 71, 72, END] {
        spy.watch().script.extend([73, end]);
        let reply = model.generate("Hi", &Options::new()).unwrap();
        assert_eq!((reply.token_ids, reply.finish_reason), (vec![73, end], FinishReason::Eos));
    }
}

#[test]
fn characters_are_never_split_and_held_text_goes_out_once() {
    let script = spelled("a海ENx EN".as_bytes());
    let (pieces, reply) = scripted(&script, Options::new().stop("END").max_tokens(script.len()));
    assert_eq!(pieces, ["a", "", "", "海", "", "", "ENx", " ", "", "EN"]);
    assert_eq!((reply.text, reply.finish_reason), (pieces.concat(), FinishReason::Length));
    assert_eq!(scripted(&script, Options::new().max_tokens(3)).0, ["a", "", "\u{fffd}"]);
    assert_eq!(scripted(&[script[4], END], Options::new().stop("END")).0, ["", "E"]);
}

#[test]
fn a_stop_string_matches_across_and_inside_tokens() {
    let script = tiny("llama").tokenizer().unwrap().encode("the other one").unwrap();
    assert!(script.len() < "the other one".len());
    let (pieces, reply) = scripted(&script, Options::new().stop("never").stop("e ot"));
    assert_eq!((&pieces.concat()[..], &reply.text[..], reply.finish_reason), ("th", "th", FinishReason::Stop));
    let (_, at_limit) = scripted(&script, Options::new().stop("e ot").max_tokens(pieces.len()));
    assert_eq!(at_limit.finish_reason, FinishReason::Stop);
}

#[test]
fn a_row_of_the_head_that_no_token_has_gives_no_text() {
    let (model, spy) = spied("gemma3", 1);
    spy.watch().script.extend([319, 101]);
    let reply = model.generate("Hi", &greedy(2)).unwrap();
    assert_eq!((reply.text, model.decode(&reply.token_ids).unwrap()), ("a".into(), "a".into()));
    assert_fails(model.decode(&[320]), ErrorKind::Input, "token id 320");
}

#[test]
fn a_reply_that_fills_the_context_ends_by_length() {
    let watch = Watch { steps_in_flight: Some(4), ..Watch::default() };
    let (model, spy) = Spy::on(tiny("lfm2").context(70), watch).unwrap();
    for (prompt, most, made, rows) in [(60, 99, 10, 69), (69, 99, 1, 69), (70, 99, 0, 70), (9, 0, 0, 9), (9, 2, 2, 10)]
    {
        model.clear_cache();
        spy.watch().steps.clear();
        let (_, reply) = drain(model.stream(Prompt::ids(ids(1, prompt)), &greedy(most)).unwrap());
        assert_eq!((reply.token_ids.len(), reply.finish_reason), (made, FinishReason::Length));
        assert_eq!((reply.usage.prompt_tokens, spy.watch().rows_computed()), (prompt, rows));
        assert_eq!(reply.decode_tokens_per_s().is_some(), made > 1);
        assert!(reply.prefill_tokens_per_s().is_some() && reply.timings.first_token >= reply.timings.prefill);
    }
}

#[test]
fn bad_requests_are_refused_before_any_step() {
    let (model, spy) = spied("llama", 1);
    let stream = |prompt| model.stream(prompt, &Options::new());
    assert_fails(stream(Prompt::ids(ids(1, 513))), ErrorKind::ContextLength, "513 tokens, and the context holds 512");
    assert_fails(stream(Prompt::ids([])), ErrorKind::Input, "empty");
    assert_fails(stream(Prompt::verbatim("")), ErrorKind::Input, "empty");
    assert_fails(stream(Prompt::messages([])), ErrorKind::Input, "empty");
    assert_fails(stream(Prompt::ids([1, 317])), ErrorKind::Input, "token id 317 in the prompt");
    assert_fails(stream(Prompt::raw("Hi").think(true)), ErrorKind::Input, "raw text");
    assert_fails(stream(Prompt::ids([1]).tools([])), ErrorKind::Input, "token ids");
    assert_fails(stream(Prompt::user("Hi").chat_template("{% if")), ErrorKind::Input, "template");
    assert_fails(model.stream("Hi", &Options::new().stop("")), ErrorKind::Input, "stop string");
    assert_fails(model.stream("Hi", &Options::new().top_p(2.0)), ErrorKind::Input, "top-p");
    assert_fails(model.logits(Prompt::ids(ids(1, 513))), ErrorKind::ContextLength, "513");
    assert_fails(model.score(&[1, 317]), ErrorKind::Input, "317");
    assert!(spy.watch().steps.is_empty());
}

#[test]
fn a_failed_reply_gives_one_error_and_leaves_nothing_cached() {
    let (model, spy) = spied("lfm2", 3);
    let prompt = Prompt::ids(ids(1, 100));
    let banned = (0..317).fold(greedy(9), |options, id| options.logit_bias(id, f32::NEG_INFINITY));
    assert_fails(model.generate(&prompt, &banned), ErrorKind::Numerics, "logit bias");

    let mut stream = model.stream(&prompt, &greedy(9)).unwrap();
    stream.next().unwrap().unwrap();
    spy.watch().lost = true;
    assert_fails(stream.next().unwrap(), ErrorKind::Device, "lost");
    assert!(stream.next().is_none());
    assert_fails(stream.finish(), ErrorKind::Device, "lost");
    spy.watch().lost = false;
    assert_eq!(model.generate(&prompt, &greedy(9)).unwrap().usage.cached_tokens, 0);
    assert_eq!(spy.watch().open, 0);
}

#[test]
fn prompts_become_the_text_and_the_special_tokens_that_they_should() {
    let model = tiny("llama").load().unwrap();
    let tokenize = |prompt| model.tokenize(prompt).unwrap();
    let turn = tokenize(Prompt::user("Hi"));
    assert_eq!(turn.text, "<|start|><|role|>user: Hi<|end|><|role|>assistant:");
    assert_eq!((&turn.ids[..2], &model.decode(&turn.ids).unwrap()), (&[1, 3][..], &turn.text));
    assert_eq!(model.count_tokens([Message::user("Hi")]).unwrap(), turn.ids.len());
    assert_eq!(tokenize(Prompt::raw("Hi")).ids, [vec![1], spelled(b"Hi")].concat());
    assert_eq!((tokenize(Prompt::verbatim("Hi")).ids, model.encode("Hi").unwrap()), (spelled(b"Hi"), spelled(b"Hi")));

    let message: Message = serde_json::from_value(json!({ "role": "tool", "content": "7", "name": "sum" })).unwrap();
    assert_eq!((message.role(), message.content()), ("tool", Some("7")));
    let template = "{{ messages[0].name }} {{ tools[0].type }} {{ 'yes' if enable_thinking }}";
    let prompt = Prompt::messages([message]).chat_template(template).tools([json!({ "type": "function" })]).think(true);
    assert_eq!(tokenize(prompt).text, "sum function yes");
}

#[test]
fn with_no_template_a_text_is_raw_and_messages_are_refused() {
    let mut files = case("llama").files();
    files.remove("tokenizer_config.json");
    let model = on_cpu(source(files)).load().unwrap();
    assert_eq!(model.tokenize("Hi").unwrap(), model.tokenize(Prompt::raw("Hi")).unwrap());
    assert_fails(model.chat(&[Message::user("Hi")], &greedy(1)), ErrorKind::Unsupported, "no chat template");
}

#[test]
fn with_no_tokenizer_ids_work_and_text_is_refused() {
    let (case, mut files) = (case("llama"), case("llama").files());
    files.remove("tokenizer.json");
    let model = on_cpu(source(files)).isa(Isa::Scalar).load().unwrap();
    let prompt = Prompt::ids(case.expected.prompt_ids);
    let reply = model.generate(&prompt, &greedy(5)).unwrap();
    assert_eq!((&reply.token_ids[..], &reply.text[..]), (&case.expected.greedy_ids[..5], ""));
    assert_fails(model.generate("Hi", &greedy(1)), ErrorKind::Unsupported, "no tokenizer");
    assert_fails(model.generate(&prompt, &greedy(1).stop(".")), ErrorKind::Unsupported, "no tokenizer");
}

#[test]
fn a_seed_repeats_a_reply_and_none_is_fresh() {
    let model = tiny("llama").load().unwrap();
    let options = Options::new().ignore_eos(true).max_tokens(30);
    let [first, second] = [(); 2].map(|()| model.generate("Hi", &options).unwrap());
    assert!(first.seed != second.seed && first.token_ids != second.token_ids);
    assert_eq!(model.generate("Hi", &options.seed(first.seed)).unwrap().token_ids, first.token_ids);
}

#[test]
fn the_models_own_sampling_values_hold_unless_the_call_has_others() {
    let (case, mut files) = (case("llama"), case("llama").files());
    files.insert("generation_config.json".into(), br#"{"do_sample": false, "temperature": 5}"#.to_vec().into());
    let model = on_cpu(source(files)).isa(Isa::Scalar).load().unwrap();
    let options = Options::new().seed(1).ignore_eos(true).max_tokens(case.expected.greedy_ids.len());
    let reply = |options| model.generate(Prompt::ids(case.expected.prompt_ids.clone()), &options).unwrap().token_ids;
    assert_eq!(reply(options.clone()), case.expected.greedy_ids);
    assert_ne!(reply(options.temperature(5.0)), case.expected.greedy_ids);
}

#[test]
fn penalties_see_the_right_tokens_and_logprobs_see_no_penalty() {
    let watch = Watch { steps_in_flight: Some(4), ..Watch::default() };
    let (model, _) = Spy::on(tiny("llama").isa(Isa::Scalar), watch).unwrap();
    // Negative penalties favour tokens that were seen, so that a wrong window shows at once.
    let options =
        greedy(30).repetition_penalty(0.4).repetition_penalty_window(5).presence_penalty(-1.0).frequency_penalty(2.5);
    let mut tokens = ids(1, 8);
    let reply = model.generate(Prompt::ids(tokens.clone()), &options.logit_bias(9, 6.0).logprobs(2)).unwrap();
    let scores = model.score(&[&tokens[..], &reply.token_ids].concat()).unwrap();

    for (&id, logprobs) in reply.token_ids.iter().zip(&reply.logprobs) {
        let logits = model.logits(Prompt::ids(tokens.clone())).unwrap();
        let adjusted = |id: &u32| {
            let (logit, count) = (logits[*id as usize], tokens[8..].iter().filter(|&seen| seen == id).count() as f32);
            let factor = if tokens[tokens.len() - 5..].contains(id) { 0.4f32.powf(-logit.signum()) } else { 1.0 };
            logit * factor + count.min(1.0) - 2.5 * count + if *id == 9 { 6.0 } else { 0.0 }
        };
        assert_eq!((0..317).max_by(|a, b| adjusted(a).total_cmp(&adjusted(b))), Some(id));

        let log_sum = logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
        let best = logits.iter().copied().fold(f32::MIN, f32::max);
        assert!((logprobs.chosen - (logits[id as usize] - log_sum)).abs() < 1e-3);
        assert!((logprobs.chosen - scores[tokens.len() - 1]).abs() < 1e-3);
        assert!(logprobs.top.len() == 2 && (logprobs.top[0].1 - (best - log_sum)).abs() < 1e-3);
        tokens.push(id);
    }
    assert_eq!(tokens.len(), 38);
}

#[test]
fn a_prefill_reports_progress_and_is_cancelled_between_chunks_and_resumed() {
    let (model, spy) = spied("lfm2", 1);
    let prompt = Prompt::ids(ids(1, 300));
    let (reports, seen) = mpsc::channel();
    let stream = model.stream(&prompt, &greedy(5)).unwrap();
    let canceller = stream.canceller();
    let stream = stream.progress(move |progress| {
        reports.send((progress.phase, progress.done, progress.total)).unwrap();
        if progress.done == 128 {
            thread::scope(|scope| _ = scope.spawn(|| canceller.cancel()));
        }
    });
    let (pieces, reply) = drain(stream);
    assert_eq!((pieces.len(), reply.finish_reason, reply.prefill_tokens_per_s()), (0, FinishReason::Cancelled, None));
    assert_eq!(Vec::from_iter(seen), [0, 64, 128].map(|done| (Phase::Prefill, done, Some(300))));
    assert_eq!(spy.watch().rows_computed(), 128);
    assert_eq!(model.generate(&prompt, &greedy(5)).unwrap().usage.cached_tokens, 128);
}

#[test]
fn a_cancelled_reply_keeps_its_text() {
    let (model, spy) = spied("llama", 1);
    spy.watch().script.extend(spelled(b"aEND"));
    let mut stream = model.stream("Hi", &Options::new().stop("END")).unwrap();
    stream.nth(1).unwrap().unwrap();
    stream.canceller().cancel();
    assert_eq!(stream.next().unwrap().unwrap().text, "EN");
    let reply = stream.finish().unwrap();
    assert_eq!((&reply.text[..], reply.finish_reason), ("aEN", FinishReason::Cancelled));
}

#[test]
fn a_reply_that_is_cancelled_while_it_waits_for_memory_keeps_the_text_that_was_held_back() {
    let (model, spy) = spied("llama", 1);
    spy.watch().page_limit = Some(2);
    let older = model.stream(Prompt::ids(ids(1, 5)), &greedy(50)).unwrap();
    let mut stream = model.stream(Prompt::ids(ids(2, 64)), &greedy(50).stop("EEEND")).unwrap();
    spy.watch().script.extend(spelled(&[b'E'; 9]));
    assert_eq!(stream.next().unwrap().unwrap().text, "");
    stream.canceller().cancel();
    let reply = stream.finish().unwrap();
    assert_eq!((&reply.text[..], reply.finish_reason), ("E", FinishReason::Cancelled));
    assert_eq!(older.finish().unwrap().token_ids.len(), 50);
}
