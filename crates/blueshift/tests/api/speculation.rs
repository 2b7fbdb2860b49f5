//! Drafts change how many steps a reply takes, and nothing else.

use std::sync::Arc;

use blueshift::{Device, Draft, ErrorKind, FinishReason, KvType, Model, Options, Prompt, Usage};
use blueshift_testkit::case;

use crate::support::{KINDS, Spy, Watch, assert_fails, gpu_kind, greedy, ids, on_cpu, sampled, source, tiny};

/// The tokens that [`narrow`] leaves.
const FEW: [u32; 3] = [10, 20, 30];

fn narrow(options: Options) -> Options {
    FEW.into_iter().fold(options, |options, id| options.logit_bias(id, 200.0))
}

/// A prompt in which a lookup always finds something.
fn repetitive() -> Vec<u32> {
    ids(1, 120).into_iter().map(|id| FEW[id as usize % 3]).collect()
}

/// Checks that a draft changes no bit of a reply, and gives the usage with it.
fn assert_unchanged(model: &Model, prompt: &[u32], options: &Options, draft: &Draft) -> Usage {
    let [plain, drafted] = [options.clone(), options.clone().draft(draft.clone())]
        .map(|options| model.generate(Prompt::ids(prompt), &options.logprobs(2)).unwrap());
    assert_eq!((plain.token_ids, plain.logprobs), (drafted.token_ids, drafted.logprobs));
    assert_eq!((plain.finish_reason, plain.usage.drafted_tokens), (drafted.finish_reason, 0));
    drafted.usage
}

#[test]
fn greedy_and_sampled_replies_are_unchanged_by_good_drafts_and_bad_ones() {
    let stranger = Draft::from(&tiny("qwen3").load().unwrap());
    for (name, steps) in KINDS.into_iter().chain(["phi3-crossing", "llama-dynamic"]).zip([1, 3].into_iter().cycle()) {
        println!("{name}");
        let watch = Watch { steps_in_flight: Some(steps), ..Watch::default() };
        let (model, _) = Spy::on(tiny(name).deterministic(true), watch).unwrap();
        let twin = Draft::from(&tiny(name).kv_type(KvType::Q8_0).load().unwrap());
        let prompt = ids(1, if name == "llama-dynamic" { 70 } else { 120 });
        for options in [greedy(60), sampled(60)] {
            let [good, bad] = [&twin, &stranger].map(|draft| assert_unchanged(&model, &prompt, &options, draft));
            assert!(good.accepted_tokens > 15 && bad.accepted_tokens < bad.drafted_tokens, "{good:?} and {bad:?}");
        }
        assert_unchanged(&model, &repetitive(), &narrow(greedy(60)), &Draft::Lookup);
        assert_unchanged(&model, &repetitive(), &narrow(sampled(60)), &Draft::Lookup);
    }
}

#[test]
fn gpu_replies_are_unchanged_too() {
    if gpu_kind().is_none() {
        return;
    }
    let model = tiny("lfm2").device(Device::Gpu).deterministic(true).load().unwrap();
    let usage = assert_unchanged(&model, &ids(1, 20), &sampled(24), &Draft::from(&tiny("lfm2").load().unwrap()));
    assert!(usage.accepted_tokens > 10, "{usage:?}");
}

#[test]
fn a_reply_ends_within_a_draft_and_the_next_turn_goes_on_from_there() {
    for name in KINDS {
        let [model, cold] = [(); 2].map(|()| tiny(name).deterministic(true).load().unwrap());
        let (prompt, draft) = (ids(1, 20), Draft::from(&model.clone()));
        let whole = cold.generate(Prompt::ids(&prompt[..]), &sampled(30)).unwrap().token_ids;
        let last = (8..30).find(|&at| !whole[..at].contains(&whole[at])).unwrap();
        let reply =
            model.generate(Prompt::ids(&prompt[..]), &sampled(30).stop_token(whole[last]).draft(draft)).unwrap();
        assert_eq!((&reply.token_ids[..], reply.finish_reason), (&whole[..=last], FinishReason::Eos));

        let next = Prompt::ids([&prompt, &whole[..=last], &[5]].concat());
        let [warm, cold] = [model, cold].map(|model| model.generate(&next, &sampled(3)).unwrap().logprobs);
        assert_eq!(warm, cold, "{name}");
    }
}

