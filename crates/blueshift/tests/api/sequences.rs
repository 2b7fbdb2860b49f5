//! State across steps and requests: running ahead, later turns, and memory running out.

use blueshift::{
    Device, DeviceKind, ErrorKind, FinishReason, Logprobs, Message, Model, Options, Prompt, Reply, internal::Isa,
};
use blueshift_testkit::{Tolerance, relative_l2};

use crate::support::{END, KINDS, Spy, Watch, assert_fails, gpu_kind, greedy, ids, sampled, spelled, spied, tiny};

fn generate(model: &Model, prompt: &[u32], options: &Options) -> Reply {
    model.generate(Prompt::ids(prompt), options).unwrap()
}

fn output(reply: Reply) -> (Vec<u32>, Vec<Logprobs>, FinishReason) {
    (reply.token_ids, reply.logprobs, reply.finish_reason)
}

/// Ends a reply in each way, near the edge of a page, and each time follows it with another turn.
fn stops_and_later_turns(model: &Model) -> Vec<(Vec<u32>, Vec<Logprobs>, FinishReason)> {
    let prompt = ids(1, 180);
    let whole = generate(model, &prompt, &sampled(20)).token_ids;
    let fresh = (11..20).find(|&at| !whole[..at].contains(&whole[at])).unwrap();
    let endings: [&dyn Fn() -> Vec<u32>; 4] = [
        &|| generate(model, &prompt, &sampled(12)).token_ids,
        &|| generate(model, &prompt, &sampled(99).stop_token(whole[0])).token_ids,
        &|| generate(model, &prompt, &sampled(99).stop_token(whole[fresh])).token_ids,
        &|| {
            model
                .stream(Prompt::ids(&prompt[..]), &sampled(99))
                .unwrap()
                .take(12)
                .map(|piece| piece.unwrap().id)
                .collect()
        },
    ];
    let turns = endings.into_iter().zip([12, 1, fresh + 1, 12]).map(|(ending, len)| {
        model.clear_cache();
        assert_eq!(ending(), whole[..len]);
        let later = generate(model, &[&prompt[..], &whole[..len], &ids(2, 9)].concat(), &sampled(6));
        assert_eq!(later.usage.cached_tokens, prompt.len() + len - 1);
        output(later)
    });
    turns.collect()
}

#[test]
fn running_ahead_changes_neither_the_output_nor_the_state_after_a_stop() {
    for name in KINDS {
        let [(alone, lone_spy), (ahead, spy)] = [1, 5].map(|steps| spied(name, steps));
        assert_eq!(stops_and_later_turns(&ahead), stops_and_later_turns(&alone), "{name}");
        assert!(spy.watch().ran_ahead() && !lone_spy.watch().ran_ahead());
        let watch = spy.watch();
        assert_eq!((watch.most_open, watch.open), (5, 0));
    }
}

#[test]
fn gpu_running_ahead_changes_nothing_either() {
    let Some(kind) = gpu_kind() else { return };
    for name in KINDS.into_iter().filter(|&name| name == "lfm2" || kind != DeviceKind::SoftwareGpu) {
        let (model, spy) = Spy::on(tiny(name).device(Device::Gpu), Watch::default()).unwrap();
        let ahead = stops_and_later_turns(&model);
        assert!(spy.watch().ran_ahead());
        spy.watch().steps_in_flight = Some(1);
        model.clear_cache();
        assert_eq!(ahead, stops_and_later_turns(&model), "{name}");
    }
}

#[test]
fn whatever_is_reused_the_result_is_a_cold_runs() {
    // For each kind: what is cached of a later turn, of one that trims the reply, and of one that edits the prompt.
    let (attention, recurrent) = ([289, 280, 150], [289, 264, 0]);
    for (name, expected) in KINDS.into_iter().zip([[attention; 3], [recurrent; 3]].concat()) {
        let watch = Watch { rows: Some(64), steps_in_flight: Some(3), ..Watch::default() };
        let (model, _) = Spy::on(tiny(name).isa(Isa::Scalar), watch).unwrap();
        let prompt = ids(1, 200);
        let cached = [290, 280, 150].map(|common| {
            model.clear_cache();
            let history = [&prompt[..], &generate(&model, &prompt, &greedy(90)).token_ids].concat();
            let next = [&history[..common], &[END], &ids(2, 10)].concat();
            let reply = generate(&model, &next, &greedy(1).logprobs(usize::MAX));

            let cold = model.logits(Prompt::ids(next)).unwrap();
            let log_sum = cold.iter().map(|logit| logit.exp()).sum::<f32>().ln();
            let ranked = reply.logprobs[0].top.iter().map(|&(id, logprob)| (logprob + log_sum, cold[id as usize]));
            let (warm, cold): (Vec<_>, Vec<_>) = ranked.unzip();
            assert!(relative_l2(&warm, &cold) < Tolerance::ORACLE.logits, "{name} after {common} tokens");
            reply.usage.cached_tokens
        });
        assert_eq!(cached, expected, "{name}");
    }
}

