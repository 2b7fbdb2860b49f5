//! Wrong and non-finite results, planted or earned: the finiteness guard, and `verify`.

use std::collections::HashMap;

use blueshift::{Device, ErrorKind, KvType, Loader, Preset, Probe, Prompt, Stage, WeightType};
use blueshift_graph::{Backend, BackendError, Outcome, Step, Ticket, Watch};
use blueshift_testkit::{Meddler, Outcomes, Tolerance, case, embedder, relative_l2};

use crate::support::{
    assert_fails, devices, devices_for, gpu_takes, greedy, ids, on_cpu, sampled, source, spied, tiny,
};

/// A kernel that gets one op's result wrong.
#[derive(Clone)]
struct Faulty {
    node: usize,
    width: usize,
    /// The cache index of the row that it spoils, if not all.
    index: Option<u32>,
    is_right_when_wide: bool,
    spoil: fn(&mut [f32]),
    done: HashMap<u64, Vec<Outcome>>,
}

impl Faulty {
    fn of(name: &str, op: &str, spoil: fn(&mut [f32])) -> Self {
        let graph = blueshift_models::describe(&case(name).checkpoints().remove(0).1).unwrap().optimized();
        let node = graph.nodes.iter().position(|node| node.name.ends_with(op)).unwrap();
        Self {
            node,
            width: graph.nodes[node].width,
            index: None,
            is_right_when_wide: false,
            spoil,
            done: HashMap::new(),
        }
    }

    fn plant(self, loader: Loader) -> Loader {
        loader.wrap_backend(move |inner| self.clone().around(inner))
    }
}

impl Meddler for Faulty {
    fn submit(&mut self, inner: &mut dyn Backend, step: &Step) -> Result<Ticket, BackendError> {
        let (outcomes, ticket) =
            (pollster::block_on(self.watch(inner, step, &mut Watch::default()))?, self.done.len() as u64);
        self.done.insert(ticket, outcomes);
        Ok(Ticket(ticket))
    }

    fn finish<'a>(&'a mut self, _: &'a mut dyn Backend, ticket: Ticket) -> Outcomes<'a> {
        Box::pin(async move { Ok(self.done[&ticket.0].clone()) })
    }

    fn watch<'a>(&'a mut self, inner: &'a mut dyn Backend, step: &'a Step, watch: &'a mut Watch<'_>) -> Outcomes<'a> {
        Box::pin(async move {
            let nodes = watch.nodes.clone().into_iter().chain([(self.node, step.rows.len() * self.width)]).collect();
            let mut see = |node, values: &mut [f32]| {
                let is_wrong = node == self.node && !(step.is_wide && self.is_right_when_wide);
                let rows = values.chunks_mut(self.width).zip(&step.rows).filter(|_| is_wrong);
                rows.filter(|(_, row)| self.index.is_none_or(|index| index == row.index))
                    .for_each(|(row, _)| (self.spoil)(row));
                watch.see.as_mut().filter(|_| watch.nodes.contains_key(&node)).is_some_and(|see| see(node, values))
                    || is_wrong
            };
            let mut own = Watch { nodes, see: Some(&mut see), clock: watch.clock, launches: Vec::new() };
            let outcomes = inner.watch(step, &mut own).await;
            watch.launches = own.launches;
            outcomes
        })
    }

    fn limits(&self, inner: &dyn Backend) -> blueshift_graph::Limits {
        blueshift_graph::Limits { rows: 64, steps_in_flight: 3, ..inner.limits() }
    }
}