#[test]
fn a_draft_model_with_a_shorter_context_drops_out() {
    let [model, draft] = [512, 64].map(|context| tiny("llama").context(context).deterministic(true).load().unwrap());
    let usage = assert_unchanged(&model, &ids(1, 40), &greedy(60), &Draft::from(&draft));
    assert!((10..24).contains(&usage.accepted_tokens), "{usage:?}");
}

#[test]
fn a_model_that_drafts_for_itself_goes_on_with_no_seat_or_memory_for_the_draft() {
    let info = tiny("llama").inspect().unwrap();
    let tight = tiny("llama").memory(info.weight_bytes + info.cache_bytes(128, KvType::F16));
    for (loader, count) in [(tiny("llama"), 32), (tiny("llama"), 70), (tight, 1)] {
        let model = loader.load().unwrap();
        let stream = |seed| model.stream(Prompt::ids(ids(seed, 100)), &greedy(8).draft(&model)).unwrap();
        for stream in Vec::from_iter((0..count).map(stream)) {
            assert_eq!(stream.finish().unwrap().token_ids.len(), 8);
        }
    }
}

/// Pearson's test of the first three tokens of many replies, against the probabilities that the logits define.
#[test]
fn sampled_replies_keep_the_main_models_distribution() {
    const REPLIES: u64 = 1500;
    const TEMPERATURE: f32 = 3.0;
    /// Chance exceeds this once in a thousand, with 26 degrees of freedom.
    const CRITICAL: f32 = 54.05;

    let other = Draft::from(&tiny("qwen3").load().unwrap());
    for (name, draft) in [("llama", other.clone()), ("lfm2", other), ("lfm2", Draft::Lookup)] {
        let (model, prompt) = (tiny(name).load().unwrap(), repetitive());
        let chance = |reply: &[u32]| {
            let logits = model.logits(Prompt::ids([&prompt, &reply[..reply.len() - 1]].concat())).unwrap();
            let weight = |id: u32| (logits[id as usize] / TEMPERATURE).exp();
            weight(reply[reply.len() - 1]) / FEW.map(weight).iter().sum::<f32>()
        };
        let options = narrow(Options::new().temperature(TEMPERATURE).top_p(1.0).max_tokens(4)).draft(draft);
        let generate = |seed| model.generate(Prompt::ids(&prompt[..]), &options.clone().seed(seed)).unwrap();
        let replies: Vec<_> = (0..REPLIES).map(generate).collect();

        let deviation = |cell: usize| {
            let reply = [9, 3, 1].map(|stride| FEW[cell / stride % 3]);
            let expected = REPLIES as f32 * (1..=3).map(|len| chance(&reply[..len])).product::<f32>();
            let count = replies.iter().filter(|made| made.token_ids[..3] == reply).count();
            (count as f32 - expected).powi(2) / expected
        };
        let statistic: f32 = (0..27).map(deviation).sum();
        let total = |count: fn(&Usage) -> usize| replies.iter().map(|reply| count(&reply.usage)).sum::<usize>();
        let (drafted, accepted) = (total(|usage| usage.drafted_tokens), total(|usage| usage.accepted_tokens));
        println!("{name}: {statistic}, with {accepted} of {drafted} accepted");
        assert!(statistic < CRITICAL && accepted > 300 && drafted - accepted > 300);
    }
}

#[test]
fn a_draft_model_with_another_vocabulary_is_refused() {
    let mut files = case("llama").files();
    let tokenizer = String::from_utf8(files["tokenizer.json"].to_vec()).unwrap().replace("<|role|>", "<|turn|>");
    files.insert("tokenizer.json".into(), Arc::new(tokenizer.into()));
    let (model, draft) = (tiny("llama").load().unwrap(), on_cpu(source(files)).load().unwrap());
    assert_fails(model.stream("Hi", &greedy(5).draft(&draft)), ErrorKind::Input, "its token 3 is \"<|turn|>\"");
}
