//! Writes a checkpoint as RDRR, with the manifest of Doppler 0.5.1.
//!
//! Doppler's own fields say as much as they can, and our key says the rest. The settings are read back before anything
//! is written, so none can be lost.

mod experts;
mod manifest;
mod rope;
mod settings;
mod stream;
mod tensors;
mod tokenizer;

use serde_json::{Map, Value};
pub(crate) use settings::{blank_inference, inference_of};
pub use stream::{Hashes, shard_name};
use stream::{Item, Stream};

use super::{MANIFEST, config, shards, weights::Entries};
use crate::{Checkpoint, Config, Error, Extent, Result, Tensor, hf::Json};

/// What a manifest says that a checkpoint does not know.
#[derive(Clone, Copy, Debug, Default)]
pub struct Details<'a> {
    /// The model's name, of which its id is made.
    pub name: &'a str,
    /// The tokenizer's files that will lie beside the manifest, each with its name.
    pub tokenizer_files: &'a [(&'a str, String)],
    /// The end tokens that only the tokenizer declares.
    pub end_tokens: &'a [u32],
}

/// A model as RDRR. The caller cuts the [`stream`](Self::stream) into shards, and writes the manifest last.
pub struct Export {
    stream: Stream,
    /// All of the manifest that does not depend on the shards.
    settings: Map<String, Value>,
    beyond_doppler: Vec<&'static str>,
}

/// Lays a checkpoint out. That reads no weight: the bytes are computed when they are read, in any order.
///
/// `store` gets each tensor with its Hugging Face name, and gives what to store of it.
pub fn export(checkpoint: &Checkpoint, details: &Details, store: &dyn Fn(&str, Tensor) -> Tensor) -> Result<Export> {
    let config = tensors::as_stored(checkpoint.config());
    let items = tensors::arrange(checkpoint, &config, store)?;
    let settings = manifest::settings(checkpoint.generation(), &config, details, &items);
    let beyond_doppler = settings::beyond_doppler(&config, &items, &settings);
    let export = Export { stream: Stream::new(items, &config), settings, beyond_doppler };
    if export.read_back()? != config {
        let what = format!("this {} model, with settings that RDRR cannot hold,", config.family);
        return Err(Error::unsupported(what, "use it as it is"));
    }
    Ok(export)
}

impl Export {
    /// The bytes of all tensors.
    pub fn stream(&self) -> &Extent {
        &self.stream.bytes
    }

    /// What takes the stream, in order, to find the hashes of shards of this size. It must be above 0.
    pub fn hashes(&self, shard_bytes: u64) -> Hashes {
        self.stream.hashes(shard_bytes)
    }

    /// The text of `manifest.json`, once `hashes` has had the whole stream.
    pub fn manifest(&self, hashes: Hashes) -> String {
        /// Indented, a manifest with more tensors would near the size that is read.
        const MOST_INDENTED: usize = 20_000;
        let mut manifest = self.settings.clone();
        manifest.extend(self.stream.contents(hashes.shard_bytes, &hashes.finish()));
        let manifest = Value::Object(manifest);
        if self.stream.items.len() > MOST_INDENTED { format!("{manifest}\n") } else { format!("{manifest:#}\n") }
    }

    /// What Doppler itself would refuse or compute otherwise, such as "its family". Empty if it runs the same model.
    pub fn beyond_doppler(&self) -> &[&'static str] {
        &self.beyond_doppler
    }

    /// The config that the reader makes of the manifest.
    fn read_back(&self) -> Result<Config> {
        let mut fields = self.settings.clone();
        fields.extend(self.stream.contents(u64::MAX, &Default::default()));
        let manifest = Json { file: MANIFEST.into(), fields };
        config::refuse_other_kinds(&manifest)?;
        let map = manifest.fields["tensors"].as_object().expect("a map was written");
        config::parse(&manifest, &Entries::parse(&manifest, map, &shards::list(&manifest)?)?)
    }
}

/// A JSON object. The `json!` macro makes far more code.
fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Object(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

/// A number with no more digits than an f32 needs, and with no fraction if it is whole.
fn number(value: f32) -> Value {
    let short = value.to_string().parse().ok().filter(|&short: &f64| short as f32 == value).unwrap_or(value.into());
    if short.fract() == 0.0 && short.abs() < 1e15 { (short as i64).into() } else { short.into() }
}

fn has(items: &[Item], ending: &str) -> bool {
    items.iter().any(|item| item.name.ends_with(ending))
}
