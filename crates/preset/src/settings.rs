//! What a preset asks of the engine.

use blueshift_formats::{Fault, Overrides, Plan, Pooling, Stage, TraceCategory};
use serde_json::Value;

use crate::{keys::Setting, kind::whole, lookup::is_remote, survey::Survey};

/// Doppler's defaults for keys that count only together with others.
const GREEDY_THRESHOLD: f32 = 0.01;
const BATCH_SIZE: usize = 4;
const DRAFT_TOKENS: usize = 5;

/// What a preset asks for. Whatever it leaves open is `None` or empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// A string, or a list of objects whose `role` and `content` are strings.
    pub prompt: Option<Value>,
    /// Whether a prompt goes through the chat template.
    pub chat_template: Option<bool>,
    /// The most tokens in a reply.
    pub max_tokens: Option<usize>,
    /// 0 if the preset's is below its `greedyThreshold`.
    pub temperature: Option<f32>,
    /// 0 is off.
    pub top_k: Option<u32>,
    /// From 0 to 1.
    pub top_p: Option<f32>,
    /// From 0 to 1.
    pub min_p: Option<f32>,
    /// Positive.
    pub repetition_penalty: Option<f32>,
    /// In tokens.
    pub repetition_penalty_window: Option<usize>,
    /// Subtracted once from the logit of a token that the reply has.
    pub presence_penalty: Option<f32>,
    /// Subtracted for each time that it has it.
    pub frequency_penalty: Option<f32>,
    /// Of the draws.
    pub seed: Option<u64>,
    /// Text that ends a reply.
    pub stop_strings: Vec<String>,
    /// Tokens that end it, besides the model's own.
    pub stop_tokens: Vec<u32>,
    /// How hidden states become an embedding.
    pub pooling: Option<Pooling>,
    /// The most tokens in a sequence, if the model has room for as many.
    pub context: Option<usize>,
    /// Whether keys and values are f32, or else f16.
    pub cache_is_f32: Option<bool>,
    /// The most decode steps in flight; 1 is a token at a time.
    pub steps_ahead: Option<usize>,
    /// The most guesses in a draft; 0 is no drafts.
    pub draft_tokens: Option<usize>,
    /// Whether the finiteness guard is on.
    pub guard: Option<bool>,
    /// Whether weights are compared with their hashes.
    pub verify_hashes: Option<bool>,
    /// How much is logged.
    pub log_level: Option<LogLevel>,
    /// The trace, if it is enabled.
    pub trace: Option<Trace>,
    /// The values to show.
    pub probes: Vec<Probe>,
    /// The most decode steps that probes show, with or without a trace.
    pub probe_decode_steps: Option<usize>,
    /// Whether kernels are timed.
    pub profile: bool,
    /// Changes to the model, with any layer plan.
    pub overrides: Overrides,
}

/// How much is logged, from the most to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum LogLevel {
    Debug,
    Verbose,
    Info,
    Warn,
    Error,
    Silent,
}

impl LogLevel {
    pub(crate) const NAMES: [&str; 6] = ["debug", "verbose", "info", "warn", "error", "silent"];

    fn named(name: &Value) -> Option<Self> {
        let index = Self::NAMES.iter().position(|known| name == known)?;
        Some([Self::Debug, Self::Verbose, Self::Info, Self::Warn, Self::Error, Self::Silent][index])
    }
}

/// What to trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// Each once, in the order of [`TraceCategory::ALL`].
    pub categories: Vec<TraceCategory>,
    /// All if `None`.
    pub layers: Option<Vec<usize>>,
    /// No limit if `None`.
    pub max_decode_steps: Option<usize>,
    /// The path to write it to, as it was written. It never comes from a URL.
    pub file: Option<String>,
}

/// Some values of a stage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// A label, as it was written.
    pub id: Option<String>,
    /// Where they are read.
    pub stage: Stage,
    /// All if `None`.
    pub layers: Option<Vec<usize>>,
    /// Positions within a pass, of which the negative count from its end. Never empty.
    pub tokens: Vec<i64>,
    /// Indices within a token's vector.
    pub dims: Vec<usize>,
    /// In place of the stage's own.
    pub category: Option<TraceCategory>,
}

