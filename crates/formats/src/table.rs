//! Turns a file's table of contents into tensors.
//!
//! Every tensor lies within its file and none overlaps another, so the weights never add up to more than the file.

use std::{collections::BTreeMap, fmt};

use crate::{DType, Error, Extent, Result, Tensor, error::Quoted, folder::part};

/// Tensors by name.
pub(crate) type Tensors<Type = DType> = BTreeMap<String, Tensor<Type>>;

/// A type that a file stores tensors in.
pub(crate) trait Stored: Copy + fmt::Display {
    /// The elements and the bytes of its smallest unit.
    fn unit(self) -> (usize, usize);
}

impl Stored for DType {
    fn unit(self) -> (usize, usize) {
        (self.block_len(), self.block_bytes())
    }
}

/// What a header claims about one tensor.
pub(crate) struct Entry<Type = DType> {
    pub name: String,
    pub dtype: Type,
    /// Outermost axis first.
    pub shape: Vec<u64>,
    /// From the start of the data.
    pub offset: u64,
}

impl<Type: Stored> Entry<Type> {
    /// The stored size, if the shape is one that this machine can index and that whole blocks fill.
    pub fn size_bytes(&self) -> Option<u64> {
        let (block_len, block_bytes) = self.dtype.unit();
        // An empty axis must not hide others that are too long together.
        let len = self.shape.iter().try_fold(1_usize, |len, &axis| len.checked_mul(axis.max(1).try_into().ok()?))?;
        let whole_blocks = self.shape.last().unwrap_or(&1).is_multiple_of(block_len as u64);
        let size = ((len / block_len) as u64).checked_mul(block_bytes as u64).filter(|_| whole_blocks)?;
        Some(if self.shape.contains(&0) { 0 } else { size })
    }
}

/// Adds the tensors of the file `name`, whose data starts at `data_offset`, to `tensors`.
pub(crate) fn locate<Type: Stored>(
    name: &str,
    file: &Extent,
    data_offset: u64,
    mut entries: Vec<Entry<Type>>,
    tensors: &mut Tensors<Type>,
) -> Result<()> {
    // From the end, so that a truncated file is reported with its whole length.
    entries.sort_by_key(|entry| std::cmp::Reverse((entry.offset, entry.size_bytes())));
    let mut next_offset = u64::MAX;
    for entry in entries {
        let invalid = |problem: &str| Error::invalid(name, format!("the tensor {} {problem}", Quoted(&entry.name)));
        let impossible = || invalid(&format!("cannot have the shape {:?} as {}", entry.shape, entry.dtype));
        let size = entry.size_bytes().ok_or_else(impossible)?;
        let data = part(name, file, data_offset.saturating_add(entry.offset), size)?;
        if entry.offset + size > next_offset {
            return Err(invalid("overlaps another"));
        }
        next_offset = entry.offset;
        let tensor =
            Tensor { dtype: entry.dtype, shape: entry.shape.iter().map(|&axis| axis as usize).collect(), data };
        if tensors.insert(entry.name.clone(), tensor).is_some() {
            return Err(invalid("occurs twice"));
        }
    }
    Ok(())
}

/// Takes the tensor `name` out, if it is there. It must have this shape.
pub(crate) fn take(tensors: &mut Tensors, name: &str, shape: &[usize]) -> Result<Option<Tensor>> {
    let Some(tensor) = tensors.remove(name) else { return Ok(None) };
    let problem = || format!("the configuration implies the shape {shape:?}, and it has {:?}", tensor.shape);
    tensor.with_shape(shape).map(Some).ok_or_else(|| Error::invalid_tensor(name, problem()))
}

/// Refuses the type of a tensor, and lists those that its format may use.
pub(crate) fn unsupported_type(tensor: &str, type_name: &str, supported: &[impl Stored]) -> Error {
    let supported: Vec<_> = supported.iter().map(ToString::to_string).collect();
    // A GGUF file mixes types, so its name does not tell which it has.
    let example = if supported.contains(&DType::Q4_K.to_string()) { ", such as its Q4_K_M or Q8_0 file" } else { "" };
    Error::unsupported(
        format!("the type {} of the tensor {}", Quoted(type_name), Quoted(tensor)),
        format!("use a version of the model that has only {}{example}", supported.join(", ")),
    )
}
