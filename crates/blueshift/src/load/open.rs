//! From files to a graph, by one of the caller's families or else one of ours. Only headers are read.

use std::{collections::BTreeMap, sync::Arc};

use blueshift_formats::{
    Checkpoint, Config, Generation, Mix, Overrides, Quantizer, Raw, Target, adapter::PEFT_SETTINGS, gguf::Metadata,
    rdrr::Check,
};
use blueshift_graph::{Graph, Scope, Value};
use serde::de::DeserializeOwned;

use super::{Files, ModelInfo};
use crate::{Error, ErrorKind, Result, embedding::StoredReadout, family, snapshot::Samples, vision::Vision};

/// A model whose every shape has been checked.
pub struct Opened {
    pub graph: Graph,
    /// A caller's family has none.
    pub config: Option<Config>,
    pub info: ModelInfo,
    pub readout: StoredReadout,
    pub defaults: Generation,
    /// Holds the tokenizer of a GGUF file.
    pub metadata: Option<Metadata>,
    /// Of the tensors as they are stored.
    pub samples: Samples,
    /// Of the hashes that its format has.
    pub checks: Vec<Check>,
    /// The loader adds it.
    pub vision: Option<Vision>,
}

type Describe = Arc<dyn Fn(&Raw) -> Result<Graph> + Send + Sync>;

/// The caller's families, by architecture.
#[derive(Clone, Default)]
pub struct Families(BTreeMap<String, Describe>);

impl Families {
    pub fn add<C: DeserializeOwned>(
        &mut self,
        architecture: String,
        model: impl Fn(&mut Scope, &C) -> family::Result<Value> + Send + Sync + 'static,
    ) {
        let describe = move |raw: &Raw| {
            let settings = raw.settings().map_err(Error::formats)?;
            blueshift_graph::describe(&|name| raw.tensor(name).cloned(), |g| model(g, &settings)).map_err(Error::build)
        };
        self.0.insert(architecture, Arc::new(describe));
    }

    /// `quantize` has the types to give the weights, and the threads that encode them.
    pub async fn open(&self, files: &Files, quantize: Option<(Mix, usize)>, overrides: &Overrides) -> Result<Opened> {
        let wanted = |architecture: &str| self.0.contains_key(architecture);
        let raw = match files {
            _ if self.0.is_empty() => Ok(None),
            Files::Folder(folder) => Raw::from_folder(&**folder, &wanted).await,
            Files::Gguf(parts) => Raw::from_gguf_parts(parts, &wanted).await,
        };
        let Some(mut raw) = raw.map_err(Error::formats)? else {
            return built_in(checkpoint(files).await?.overridden(overrides).map_err(Error::formats)?, quantize);
        };
        if !overrides.is_empty() {
            let message =
                "the preset changes the model, and that takes a built-in family; leave out its overrides and plan";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let samples = Samples::of(raw.tensors());
        if let Some((mix, threads)) = quantize {
            let quantizer = Quantizer::new(&mut raw.tensors(), Some(mix), Target::Memory).threads(threads);
            raw = raw.quantized(&quantizer);
        }

        let graph = self.0[&raw.architecture](&raw)?;
        let mut info = ModelInfo::of_graph(&raw.architecture, &graph, raw.tensors(), raw.metadata.is_some());
        info.context = raw.context().map_or(info.context, |stated| stated.min(info.most_context()));
        let mut defaults = raw.generation;
        defaults.end_tokens.retain(|&id| (id as usize) < info.vocab);
        Ok(Opened {
            graph: graph.optimized(),
            config: None,
            readout: StoredReadout::default(),
            info,
            defaults,
            metadata: raw.metadata,
            samples,
            checks: Vec::new(),
            vision: None,
        })
    }
}

/// The checkpoint in `files`, of which only the headers are read.
pub async fn checkpoint(files: &Files) -> Result<Checkpoint> {
    let checkpoint = match files {
        Files::Folder(folder) => Checkpoint::from_folder(&**folder).await,
        Files::Gguf(parts) => Checkpoint::from_gguf_parts(parts).await,
    };
    if let (Err(blueshift_formats::Error::MissingFile { .. }), Files::Folder(folder)) = (&checkpoint, files)
        && matches!(folder.open(PEFT_SETTINGS).await, Ok(Some(_)))
    {
        let message = "this is a LoRA adapter, not a model; give the model itself, and load the adapter on that";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    checkpoint.map_err(Error::formats)
}

fn built_in(mut checkpoint: Checkpoint, quantize: Option<(Mix, usize)>) -> Result<Opened> {
    let (samples, checks) = (Samples::of(checkpoint.tensors()), checkpoint.checks().to_vec());
    if let Some((mix, threads)) = quantize {
        let quantizer = Quantizer::new(&mut checkpoint.tensors(), Some(mix), Target::Memory).threads(threads);
        checkpoint = checkpoint.quantized(&quantizer);
    }
    let graph = blueshift_models::describe(&checkpoint).map_err(Error::build)?;
    let readout = StoredReadout::find(&checkpoint)?;
    let (info, defaults) = (ModelInfo::new(&checkpoint, &graph, &readout), checkpoint.generation().clone());
    let config = Some(checkpoint.config().clone());
    Ok(Opened {
        graph: graph.optimized(),
        config,
        info,
        readout,
        defaults,
        metadata: checkpoint.into_gguf_metadata(),
        samples,
        checks,
        vision: None,
    })
}
