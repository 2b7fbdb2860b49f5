//! Many requests on one model, against what each gives alone.

use std::thread;

use blueshift::{
    Device, DeviceKind, Draft, ErrorKind, FinishReason, KvType, Loader, Model, Options, Prompt, Reply, Snapshot,
    Stream, internal::Isa,
};
use blueshift_testkit::{Rng, Tolerance, full, relative_l2};

use crate::support::{KINDS, Spy, Watch, assert_fails, gpu_kind, greedy, ids, sampled, spied, tiny};

const CONTEXT: usize = 320;

/// Submits, reads, cancels, takes snapshots and evicts at random, in twice the memory that one full context needs.
/// A model checks that it has no page or slot left when it is dropped.
fn interleave(loader: impl Fn() -> Loader, seed: u64, actions: usize, compare: impl Fn(&Reply, &Reply)) -> usize {
    let cold = loader().context(CONTEXT).prefix_cache(0).load().unwrap();
    let memory = cold.plan().cpu.total + cold.plan().cpu.cache;
    let loader = loader().context(CONTEXT);
    let loader = if cold.device().kind == DeviceKind::Cpu { loader.memory(memory) } else { loader };
    let watch = Watch { rows: Some(128), steps_in_flight: Some(1 + seed as usize % 3), ..Watch::default() };
    let (model, _) = Spy::on(loader, watch).unwrap();

    let mut rng = Rng::new(seed);
    let (mut texts, mut snapshots) = (vec![ids(seed, 70)], Vec::<Snapshot>::new());
    let (mut running, mut cached) = (Vec::<(Stream, Vec<u32>, Options)>::new(), 0);
    for action in 0.. {
        let mut text = texts[rng.below(texts.len())].clone();
        text.truncate([text.len(), 1 + rng.below(text.len())][rng.below(2)].min(CONTEXT - 100));
        let (added, chosen) = (ids(action as u64, rng.below(70)), rng.below(running.len().max(1)));
        let options = [greedy(1 + rng.below(24)), sampled(1 + rng.below(24))][rng.below(2)].clone();
        let options = options.seed(action as u64).logprobs(3);
        let options = if rng.below(3) == 0 { options.draft(Draft::Lookup) } else { options };
        match if action < actions { rng.below(10) } else { 9 } {
            0..3 => {
                text.extend(added);
                running.push((model.stream(Prompt::ids(&text[..]), &options).unwrap(), text, options));
            }
            3 => {
                let mut sequence = model.sequence();
                sequence.prefill(Prompt::ids(text)).unwrap();
                snapshots.push(sequence.snapshot());
            }
            4 if !snapshots.is_empty() => {
                let snapshot = snapshots.swap_remove(rng.below(snapshots.len()));
                let stream = model.stream_after(&snapshot, Prompt::ids(&added[..]), &options).unwrap();
                running.push((stream, [snapshot.tokens(), &added].concat(), options));
                snapshots.extend((rng.below(2) == 0).then_some(snapshot));
            }
            5 => model.clear_cache(),
            _ if running.is_empty() && action >= actions => break,
            _ if running.is_empty() => {}
            6 if rng.below(2) == 0 => drop(running.swap_remove(chosen)),
            6 => running[chosen].0.canceller().cancel(),
            7 | 8 => running[chosen].0.by_ref().take(rng.below(6)).for_each(|piece| _ = piece.unwrap()),
            _ => {
                let (stream, prompt, options) = running.swap_remove(chosen);
                let reply = stream.finish().unwrap();
                if reply.finish_reason != FinishReason::Cancelled {
                    compare(&reply, &cold.generate(Prompt::ids(&prompt[..]), &options).unwrap());
                }
                cached += reply.usage.cached_tokens;
                texts.push([prompt, reply.token_ids].concat());
            }
        }
    }
    cached
}

fn assert_same_bits(reply: &Reply, cold: &Reply) {
    assert_eq!((&reply.token_ids, &reply.logprobs), (&cold.token_ids, &cold.logprobs));
}

#[test]
fn deterministic_requests_have_the_bits_of_their_lone_cold_runs_in_any_interleaving() {
    for (name, seed) in
        KINDS.into_iter().chain(["qwen3-moe", "llama-quantized"]).cycle().zip(0..if full() { 48 } else { 8 })
    {
        println!("{name}, seed {seed}");
        assert!(interleave(|| tiny(name).deterministic(true), seed, 100, assert_same_bits) > 0);
    }
}

