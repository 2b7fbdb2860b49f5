//! Sequences read step by step, and their snapshots.

use std::fs;

use blueshift::{Device, DeviceKind, ErrorKind, KvType, Model, Pooling, Prompt, Snapshot, internal::Isa};
use blueshift_testkit::{Tolerance, case, ready, relative_l2};

use crate::support::{KINDS, assert_fails, gpu_kind, greedy, ids, on_cpu, sampled, source, spied, tiny};

fn snapshot(model: &Model, tokens: &[u32]) -> Snapshot {
    let mut sequence = model.sequence();
    sequence.prefill(Prompt::ids(tokens)).unwrap();
    sequence.snapshot()
}

fn argmax(logits: &[f32]) -> u32 {
    (0..).zip(logits).max_by(|a, b| a.1.total_cmp(b.1)).unwrap().0
}

#[test]
fn step_by_step_a_sequence_agrees_with_transformers() {
    for name in KINDS.into_iter().chain(["phi3-crossing"]) {
        let (expected, mut sequence) = (case(name).expected, tiny(name).isa(Isa::Scalar).load().unwrap().sequence());
        let prompt = &expected.prompt_ids;
        sequence.prefill(Prompt::ids(ids(1, 30))).unwrap();
        sequence.reset();
        sequence.prefill(Prompt::ids(&prompt[..70])).unwrap();
        sequence.advance(prompt[70]).unwrap();
        sequence.advance_with_embedding(prompt[71]).unwrap();
        sequence.prefill_with_embedding(Prompt::ids(&prompt[72..90]), Pooling::Mean).unwrap();
        let mut logits = sequence.prefill_with_logits(Prompt::ids(&prompt[90..])).unwrap();
        expected.assert_logits(name, &logits, Tolerance::ORACLE);
        for _ in &expected.greedy_ids {
            logits = sequence.decode_step(argmax(&logits)).unwrap();
        }
        expected.assert_greedy(name, &sequence.tokens()[prompt.len()..], Tolerance::ORACLE);
    }
}

#[test]
fn an_embedding_is_what_the_head_turns_into_the_logits_of_transformers() {
    let (case, model) = (case("llama"), tiny("llama").isa(Isa::Scalar).load().unwrap());
    let embed =
        |tokens: &[u32], pooling| model.sequence().prefill_with_embedding(Prompt::ids(tokens), pooling).unwrap();
    let last = embed(&case.expected.prompt_ids, Pooling::Last);
    let (_, head) = case.tensors().into_iter().find(|(name, _)| name == "lm_head.weight").unwrap();
    let head = ready(head.to_f32()).unwrap();
    let logits: Vec<f32> = head.chunks(last.len()).map(|row| row.iter().zip(&last).map(|(w, x)| w * x).sum()).collect();
    case.expected.assert_logits("the embedding", &logits, Tolerance::ORACLE);

    let (tokens, mut sequence, mut mean) = (ids(1, 100), model.sequence(), vec![0.0; last.len()]);
    for &id in &tokens {
        mean.iter_mut().zip(sequence.advance_with_embedding(id).unwrap()).for_each(|(mean, x)| *mean += x / 100.0);
    }
    assert!(relative_l2(&embed(&tokens, Pooling::Mean), &mean) < Tolerance::ORACLE.logits);
}

#[test]
fn a_call_that_is_refused_leaves_a_sequence_as_it_was() {
    let model = tiny("lfm2").deterministic(true).load().unwrap();
    let mut sequence = model.sequence();
    sequence.prefill(Prompt::ids(ids(1, 10))).unwrap();
    assert_fails(sequence.decode_step(317), ErrorKind::Input, "token id 317");
    assert_fails(sequence.prefill(Prompt::ids([])), ErrorKind::Input, "empty");
    assert_fails(sequence.prefill(Prompt::ids(ids(2, 503))), ErrorKind::ContextLength, "513");
    assert_fails(sequence.set_adapter("absent", 1.0), ErrorKind::Input, "absent");
    assert_fails(sequence.restore(&snapshot(&tiny("lfm2").load().unwrap(), &[5])), ErrorKind::Input, "another model");
    assert_eq!(sequence.decode_step(5).unwrap(), model.logits(Prompt::ids([ids(1, 10), vec![5]].concat())).unwrap());
}

