//! Settings from a file, in Doppler's JSON.

use std::{fmt, sync::Arc};

use blueshift_preset::{self as preset, Effect, Given, Read, Settings};
use serde_json::Value;

use crate::{Error, ErrorKind, KvType, Message, Options, Probe, Result, Trace, schedule::Policy};

const _: () = assert!(preset::PAGE_TOKENS == blueshift_graph::PAGE_TOKENS as u64);

/// Settings for a model and its replies, merged with all that they extend, and checked. By default there are none.
///
/// ```no_run
/// use blueshift::{Loader, Preset};
///
/// let model = Loader::new("models/qwen3.5").preset(&Preset::load("modes/debug")?).load()?;
/// # Ok::<(), blueshift::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Preset(Arc<preset::Preset>);

/// One value of a [`Preset`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Setting {
    /// Such as `runtime.inference.sampling.topK`.
    pub key: String,
    /// As it was written.
    pub value: Value,
    /// The file or the built-in preset that gave it.
    pub source: String,
    /// Whether it has an effect. If not, it only tunes Doppler's internals.
    pub is_honoured: bool,
}

/// The calls that block.
#[cfg(feature = "native")]
impl Preset {
    /// Reads a built-in preset by its name, or a file, or a URL.
    pub fn load(name: impl AsRef<std::path::Path>) -> Result<Self> {
        Self::read(Given::Name(&name.as_ref().to_string_lossy()))
    }

    /// Reads one from its text. The files that it extends are looked for from the working folder.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::read(Given::Text { label: "the preset", json })
    }

    fn read(given: Given) -> Result<Self> {
        let settings = blueshift_store::Settings::from_env();
        let read = |location: String| {
            let bytes = blueshift_store::read_small(&location, preset::MOST_BYTES as u64 + 1, &settings);
            Box::pin(async { bytes.map_err(std::io::Error::other) }) as _
        };
        pollster::block_on(Self::resolve(given, &read))
    }
}

impl Preset {
    /// For hosts that bring the bytes themselves.
    #[doc(hidden)]
    pub async fn resolve(given: Given<'_>, read: Read<'_>) -> Result<Self> {
        let resolved = preset::resolve(given, read).await.map_err(|error| Error::new(ErrorKind::Input, error))?;
        resolved.notice.iter().for_each(|notice| tracing::warn!("{notice}"));
        Ok(Self(resolved.into()))
    }

    /// Every value that it ends up with, and where that came from.
    pub fn values(&self) -> Vec<Setting> {
        let values = self.0.values.iter().cloned();
        values
            .map(|own| Setting {
                is_honoured: own.effect == Effect::Honoured,
                key: own.key,
                value: own.value,
                source: own.source,
            })
            .collect()
    }

    /// The prompt that it offers, for a caller who has none. A string is one turn of the user's.
    pub fn messages(&self) -> Option<Vec<Message>> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Some(match self.settings().prompt.as_ref()? {
            Value::Array(turns) => {
                turns.iter().map(|turn| Message::new(text(&turn["role"]), text(&turn["content"]))).collect()
            }
            own => vec![Message::user(text(own))],
        })
    }

    /// How it wants keys and values stored, if it says.
    pub fn kv_type(&self) -> Option<KvType> {
        self.settings().cache_is_f32.map(|is_f32| if is_f32 { KvType::F32 } else { KvType::F16 })
    }

    /// How much it wants logged, if it says. The library only emits events, so this is for whoever subscribes to them.
    pub fn log_level(&self) -> Option<tracing::level_filters::LevelFilter> {
        use preset::LogLevel::*;
        use tracing::level_filters::LevelFilter as Filter;
        Some(match self.settings().log_level? {
            Debug => Filter::TRACE,
            Verbose => Filter::DEBUG,
            Info => Filter::INFO,
            Warn => Filter::WARN,
            Error => Filter::ERROR,
            Silent => Filter::OFF,
        })
    }

    /// The file that it wants its trace in, likewise.
    pub fn trace_file(&self) -> Option<&str> {
        self.settings().trace.as_ref()?.file.as_deref()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn policy(&self) -> Policy {
        let (own, usual) = (self.settings(), Policy::default());
        Policy {
            steps_ahead: own.steps_ahead.unwrap_or(usual.steps_ahead),
            most_guesses: own.draft_tokens.unwrap_or(usual.most_guesses),
            is_guarded: own.guard.unwrap_or(usual.is_guarded),
            ..usual
        }
    }

    pub(crate) fn options(&self) -> Options {
        let own = self.settings().clone();
        let probes = own.probes.into_iter().map(|stated| {
            let probe = Probe::new(stated.stage).tokens(stated.tokens).dims(stated.dims);
            let probe = stated.layers.into_iter().fold(stated.id.into_iter().fold(probe, Probe::id), Probe::layers);
            own.probe_decode_steps.into_iter().fold(probe, Probe::max_decode_steps)
        });
        let trace = own.trace.map(|stated| {
            let trace = stated.layers.into_iter().fold(Trace::new(stated.categories), Trace::layers);
            stated.max_decode_steps.into_iter().fold(trace, Trace::max_decode_steps)
        });
        Options {
            max_tokens: own.max_tokens,
            temperature: own.temperature,
            top_k: own.top_k,
            top_p: own.top_p,
            min_p: own.min_p,
            repetition_penalty: own.repetition_penalty,
            repetition_penalty_window: own.repetition_penalty_window,
            presence_penalty: own.presence_penalty,
            frequency_penalty: own.frequency_penalty,
            seed: own.seed,
            stop_strings: own.stop_strings,
            stop_tokens: own.stop_tokens,
            probes: probes.collect(),
            trace,
            profile: own.profile.then_some(true),
            ..Options::default()
        }
    }
}

impl fmt::Debug for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.values.iter().map(|own| (&own.key, &own.value))).finish()
    }
}