#[test]
fn the_oracle_gives_each_request_its_lone_cold_run_in_any_interleaving() {
    let compare = |reply: &Reply, cold: &Reply| {
        assert_eq!(reply.token_ids, cold.token_ids);
        let [warm, cold] = [reply, cold].map(|reply| Vec::from_iter(reply.logprobs.iter().map(|token| token.chosen)));
        assert!(relative_l2(&warm, &cold) < Tolerance::ORACLE.logits);
    };
    for (name, seed) in ["llama", "gemma3", "lfm2", "qwen35"].into_iter().zip(100..) {
        println!("{name}, seed {seed}");
        interleave(|| tiny(name).isa(Isa::Scalar), seed, 40, compare);
    }
}

#[test]
fn gpu_deterministic_requests_have_the_bits_of_their_lone_cold_runs_too() {
    let Some(kind) = gpu_kind() else { return };
    let due = if kind != DeviceKind::SoftwareGpu {
        &KINDS[..]
    } else if full() {
        &["gemma3", "qwen35"][..]
    } else {
        &["lfm2"]
    };
    for (name, seed) in due.iter().zip(200..) {
        println!("{name}, seed {seed}");
        interleave(|| tiny(name).device(Device::Gpu).deterministic(true), seed, 40, assert_same_bits);
    }
}

#[test]
fn streams_share_steps_whether_one_thread_reads_them_or_many() {
    fn is_shareable<M: Send + Sync + Clone, S: Send + 'static>() {}
    is_shareable::<Model, Stream>();

    for name in KINDS {
        let watch = Watch { rows: Some(64), steps_in_flight: Some(3), ..Watch::default() };
        let (model, spy) = Spy::on(tiny(name).deterministic(true), watch).unwrap();
        let stream = |seed| model.stream(Prompt::ids(ids(seed, 40 * seed as usize)), &sampled(30).seed(seed)).unwrap();
        let finish = |stream: Stream| stream.finish().unwrap();
        let alone = [1, 2, 3].map(|seed| finish(stream(seed)));

        model.clear_cache();
        [1, 2, 3].map(stream).map(finish).iter().zip(&alone).for_each(|(reply, alone)| assert_same_bits(reply, alone));
        assert!(spy.watch().steps.iter().any(|step| step.outputs.len() == 3), "{name}");

        model.clear_cache();
        let threads = [1, 2, 3].map(stream).map(|stream| thread::spawn(move || finish(stream)));
        threads.into_iter().zip(&alone).for_each(|(thread, alone)| assert_same_bits(&thread.join().unwrap(), alone));
    }
}

#[test]
fn one_requests_failure_leaves_the_others_alone() {
    let (model, _) = spied("lfm2", 3);
    let stream = |options: &Options| model.stream(Prompt::ids(ids(1, 20)), options).unwrap();
    let alone = stream(&greedy(20)).finish().unwrap();
    let all_banned =
        (0..model.info().vocab as u32).fold(greedy(20), |options, id| options.logit_bias(id, f32::NEG_INFINITY));
    let [failing, sound] = [&all_banned, &greedy(20)].map(stream);
    assert_fails(failing.finish(), ErrorKind::Numerics, "no token can be chosen");
    assert_eq!(sound.finish().unwrap().token_ids, alone.token_ids);
}

#[test]
fn when_only_one_reply_fits_the_others_wait_for_it() {
    let info = tiny("llama").inspect().unwrap();
    let loader = || tiny("llama").deterministic(true);
    let model = loader().memory(info.weight_bytes + info.cache_bytes(128, KvType::F16)).load().unwrap();
    assert_eq!(model.context(), 128);
    let streams = |model: &Model| [1, 2, 3].map(|seed| model.stream(Prompt::ids(ids(seed, 40)), &sampled(88)).unwrap());
    for (tight, roomy) in streams(&model).into_iter().zip(streams(&loader().load().unwrap())).rev() {
        assert_same_bits(&tight.finish().unwrap(), &roomy.finish().unwrap());
    }
}

#[test]
fn two_hundred_distinct_prompts_at_once_stay_within_the_budget() {
    for name in ["llama", "gemma3", "lfm2"] {
        let info = tiny(name).inspect().unwrap();
        let cache_bytes = 4 * info.cache_bytes(512, KvType::F16);
        let model = tiny(name).memory(info.weight_bytes + cache_bytes).load().unwrap();
        let streams: Vec<_> =
            (0..200).map(|seed| model.stream(Prompt::ids(ids(seed, 300)), &greedy(2)).unwrap()).collect();
        assert!(streams.into_iter().all(|stream| stream.finish().unwrap().token_ids.len() == 2));
        let peak = model.memory().cpu_peak.cache;
        // Each page has a few bytes of margin.
        assert!((cache_bytes / 2..=cache_bytes + cache_bytes / 200).contains(&peak), "{name}: {peak} of {cache_bytes}");
    }
}