#[test]
fn a_step_that_gives_nan_is_rolled_back_and_done_again_with_wide_kernels() {
    let on_gpu = devices().into_iter().skip(1).map(|device| ("qwen35", "0.mlp.down_proj", device));
    let on_cpu = [
        ("llama", "0.mlp.down_proj"),
        ("gemma3", "0.mlp.down_proj"),
        ("qwen35", "0.mlp.down_proj"),
        ("lfm2", "0.feed_forward.w2"),
        ("mamba", "0.mixer.out_proj"),
    ];
    for (name, op, device) in on_cpu.map(|(name, op)| (name, op, Device::Cpu)).into_iter().chain(on_gpu) {
        let (expected, loader) = (case(name).expected, tiny(name).device(device));
        // In a chunk that gives no logits, and in decode.
        for (index, step) in [(120, "step 0, token 120"), (143, "step 3 of decode")] {
            let faulty = Faulty {
                index: Some(index),
                is_right_when_wide: true,
                ..Faulty::of(name, op, |row| row[1] = f32::NAN)
            };
            let model = faulty.plant(loader.clone()).load().unwrap();
            let reply =
                model.generate(Prompt::ids(&expected.prompt_ids[..]), &greedy(expected.greedy_ids.len())).unwrap();
            expected.assert_greedy(name, &reply.token_ids, Tolerance::FLOAT);
            assert!(
                matches!(&reply.warnings[..], [only] if only.starts_with("layer 0 ") && only.contains(step)),
                "{:?}",
                reply.warnings
            );

            // What it has left in the cache is sound.
            let longer = Prompt::ids([&expected.prompt_ids[..], &reply.token_ids[..]].concat());
            let next = model.generate(longer, &greedy(1)).unwrap();
            assert!(next.warnings.is_empty() && next.usage.cached_tokens > 143, "{name}: {next:?}");
        }
    }
}

#[test]
fn a_fault_that_wide_kernels_have_too_ends_only_its_own_request() {
    let faulty = Faulty { index: Some(50), ..Faulty::of("qwen35", "1.mlp.down_proj", |row| row[0] = f32::INFINITY) };
    let (model, clean) = (
        faulty.plant(tiny("qwen35").deterministic(true)).load().unwrap(),
        tiny("qwen35").deterministic(true).load().unwrap(),
    );
    let [mut failing, sound] = [48, 20].map(|len| {
        model.stream(Prompt::ids(ids(1, len)), &sampled(8).probe(Probe::new(Stage::LayerOut).tokens([-1]))).unwrap()
    });
    assert_eq!(failing.by_ref().flatten().count(), 3);
    let first = failing.probes().into_iter().find(|reading| !reading.peak.is_finite()).unwrap();
    assert_eq!((first.layer, first.step), (Some(1), 3));
    assert_fails(failing.finish(), ErrorKind::Numerics, "layer 1 gave NaN or infinite values in step 3");
    assert_eq!(
        sound.finish().unwrap().logprobs,
        clean.generate(Prompt::ids(ids(1, 20)), &sampled(8)).unwrap().logprobs
    );
}

#[test]
fn a_fault_in_a_prompt_empties_the_cache_and_a_request_that_bans_every_token_does_not() {
    let faulty = Faulty { index: Some(120), ..Faulty::of("llama", "0.mlp.down_proj", |row| row[1] = f32::NAN) };
    let banning = (0..317).fold(greedy(1), |options, id| options.logit_bias(id, f32::NEG_INFINITY));
    for is_right_when_wide in [false, true] {
        let model = Faulty { is_right_when_wide, ..faulty.clone() }.plant(tiny("llama")).load().unwrap();
        let cached = || model.generate(Prompt::ids(ids(1, 100)), &greedy(1)).unwrap().usage.cached_tokens;
        assert_eq!(cached(), 0);
        for seed in [1, 2] {
            let banned = model.generate(Prompt::ids(ids(seed, 100)), &banning);
            assert_fails(banned, ErrorKind::Numerics, "banned by the logit bias");
            assert!(cached() >= 64);
        }
        assert_eq!(model.generate(Prompt::ids(ids(3, 150)), &greedy(1)).is_ok(), is_right_when_wide);
        assert_eq!(cached(), 0);
    }
}

#[test]
fn an_id_outside_the_vocabulary_is_drawn_again() {
    let expected = case("lfm2").expected;
    for right in [0, 5] {
        let (model, spy) = spied("lfm2", 3);
        spy.watch().script.extend(expected.greedy_ids[..right].iter().copied().chain([317]));
        let options = greedy(expected.greedy_ids.len()).logprobs(1);
        let reply = model.generate(Prompt::ids(&expected.prompt_ids[..]), &options).unwrap();
        expected.assert_greedy("lfm2", &reply.token_ids, Tolerance::FLOAT);
        assert!(matches!(&reply.warnings[..], [only] if only.contains("an unknown id")), "{:?}", reply.warnings);
    }
}

