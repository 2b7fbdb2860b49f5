//! Whole models against what transformers computes, on every path through the engine.

use std::{env, fs, io::Write, path::PathBuf, sync::Mutex, thread};

use blueshift::{Device, DeviceKind, ErrorKind, KvType, Loader, Message, Model, Prompt, Source, internal::Isa};
use blueshift_testkit::{Expected, GPT2, Missing, PROSE, SMOLLM2, Tolerance, case, cases, full, skip};

use crate::support::{Spy, Watch, gpu_kind, gpu_takes, greedy, on_cpu, source};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    Oracle,
    Cpu,
    Gpu,
    GpuBaseline,
}

/// Rows in a step: the back end's own number, a page, and single tokens.
const CHUNKS: &[Option<usize>] = &[None, Some(64), Some(1)];

/// Checks the logits and the greedy tokens, and gives the error of the logits.
pub fn assert_matches(what: &str, model: &Model, expected: &Expected, tolerance: Tolerance) -> f32 {
    let prompt = Prompt::ids(expected.prompt_ids.clone());
    let logits = model.logits(&prompt).unwrap();
    expected.assert_logits(what, &logits, tolerance);
    model.clear_cache();
    let reply = model.generate(&prompt, &greedy(expected.greedy_ids.len())).unwrap();
    expected.assert_greedy(what, &reply.token_ids, tolerance);
    expected.logit_error(&logits)
}

impl Path {
    pub fn loader(self, source: impl Into<Source>) -> Loader {
        match self {
            Self::Oracle => on_cpu(source).isa(Isa::Scalar),
            Self::Cpu => Loader::new(source).device(Device::Cpu),
            Self::Gpu | Self::GpuBaseline => Loader::new(source).device(Device::Gpu).gpu_baseline(self != Self::Gpu),
        }
    }

    pub fn tolerance(self, model: &Model) -> Tolerance {
        match self {
            Self::Oracle => Tolerance::ORACLE,
            _ if model.info().tensors.iter().any(|tensor| !["F32", "F16", "BF16"].contains(&&*tensor.dtype)) => {
                Tolerance::BLOCKS
            }
            _ => Tolerance::FLOAT,
        }
    }

    /// Whether real models run at a bearable speed, or `None` if the path cannot run at all.
    pub fn is_fast(self) -> Option<bool> {
        match self {
            Self::Oracle | Self::Cpu => Some(self == Self::Cpu),
            Self::Gpu | Self::GpuBaseline => gpu_kind().map(|kind| kind != DeviceKind::SoftwareGpu),
        }
    }

    /// Checks the logits and the greedy tokens for each size of chunk, and gives the largest error of the logits.
    fn check(self, name: &str, (model, spy): &(Model, Spy), expected: &Expected, chunks: &[Option<usize>]) -> f32 {
        let errors = chunks.iter().map(|&rows| {
            spy.watch().rows = rows;
            assert_matches(&format!("{name} on {self:?} in chunks of {rows:?}"), model, expected, self.tolerance(model))
        });
        errors.fold(0.0, f32::max)
    }