impl Settings {
    pub(crate) fn of(survey: &Survey) -> Result<Self, Fault> {
        use Setting as S;
        let get = |setting| survey.get(setting);
        let flag = |setting| get(setting).as_bool();
        let number = |setting| get(setting).as_f64().map(|number| number as f32);
        let count = |setting| index(get(setting));

        let context = count(S::Context);
        if count(S::CacheWindow).is_some_and(|window| window > 0 && context.is_none_or(|context| window < context)) {
            let problem = "a window shorter than maxSeqLen would change attention; use 0, or set \
                           modelOverrides.attention.slidingWindow";
            return Err(survey.refusal(S::CacheWindow, problem));
        }
        let file = get(S::TraceFile).as_str().map(String::from);
        if file.is_some() && survey.source(S::TraceFile).is_some_and(|source| is_remote(&source.location)) {
            return Err(survey.refusal(S::TraceFile, "a preset from a URL may not name a local file"));
        }

        let prompt = get(S::Prompt).get("messages").unwrap_or(get(S::Prompt));
        let threshold = number(S::GreedyThreshold).unwrap_or(GREEDY_THRESHOLD);
        let max_decode_steps = count(S::TraceSteps).filter(|&steps| steps > 0);
        Ok(Self {
            prompt: (!prompt.is_null()).then(|| prompt.clone()),
            chat_template: flag(S::ChatTemplate),
            max_tokens: count(S::MaxTokens),
            temperature: number(S::Temperature).map(|stated| if stated < threshold { 0.0 } else { stated }),
            top_k: count(S::TopK).map(|tokens| tokens as u32),
            top_p: number(S::TopP),
            min_p: number(S::MinP),
            repetition_penalty: number(S::RepetitionPenalty),
            repetition_penalty_window: count(S::RepetitionWindow),
            presence_penalty: number(S::PresencePenalty),
            frequency_penalty: number(S::FrequencyPenalty),
            seed: whole(get(S::Seed)),
            stop_strings: items(get(S::StopStrings)).iter().filter_map(Value::as_str).map(String::from).collect(),
            stop_tokens: indices(get(S::StopTokens)).into_iter().map(|id| id as u32).collect(),
            pooling: get(S::Pooling).as_str().map(|name| if name == "mean" { Pooling::Mean } else { Pooling::Last }),
            context,
            cache_is_f32: get(S::KvType).as_str().map(|name| name == "f32"),
            steps_ahead: match (count(S::BatchSize), count(S::ReadbackInterval)) {
                _ if flag(S::NoMultiToken) == Some(true) || flag(S::NoCommandBatching) == Some(true) => Some(1),
                (None, None) => None,
                (Some(1), _) => Some(1),
                (size, interval) => Some(size.unwrap_or(BATCH_SIZE).saturating_mul(interval.unwrap_or(1))),
            },
            draft_tokens: match flag(S::Speculates) {
                Some(false) => Some(0),
                Some(true) => count(S::DraftTokens).or(Some(DRAFT_TOKENS)),
                None => count(S::DraftTokens),
            },
            guard: flag(S::Guard),
            verify_hashes: flag(S::VerifyHashes),
            log_level: LogLevel::named(get(S::LogLevel)),
            trace: (flag(S::Traces) == Some(true)).then(|| Trace {
                categories: categories(items(get(S::TraceCategories))),
                layers: layers(get(S::TraceLayers)),
                max_decode_steps,
                file,
            }),
            probes: items(get(S::Probes)).iter().filter_map(probe).collect(),
            probe_decode_steps: max_decode_steps,
            profile: flag(S::Profiler) == Some(true) || flag(S::ProfilesCalls) == Some(true),
            overrides: overrides(survey)?,
        })
    }
}

fn overrides(survey: &Survey) -> Result<Overrides, Fault> {
    let stated = |setting| Some(survey.get(setting)).filter(|json| !json.is_null());
    let mut overrides = stated(Setting::ModelOverrides).map(Overrides::parse).transpose()?.unwrap_or_default();
    overrides.plan = stated(Setting::LayerPlan).map(Plan::parse).transpose()?.or(overrides.plan);
    overrides.normalizes_experts = survey.get(Setting::NormalizesExperts).as_bool();
    Ok(overrides)
}

/// A list that adds none starts from all.
fn categories(selectors: &[Value]) -> Vec<TraceCategory> {
    let selectors = || selectors.iter().filter_map(Value::as_str);
    let adds_none = selectors().all(|selector| selector.starts_with('-'));
    let is_chosen = |category: &TraceCategory| {
        let means = |name: &str| name == "all" || name == category.name();
        (adds_none || selectors().any(means)) && !selectors().filter_map(|it| it.strip_prefix('-')).any(means)
    };
    TraceCategory::ALL.iter().copied().filter(is_chosen).collect()
}

fn probe(json: &Value) -> Option<Probe> {
    let tokens: Vec<_> = items(&json["tokens"]).iter().filter_map(Value::as_f64).map(|at| at as i64).collect();
    Some(Probe {
        id: json["id"].as_str().map(String::from),
        stage: json["stage"].as_str()?.parse().ok()?,
        layers: layers(&json["layers"]),
        tokens: if tokens.is_empty() { vec![0] } else { tokens },
        dims: indices(&json["dims"]),
        category: json["category"].as_str().and_then(|name| name.parse().ok()),
    })
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn index(value: &Value) -> Option<usize> {
    whole(value).map(|index| index as usize)
}

fn indices(list: &Value) -> Vec<usize> {
    items(list).iter().filter_map(index).collect()
}

fn layers(list: &Value) -> Option<Vec<usize>> {
    Some(indices(list)).filter(|layers| !layers.is_empty())
}