#[test]
fn without_the_guard_a_fault_is_an_error_at_once() {
    let off = r#"{"runtime": {"inference": {"compute": {"rangeAwareSelectiveWidening": {"enabled": false}}}}}"#;
    let faulty = Faulty { is_right_when_wide: true, ..Faulty::of("llama", "0.mlp.down_proj", |row| row[0] = f32::NAN) };
    let model = faulty.plant(tiny("llama").preset(&Preset::from_json(off).unwrap())).load().unwrap();
    assert_fails(model.generate(Prompt::ids(ids(1, 5)), &greedy(2)), ErrorKind::Numerics, "no token can be chosen");
}

/// The scales cancel, so transformers computes what it did without them.
#[test]
fn values_beyond_f16_fail_with_their_layer_and_are_right_in_an_f32_cache() {
    let big = 2_f32.powi(18);
    for (name, device) in ["llama", "gemma2"]
        .into_iter()
        .flat_map(|name| devices_for(name == "gemma2").into_iter().map(move |device| (name, device)))
    {
        let scaled = case(name).scaled("1.self_attn.v_proj", big).scaled("1.self_attn.o_proj", 1.0 / big);
        let (loader, prompt) =
            (on_cpu(source(scaled.files())).device(device), Prompt::ids(&scaled.expected.prompt_ids[..]));
        let model = loader.load().unwrap();
        for error in [model.generate(&prompt, &greedy(2)).map(drop), model.logits(&prompt).map(drop)] {
            assert_fails(error.clone(), ErrorKind::Numerics, "layer 1 gave");
            assert_fails(error, ErrorKind::Numerics, "--kv-type f32");
        }
        assert_eq!(model.activity().cache_bytes, 0);
        let model = loader.kv_type(KvType::F32).load().unwrap();
        scaled.expected.assert_logits(name, &model.logits(&prompt).unwrap(), Tolerance::FLOAT);
    }
}

#[test]
fn activations_beyond_f16_give_the_f32_answer_with_a_warning_only_where_a_kernel_has_failed() {
    let big = 2_f32.powi(17);
    let queries = case("mistral").scaled("0.self_attn.q_proj", big).scaled("0.self_attn.k_proj", 1.0 / big);
    // A software GPU has no matrix units, which alone round queries.
    for (scaled, is_chosen) in [(case("gemma3-overflow"), true), (queries, false)] {
        for device in devices_for(is_chosen) {
            let model = on_cpu(source(scaled.files())).device(device).load().unwrap();
            let reply =
                model.generate(Prompt::ids(&scaled.expected.prompt_ids[..]), &greedy(24).profile(true)).unwrap();
            scaled.expected.assert_greedy(scaled.name, &reply.token_ids, Tolerance::FLOAT);
            let rounds_queries = reply.profile.unwrap().runs.iter().any(|run| run.kernel.starts_with("prefill_units"));
            assert_eq!(
                reply.warnings.len(),
                usize::from(rounds_queries && scaled.name == "mistral"),
                "{:?}",
                reply.warnings
            );
        }
    }
}

#[test]
fn verify_names_the_stage_of_a_wrong_kernel_and_blames_no_other() {
    let some_wrong: fn(&mut [f32]) = |row| row.iter_mut().rev().take(4).for_each(|value| *value *= 1.5);
    let planted = [
        ("llama", "0.self_attn.attention", 0, Stage::AttnOut),
        ("llama", "1.self_attn.q_proj", 1, Stage::VProj),
        ("llama", "0.mlp.down_proj", 0, Stage::FfnOut),
        ("gemma3", "1.mlp.gate_proj", 1, Stage::FfnAct),
        ("qwen35", "0.linear_attn.delta", 0, Stage::LinearCoreOut),
    ];
    let on_gpu = devices().into_iter().skip(1).map(|device| (planted[0], device));
    for ((name, op, layer, stage), device) in planted.map(|planted| (planted, Device::Cpu)).into_iter().chain(on_gpu) {
        let report = Faulty::of(name, op, some_wrong).plant(tiny(name).device(device)).verify().unwrap();
        let mut failures = report.checks.iter().filter(|check| !check.is_ok());
        assert!(failures.all(|check| (check.layer, check.stage) == (Some(layer), Some(stage))), "{report}");
        let text = report.to_string();
        assert!(text.contains(&format!("layer {layer}, stage {stage}")) && text.contains("FAILED"), "{text}");
        assert!(
            text.contains(&report.device.name) && text.contains(report.device.driver.as_deref().unwrap_or_default())
        );
    }
}