    /// The oracle is slow, and a software GPU more so. Unless the slow tests are on, each file gets one size of chunk on
    /// the former, in turn. On the latter it always does.
    fn check_tiny_models(self) {
        let Some(fast) = self.is_fast() else { return };
        let thorough = fast || self == Self::Oracle && full();
        let turns = CHUNKS.chunks(if thorough { CHUNKS.len() } else { 1 }).cycle();
        let files = cases().flat_map(|case| {
            let gguf = case.has_gguf().then(|| (".gguf", Source::gguf(case.gguf().bytes())));
            let sources = [("", source(case.files()))].into_iter().chain(gguf);
            sources.map(move |(suffix, source)| (format!("{}{suffix}", case.name), source, case.expected.clone()))
        });
        let is_due = |name: &str| match self {
            Self::Oracle | Self::Cpu => true,
            Self::Gpu => gpu_takes(["llama-quantized.gguf", "gemma3", "lfm2.gguf"].contains(&name)),
            Self::GpuBaseline => gpu_takes(["llama-quantized.gguf", "lfm2.gguf"].contains(&name)),
        };
        let due = Mutex::new(files.filter(|(name, ..)| is_due(name)).zip(turns));
        let next = || due.lock().unwrap().next();
        // A driver takes longer to compile a tiny model than to run it, and does that on one core.
        let threads = if fast && self != Self::Cpu { thread::available_parallelism().unwrap().get().min(6) } else { 1 };
        thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    while let Some(((name, source, expected), chunks)) = next() {
                        self.check(&name, &Spy::on(self.loader(source), Watch::default()).unwrap(), &expected, chunks);
                    }
                });
            }
        });
    }

    fn check_published(self, id: &str, mut expected: Expected) {
        let Some(fast) = self.is_fast() else { return };
        if !fast && !full() {
            return note(format!("SKIPPED {id} on {self:?}, which is slow here; BLUESHIFT_TEST_FULL=1 runs it"));
        }
        let spied = match Spy::on(self.loader(id), Watch::default()) {
            Err(error) if error.kind() == ErrorKind::Io => return skip(Missing::Setup, &error.to_string()),
            spied => spied.unwrap(),
        };
        let model = &spied.0;
        let prompt = match expected.messages.take() {
            Some(messages) => Prompt::messages(serde_json::from_value::<Vec<Message>>(messages).unwrap()),
            None => Prompt::raw(expected.prompt_text.take().unwrap()),
        };
        assert_eq!(model.tokenize(&prompt).unwrap().ids, expected.prompt_ids);
        if !fast {
            expected.greedy_ids.truncate(3);
            self.check(id, &spied, &expected, &[None]);
            return;
        }
        self.check(id, &spied, &expected, &[None]);
        let reply = model.generate(&prompt, &greedy(expected.greedy_ids.len())).unwrap();
        assert!(reply.token_ids != expected.greedy_ids || Some(reply.text) == expected.greedy_text);

        let recorded = expected.perplexity.unwrap();
        let ids = model.encode(PROSE).unwrap();
        assert_eq!(ids, recorded.ids);
        let scores: Vec<_> = ids.chunks(recorded.window).flat_map(|window| model.score(window).unwrap()).collect();
        let perplexity = (-scores.iter().copied().map(f64::from).sum::<f64>() / scores.len() as f64).exp();
        assert_eq!(scores.len(), recorded.scored_tokens);
        assert!((perplexity / recorded.value - 1.0).abs() < 0.005, "{perplexity} for {}", recorded.value);
    }

    /// `BLUESHIFT_TEST_MODELS` lists folders as `PATH` does. In them, each `X.gguf` with an `X.json` and each folder
    /// with an `expected.json` is checked, unless its family is not one of ours.
    fn check_listed_models(self) {
        let Some(folders) = env::var_os("BLUESHIFT_TEST_MODELS") else {
            return note(format!("No further models to check on {self:?}: BLUESHIFT_TEST_MODELS is not set"));
        };
        let Some(fast) = self.is_fast() else { return };
        let entries = env::split_paths(&folders).flat_map(|folder| fs::read_dir(folder).unwrap());
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        let mut checked = 0;
        for path in paths {
            let is_gguf = path.extension().is_some_and(|extension| extension == "gguf");
            let record = if is_gguf { path.with_extension("json") } else { path.join("expected.json") };
            let Ok(record) = fs::read_to_string(record) else { continue };
            let verdict = match self.loader(&path).inspect() {
                Err(error) if error.kind() == ErrorKind::Unsupported => format!("left out: {error}"),
                Ok(info) if info.parameters > 50_000_000 && !fast && !full() => "left out: too slow".into(),
                _ => {
                    let chunks = if fast { CHUNKS } else { &[None] };
                    let spied = Spy::on(self.loader(&path), Watch::default()).unwrap();
                    let expected = Expected::parse(&record);
                    if let Some(text) = &expected.prompt_text {
                        assert_eq!(spied.0.tokenize(Prompt::raw(text)).unwrap().ids, expected.prompt_ids, "{path:?}");
                    }
                    checked += 1;
                    format!("error {:.2e}", self.check(&path.to_string_lossy(), &spied, &expected, chunks))
                }
            };
            note(format!("{self:?} {}: {verdict}", path.display()));
        }
        assert!(checked > 0, "BLUESHIFT_TEST_MODELS has no model to check");
    }
}

#[test]
fn each_type_of_cache_matches_transformers() {
    for path in [Path::Cpu, Path::Gpu].into_iter().filter(|path| path.is_fast().is_some()) {
        for (kv_type, tolerance) in [(KvType::F32, Tolerance::FLOAT), (KvType::Q8_0, Tolerance::BLOCKS)] {
            let case = case("gemma2");
            let model = path.loader(source(case.files())).kv_type(kv_type).load().unwrap();
            assert_matches(&format!("{kv_type:?} on {path:?}"), &model, &case.expected, tolerance);
        }
    }
}

/// The harness captures `eprintln!`, but not what is written to the handle.
fn note(line: String) {
    _ = std::io::stderr().write_all((line + "\n").as_bytes());
}

macro_rules! on_paths {
    ($($module:ident: $path:expr),*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn tiny_models_match_transformers() {
                $path.check_tiny_models();
            }

            #[test]
            fn smollm2_matches_transformers() {
                $path.check_published(SMOLLM2, Expected::smollm2());
            }

            #[test]
            fn gpt2_matches_transformers() {
                $path.check_published(GPT2, Expected::gpt2());
            }

            #[test]
            fn listed_models_match_their_records() {
                $path.check_listed_models();
            }
        }
    )*};
}
on_paths!(oracle: Path::Oracle, cpu: Path::Cpu, gpu: Path::Gpu, gpu_baseline: Path::GpuBaseline);
