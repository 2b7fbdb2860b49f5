//! Writes a checkpoint as a GGUF file, version 3, laid out as llama.cpp's converter would.

mod file;
mod general;
mod keys;
pub(crate) mod rope;
mod settings;
mod tensors;
mod views;

use std::collections::BTreeMap;

use super::{Metadata, Value};
use crate::{Checkpoint, Error, Extent, Result, Tensor};

/// Keys from several places. A vocabulary is too large to copy.
type Borrowed<'a> = BTreeMap<&'a str, &'a Value>;

/// The whole file. Making it reads no weight: its bytes are computed when they are read, in any order.
///
/// `given` has the tokenizer's keys, and any others that the caller knows better, such as `general.file_type`. A GGUF
/// source also passes on its own tokenizer, name, licence and the like.
///
/// `store` gets each matrix that may be of any type, with its Hugging Face name, and gives what to store of it. That
/// becomes F32 if GGUF has no such type, if its rows end in a partial block, or if the experts of one stack disagree.
pub fn export(checkpoint: &Checkpoint, given: &Metadata, store: &dyn Fn(&str, Tensor) -> Tensor) -> Result<Extent> {
    if checkpoint.config().plan.is_some() {
        return Err(Error::unsupported("a layer plan in GGUF", "use the model as it is, or take the plan out of it"));
    }
    let config = settings::as_stored(checkpoint.config());
    let (mut tensors, is_retyped) = tensors::arrange(checkpoint, &config, store)?;
    let defaults = general::defaults(&tensors);
    let settings = settings::describe(config, &mut tensors)?;

    let mut keys = Borrowed::new();
    let carried = checkpoint.gguf_metadata().into_iter().flat_map(|source| general::carried(source, is_retyped));
    for (key, value) in defaults.iter().chain(settings.iter()).chain(carried).chain(given.iter()) {
        keys.insert(key, value);
    }
    let generation = general::generation(checkpoint.generation(), &keys);
    for (key, value) in generation.iter() {
        keys.insert(key, value);
    }
    Ok(file::write(&keys, &tensors))
}
