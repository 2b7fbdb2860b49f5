//! Models that are split over several GGUF files, named `…-00001-of-00003.gguf` and so on.
//!
//! The first part has the model's metadata. Every part is a whole GGUF file with some of the tensors, and has the keys
//! `split.no`, from zero, `split.count` and `split.tensors.count`.

use std::{fmt, sync::Arc};

use super::{Header, Metadata, tensors};
use crate::{Error, Extent, Folder, Result, Source, error::Quoted, folder, table::Tensors};

/// The file or files of a GGUF model.
#[derive(Clone)]
pub struct Parts {
    /// The only file, or the first of several.
    pub first: Arc<dyn Source>,
    /// The others, if the host can find any. Each is opened by the ending of its name, as `-00002-of-00003.gguf`.
    pub later: Option<Arc<dyn Folder>>,
}

impl Parts {
    /// One file, with no way to others.
    pub fn single(file: Arc<dyn Source>) -> Self {
        Self { first: file, later: None }
    }

    /// What precedes the ending in the name of a part, and the part's number, from one.
    pub fn parse_name(name: &str) -> Option<(&str, u32)> {
        let (stem, ending) = name.split_at_checked(name.len().checked_sub("-00001-of-00003.gguf".len())?)?;
        let (number, count) = (ending.get(1..6)?.parse().ok()?, ending.get(10..15)?.parse().ok()?);
        (ending == Self::ending(number, count)).then_some((stem, number))
    }

    /// How the name of part `number`, from one, ends.
    pub fn ending(number: u32, count: u32) -> String {
        format!("-{number:05}-of-{count:05}.gguf")
    }

    /// Adds the tensors of any later parts to those of the first, whose metadata is given.
    pub(super) async fn add_later(&self, metadata: &Metadata, all: &mut Tensors) -> Result<()> {
        let Some(first) = Place::of(metadata)? else { return Ok(()) };
        for number in 2..=first.count {
            let (name, tensors) = self.read_later(Place { number, ..first }).await?;
            for (tensor_name, tensor) in tensors {
                if all.contains_key(&tensor_name) {
                    let problem = format!("an earlier part also has the tensor {}", Quoted(&tensor_name));
                    return Err(Error::invalid(&name, problem));
                }
                all.insert(tensor_name, tensor);
            }
        }
        if all.len() != first.tensors {
            let problem = format!("its parts have {} tensors, and should have {}", all.len(), first.tensors);
            return Err(Error::invalid("the split GGUF model", problem));
        }
        Ok(())
    }

    /// What errors call a part, and its tensors.
    async fn read_later(&self, expected: Place) -> Result<(String, Tensors)> {
        let ending = Self::ending(expected.number, expected.count);
        let name = format!("the part that ends in {ending}");
        let file = match &self.later {
            Some(later) => folder::open(&**later, &ending).await.map_err(|error| about(&name, error))?,
            None => None,
        };
        let file = file.ok_or(Error::MissingPart { number: expected.number, count: expected.count })?;
        let (metadata, tensors) = read_file(&file).await.map_err(|error| about(&name, error))?;
        match Place::of(&metadata).map_err(|error| about(&name, error))? {
            Some(place) if place == expected => Ok((name, tensors)),
            Some(place) => Err(Error::invalid(&name, format!("it is {place}, and should be {expected}"))),
            None => Err(Error::invalid(&name, "it is no part of a split model")),
        }
    }
}

/// Refuses a later part, which has none of the model's metadata.
pub(super) fn require_first(metadata: &Metadata) -> Result<()> {
    match Place::of(metadata)? {
        Some(Place { number: number @ 2.., count, .. }) => Err(Error::LaterPart { number, count }),
        _ => Ok(()),
    }
}

/// What a part says of itself.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    /// From one.
    number: u32,
    count: u32,
    /// In all parts together.
    tensors: usize,
}

impl Place {
    /// `None` for a whole model. One that was merged from parts has a count of zero.
    fn of(metadata: &Metadata) -> Result<Option<Self>> {
        let Some(count @ 2..) = metadata.get::<u32>("split.count")? else { return Ok(None) };
        let number = metadata.require::<u32>("split.no")?.saturating_add(1);
        Ok(Some(Self { number, count, tensors: metadata.require("split.tensors.count")? }))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "part {} of {} of a model with {} tensors", self.number, self.count, self.tensors)
    }
}

async fn read_file(file: &Extent) -> Result<(Metadata, Tensors)> {
    let Header { metadata, tensors, data_offset } = Header::read(file).await?;
    Ok((metadata, tensors::locate(file, data_offset, tensors)?))
}

/// Makes an error name the part that it is about.
fn about(part: &str, mut error: Error) -> Error {
    match &mut error {
        Error::Io { file, .. }
        | Error::LfsPointer { file }
        | Error::Truncated { file, .. }
        | Error::Invalid { file, .. } => *file = part.into(),
        Error::Unsupported { what, .. } => *what = format!("in {part}, {what}"),
        _ => {}
    }
    error
}