#[test]
fn a_snapshot_serves_again_and_again_and_computes_nothing_twice() {
    for name in KINDS {
        let (model, spy) = spied(name, 3);
        let mut sequence = model.sequence();
        sequence.prefill(Prompt::ids(ids(1, 150))).unwrap();
        let snapshot = sequence.snapshot();
        spy.watch().steps.clear();
        let [first, again] = [(); 2].map(|()| {
            let logits = sequence.prefill_with_logits(Prompt::ids(ids(2, 60))).unwrap();
            sequence.restore(&snapshot).unwrap();
            let reply = model.generate_after(&snapshot, Prompt::ids(ids(3, 5)), &sampled(20)).unwrap();
            assert_eq!((reply.usage.prompt_tokens, reply.usage.cached_tokens), (155, 150));
            model.clear_cache();
            (logits, reply.logprobs)
        });
        assert_eq!(first, again, "{name}");
        assert_eq!(spy.watch().rows_computed(), 2 * (60 + 5 + 19), "{name}");
        assert_eq!(model.generate_after(&snapshot, Prompt::ids([]), &greedy(1)).unwrap().usage.cached_tokens, 149);
    }
}

/// Saves most of the reference's prompt on one model, and goes on from there on another.
fn carry(name: &str, from: &Model, to: &Model, tolerance: Tolerance) {
    let (expected, directory) = (case(name).expected, tempfile::tempdir().unwrap());
    let (path, prompt) = (directory.path().join("state"), &expected.prompt_ids);
    for len in [prompt.len() - 1, prompt.len()] {
        snapshot(from, &prompt[..len]).save(&path).unwrap();
        let loaded = to.load_snapshot(&path).unwrap();
        let reply =
            to.generate_after(&loaded, Prompt::ids(&prompt[len..]), &greedy(expected.greedy_ids.len())).unwrap();
        assert_eq!(reply.usage.cached_tokens, prompt.len() - 1, "{name}");
        expected.assert_greedy(name, &reply.token_ids, tolerance);
        if let Some(&id) = prompt.get(len) {
            let mut sequence = to.sequence();
            sequence.restore(&loaded).unwrap();
            expected.assert_logits(name, &sequence.decode_step(id).unwrap(), tolerance);
        }
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

/// The file holds the first 40 tokens of the reference's prompt. It is never written again: users have such files.
#[test]
fn a_snapshot_of_version_1_opens() {
    let (expected, model) = (case("lfm2").expected, tiny("lfm2").load().unwrap());
    let saved = model.load_snapshot(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/api/lfm2-v1.snapshot")).unwrap();
    let rest = || Prompt::ids(&expected.prompt_ids[40..]);
    assert_eq!(model.generate_after(&saved, rest(), &greedy(1)).unwrap().usage.cached_tokens, 40);
    let mut sequence = model.sequence();
    sequence.restore(&saved).unwrap();
    expected.assert_logits("lfm2", &sequence.prefill_with_logits(rest()).unwrap(), Tolerance::FLOAT);
}

#[test]
fn a_saved_snapshot_opens_in_another_load_with_any_type_of_cache() {
    for name in KINDS.into_iter().chain(["deepseek-v2"]) {
        let [half, single, bytes] =
            [KvType::F16, KvType::F32, KvType::Q8_0].map(|cache| tiny(name).kv_type(cache).load().unwrap());
        carry(name, &half, &single, Tolerance::FLOAT);
        carry(name, &single, &bytes, Tolerance::BLOCKS);
        carry(name, &bytes, &half, Tolerance::BLOCKS);
    }
}

#[test]
fn gpu_snapshots_open_on_the_cpu_and_back() {
    let Some(kind) = gpu_kind() else { return };
    for name in KINDS.into_iter().filter(|&name| name == "qwen35" || kind != DeviceKind::SoftwareGpu) {
        let [cpu, gpu] = [Device::Cpu, Device::Gpu].map(|device| tiny(name).device(device).load().unwrap());
        carry(name, &gpu, &cpu, Tolerance::FLOAT);
        carry(name, &cpu, &gpu, Tolerance::FLOAT);
    }
}

#[test]
fn saving_loses_no_bit_and_holds_nothing_of_other_requests() {
    for name in KINDS {
        let [fresh, used] = [(); 2].map(|()| tiny(name).deterministic(true).load().unwrap());
        used.generate(Prompt::ids(ids(9, 300)), &greedy(5)).unwrap();
        used.clear_cache();
        let bytes = snapshot(&fresh, &ids(1, 100)).to_bytes().unwrap();
        assert!(snapshot(&used, &ids(1, 100)).to_bytes().unwrap() == bytes, "{name}");

        let loaded = used.snapshot_from_bytes(&bytes).unwrap();
        assert!(loaded.to_bytes().unwrap() == bytes, "{name}");
        let after = used.generate_after(&loaded, Prompt::ids([7]), &sampled(9)).unwrap();
        let whole = fresh.generate(Prompt::ids([ids(1, 100), vec![7]].concat()), &sampled(9)).unwrap();
        assert_eq!(after.logprobs, whole.logprobs, "{name}");
    }
    let model = tiny("lfm2").load().unwrap();
    assert_eq!(model.snapshot_from_bytes(&model.sequence().snapshot().to_bytes().unwrap()).unwrap().tokens(), [0; 0]);
}

#[test]
fn snapshots_that_had_to_make_way_are_computed_again() {
    let info = tiny("llama").inspect().unwrap();
    let loader = || tiny("llama").deterministic(true);
    let tight = loader().memory(info.weight_bytes + info.cache_bytes(128, KvType::F16)).load().unwrap();
    let [tight, roomy] = [tight, loader().load().unwrap()].map(|model| {
        let snapshots = [1, 2, 3].map(|seed| snapshot(&model, &ids(seed, 100)));
        snapshots.map(|snapshot| {
            let loaded = model.snapshot_from_bytes(&snapshot.to_bytes().unwrap()).unwrap();
            model.generate_after(&loaded, Prompt::ids([]), &sampled(9)).unwrap().logprobs
        })
    });
    assert_eq!(tight, roomy);
}

#[test]
fn a_snapshot_of_another_model_or_a_damaged_one_is_refused() {
    let model = tiny("lfm2").load().unwrap();
    let bytes = snapshot(&model, &ids(1, 100)).to_bytes().unwrap();
    let changed = |at: usize| Vec::from_iter((0..).zip(&bytes).map(|(index, byte)| byte ^ (2 * u8::from(index == at))));
    for (bytes, kind, words) in [
        (Vec::new(), ErrorKind::Input, "not a Blueshift snapshot"),
        (changed(0), ErrorKind::Input, "not a Blueshift snapshot"),
        (changed(8), ErrorKind::Unsupported, "version 3"),
        (changed(50), ErrorKind::Input, "adapter that is not loaded"),
        ([&bytes[..76], &f32::NAN.to_le_bytes(), &bytes[80..]].concat(), ErrorKind::Input, "not finite"),
        (changed(87), ErrorKind::ContextLength, "the snapshot"),
        (changed(bytes.len() / 2), ErrorKind::Input, "checksum"),
        (bytes[..bytes.len() / 2].to_vec(), ErrorKind::Input, "ends too early"),
    ] {
        assert_fails(model.snapshot_from_bytes(&bytes), kind, words);
    }
    assert_fails(model.load_snapshot("absent.snapshot"), ErrorKind::Io, "absent.snapshot");
    assert_fails(model.sequence().snapshot().save("absent/state"), ErrorKind::Io, "absent/state");
    assert_fails(
        tiny("llama").context(64).load().unwrap().snapshot_from_bytes(&bytes),
        ErrorKind::Input,
        "another model",
    );

    // A fine-tune has the same names and shapes.
    let mut files = case("lfm2").files();
    let weights = std::sync::Arc::make_mut(files.get_mut("model.safetensors").unwrap());
    weights.iter_mut().rev().skip(1).step_by(2).take(100_000).for_each(|low| *low ^= 1);
    assert_fails(on_cpu(source(files)).load().unwrap().snapshot_from_bytes(&bytes), ErrorKind::Input, "another model");
}
