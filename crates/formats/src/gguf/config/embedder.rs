//! Pooling, and the dense layers after it.

use super::Keys;
use crate::{Dense, Embedder, Error, Pooling, Result, Squash, table::Tensors};

pub const POOLING: &str = "pooling_type";

/// By their numbers in GGUF.
const POOLINGS: [(u32, Pooling); 3] = [(1, Pooling::Mean), (2, Pooling::Cls), (3, Pooling::Last)];
const RANK: u32 = 4;

/// The file does not say whether vectors are normalised, nor what a score passes. This does as llama.cpp does.
pub(super) fn read(keys: &Keys, bidirectional: bool, tensors: &Tensors) -> Result<Option<Embedder>> {
    let has = |module: &str, kind: &str| tensors.contains_key(&format!("{module}.{kind}"));
    let pooling = match keys.nonzero::<u32>(POOLING)? {
        number if keys.architecture == "bert" && (number == Some(RANK) || has(&module(true, 1), "weight")) => {
            return Ok(Some(Embedder::classifier(Squash::Identity)));
        }
        None if bidirectional => Pooling::Mean,
        None => return Ok(None),
        Some(number) => {
            let unknown = || Error::unimplemented(format!("the {POOLING} {number} in a {} model", keys.architecture));
            POOLINGS.into_iter().find(|&(known, _)| known == number).ok_or_else(unknown)?.1
        }
    };
    let modules = (0..).map(|index| module(false, index)).take_while(|module| has(module, "weight"));
    let dense = modules.map(|module| Dense { biased: has(&module, "bias"), squash: Squash::Identity }).collect();
    Ok(Some(Embedder { dense, normalized: true, ..Embedder::pooled(pooling) }))
}

/// The nearest number that GGUF has.
pub fn pooling_number(embedder: &Embedder) -> u32 {
    let known = POOLINGS.into_iter().find(|&(_, known)| known == embedder.pooling);
    if embedder.scores { RANK } else { known.unwrap_or(POOLINGS[0]).0 }
}

/// What GGUF calls a dense layer. The first of sentence-transformers is its module 2.
pub fn module(scores: bool, index: usize) -> String {
    match (scores, index) {
        (true, 0) => "cls".into(),
        (true, 1) => "cls.output".into(),
        _ => format!("dense_{}", index + 2),
    }
}
