//! A model's bytes in another format. Nothing here reads a weight or writes a file, so a browser can use it too.

use blueshift_formats::{Checkpoint, Extent, Quantizer, Target, gguf, rdrr};
use blueshift_text::{
    Tokenizer,
    export::{self, Origin},
};

use super::WeightType;
use crate::{Error, ErrorKind, Result, embedding::StoredReadout, load::Files};

/// A model, and the types that it is to have.
pub struct Conversion<'a> {
    /// Where its tokenizer is.
    pub files: &'a Files,
    /// Opened from `files`. Its hashes, if it has any, are the caller's to check.
    pub checkpoint: &'a Checkpoint,
    /// `None` keeps each tensor's type.
    pub weight_type: Option<WeightType>,
    /// The modules to leave alone.
    pub keep: &'a [String],
}

/// What an RDRR folder holds.
pub struct Rdrr {
    /// The shards and the manifest.
    pub export: rdrr::Export,
    /// The tokenizer's files, each with its name.
    pub files: Vec<(&'static str, String)>,
}

impl Conversion<'_> {
    /// A whole GGUF file, whose bytes are computed when they are read.
    pub async fn gguf(&self) -> Result<Extent> {
        let quantizer = self.quantizer(Target::Gguf)?;
        let mut keys = export::gguf_keys(self.origin(), self.checkpoint.config().vocab).await.map_err(Error::text)?;
        // The types in a mixed file do not show which recipe made it.
        match self.weight_type {
            Some(WeightType::Q4_K_M) => keys.insert("general.file_type", 15),
            Some(WeightType::Q5_K_M) => keys.insert("general.file_type", 17),
            _ => {}
        }
        gguf::export(self.checkpoint, &keys, &|name, tensor| quantizer.apply(name, tensor)).map_err(Error::formats)
    }

    /// An RDRR folder for a model of this name.
    pub async fn rdrr(&self, name: &str) -> Result<Rdrr> {
        let quantizer = self.quantizer(Target::Rdrr)?;
        let tokenizer = match self.origin() {
            Origin::Folder(folder) => Tokenizer::from_folder(folder).await,
            Origin::Gguf(metadata) => Tokenizer::from_gguf(metadata),
        };
        let end_tokens = tokenizer.map_err(Error::text)?.map_or(Vec::new(), |it| it.end_tokens().to_vec());
        let files = export::folder_files(self.origin()).await.map_err(Error::text)?;
        let details = rdrr::Details { name, tokenizer_files: &files, end_tokens: &end_tokens };
        let export = rdrr::export(self.checkpoint, &details, &|name, tensor| quantizer.apply(name, tensor));
        Ok(Rdrr { export: export.map_err(Error::formats)?, files })
    }

    fn quantizer(&self, target: Target) -> Result<Quantizer> {
        // What would not load is not worth writing.
        blueshift_models::describe(self.checkpoint).map_err(Error::build)?;
        StoredReadout::find(self.checkpoint)?;
        let mut quantizer =
            Quantizer::new(&mut self.checkpoint.tensors(), self.weight_type.map(WeightType::mix), target);
        if let Some(module) = self.keep.iter().find(|module| !quantizer.keep(self.checkpoint, module)) {
            let message = format!(
                "there is no module {module:?} to keep; give whole words of a name that `inspect --tensors` lists, \
                 such as lm_head or layers.0"
            );
            return Err(Error::new(ErrorKind::Input, message));
        }
        Ok(quantizer)
    }

    fn origin(&self) -> Origin<'_> {
        match self.files {
            Files::Folder(folder) => Origin::Folder(&**folder),
            Files::Gguf(_) => Origin::Gguf(self.checkpoint.gguf_metadata().expect("the checkpoint is of these files")),
        }
    }
}