#[test]
fn sound_devices_pass_with_every_kind_of_model() {
    let decoders = blueshift_testkit::cases().map(|case| on_cpu(source(case.files())));
    let encoders = ["bert", "embedding-gemma"].map(|name| on_cpu(source(embedder(name).files())));
    let on_gpu = [(tiny("qwen35-moe"), false), (tiny("qwen35"), true), (encoders[0].clone(), true)];
    let on_gpu =
        on_gpu.into_iter().filter(|(_, is_chosen)| gpu_takes(*is_chosen)).map(|(it, _)| it.device(Device::Gpu));
    for loader in decoders.chain(encoders.clone()).chain(on_gpu) {
        let report = loader.verify().unwrap();
        assert!(report.first_failure().is_none() && report.checks.len() > 30, "{report}");
    }
}

#[test]
fn the_self_check_takes_every_kernel() {
    let kernels = |loader: Loader| {
        let report = loader.threads(1).self_check().unwrap();
        assert_eq!(report.first_failure(), None);
        Vec::from_iter(report.checks.iter().flat_map(|check| check.kernel.split([' ', '+']).map(String::from)))
    };
    let on_cpu = kernels(Loader::new("").device(Device::Cpu));
    let wanted = "embed norm stream tiles attention conv delta scan route mix draw Q2_K IQ4_XS MXFP4 FP8";
    wanted.split(' ').for_each(|kernel| assert!(on_cpu.contains(&kernel.into()), "{kernel}"));

    if gpu_takes(false) {
        let on_gpu = kernels(Loader::new("").device(Device::Gpu));
        let wanted = "embed norm matvec matmul_thin planes store decode split combine conv delta scan route sort mix \
                      join supply elementwise reduce adjust mask peaks draw matmul prefill";
        wanted.split(' ').for_each(|kernel| assert!(on_gpu.contains(&kernel.into()), "{kernel}"));
    }
}

#[test]
fn two_versions_of_a_model_are_compared_as_their_logits_say() {
    let (reference, tokens) = (tiny("llama").load().unwrap(), ids(1, 12));
    let rounded = tiny("llama").quantize(WeightType::Q4_0).load().unwrap();
    let (mut error, mut divergence, mut agreement) = (0.0, 0.0, 0.0);
    for len in 1..=tokens.len() {
        let [p, q] = [&reference, &rounded].map(|model| model.logits(Prompt::ids(&tokens[..len])).unwrap());
        let odds = |logits: &[f32]| {
            Vec::from_iter(logits.iter().map(|x| x.exp() / logits.iter().map(|x| x.exp()).sum::<f32>()))
        };
        let top = |logits: &[f32]| (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
        error += relative_l2(&q, &p) / 12.0;
        divergence += odds(&p).iter().zip(odds(&q)).map(|(p, q)| p * (p / q).ln()).sum::<f32>() / 12.0;
        agreement += f32::from(top(&p) == top(&q)) / 12.0;
    }
    let comparison = reference.compare(&rounded, Prompt::ids(&tokens[..])).unwrap();
    let found = [comparison.logit_error, comparison.kl_divergence, comparison.top_token_agreement];
    assert!(found.iter().zip([error, divergence, agreement]).all(|(a, b)| (a - b).abs() < 0.1 * b), "{comparison:?}");
    assert!(comparison.layer_errors.iter().all(|&error| error > 0.01));

    let same = reference.compare(&reference, Prompt::ids(&tokens[..])).unwrap();
    assert_eq!((same.max_kl_divergence, same.layer_errors[0], same.top_token_agreement), (0.0, 0.0, 1.0));
    assert_fails(reference.compare(&tiny("mamba").load().unwrap(), "Hi"), ErrorKind::Input, "two versions of one");
}