#[test]
fn keys_are_reused_only_by_a_prompt_that_rotates_them_alike() {
    // The first stretches its RoPE anew for each length beyond 96, and the second switches once, beyond 150.
    for (name, first, second, cached) in [
        ("llama-dynamic", 70, 90, 70),
        ("llama-dynamic", 70, 110, 0),
        ("llama-dynamic", 100, 110, 0),
        ("phi3-crossing", 100, 150, 100),
        ("phi3-crossing", 100, 151, 0),
        ("phi3-crossing", 160, 200, 160),
    ] {
        let (model, prompt) = (tiny(name).isa(Isa::Scalar).load().unwrap(), ids(1, second));
        generate(&model, &prompt[..first], &greedy(1));
        let warm = generate(&model, &prompt, &greedy(8));
        assert_eq!(warm.usage.cached_tokens, cached, "{name} from {first} to {second}");
        model.clear_cache();
        assert_eq!(warm.token_ids, generate(&model, &prompt, &greedy(8)).token_ids, "{name} from {first} to {second}");
    }
}

#[test]
fn a_reply_that_outgrows_longrope_is_the_same_however_far_it_runs_ahead() {
    let [alone, ahead] =
        [1, 5].map(|steps| output(generate(&spied("phi3-crossing", steps).0, &ids(1, 140), &sampled(20))));
    assert_eq!(ahead, alone);
}

#[test]
fn a_later_turn_of_a_chat_computes_only_its_own_tokens() {
    for name in KINDS {
        let (model, spy) = spied(name, 1);
        spy.watch().script.extend([spelled(b" Yo!"), vec![END]].concat());
        let first = model.chat(&[Message::user("Hi")], &Options::new()).unwrap();
        spy.watch().steps.clear();
        let messages = [Message::user("Hi"), Message::assistant(first.text.trim()), Message::user("And?")];
        let usage = model.chat(&messages, &greedy(1)).unwrap().usage;
        assert_eq!(usage.cached_tokens, first.usage.prompt_tokens + 4, "{name}");
        assert_eq!(spy.watch().rows_computed(), usage.prompt_tokens - usage.cached_tokens);
    }
}

#[test]
fn a_repeated_request_gives_the_same_bits_cold_and_from_the_cache() {
    for name in KINDS {
        let (model, _) = spied(name, 3);
        // The last chunk of the second is a single row, which takes other kernels.
        for (prompt, cached) in [(ids(1, 150), 128), (ids(2, 193), 192)] {
            let [cold, warm] = [(); 2].map(|()| generate(&model, &prompt, &sampled(150)));
            assert_eq!((cold.usage.cached_tokens, warm.usage.cached_tokens), (0, cached), "{name}");
            assert_eq!(output(cold), output(warm), "{name}");
        }
    }
}

#[test]
fn a_sliding_layer_reuses_its_pages() {
    let (model, spy) = Spy::on(tiny("gemma3").context(2048), Watch::default()).unwrap();
    generate(&model, &ids(1, 10), &greedy(2000));
    let watch = spy.watch();
    let highest = |kind: usize| watch.steps.iter().flat_map(|step| &step.sequences[0].pages[kind].pages).max().copied();
    // The prompt's page, and those of the checkpoints in the reply's last 512 tokens.
    assert!(highest(0) <= Some(12) && highest(1) == Some(31), "{:?}", highest(0));
}

#[test]
fn a_device_that_runs_out_of_memory_gives_every_token_that_fits() {
    let (model, spy) = spied("lfm2", 4);
    let expected = generate(&model, &ids(1, 100), &greedy(29)).token_ids;
    model.clear_cache();
    spy.watch().page_limit = Some(2);
    generate(&model, &ids(2, 100), &greedy(5));

    let mut stream = model.stream(Prompt::ids(ids(1, 100)), &greedy(99)).unwrap();
    assert_eq!(stream.by_ref().take(29).map(|piece| piece.unwrap().id).collect::<Vec<_>>(), expected);
    assert_fails(stream.finish(), ErrorKind::TooLarge, "too little memory for the cache, at 129 tokens");
}
