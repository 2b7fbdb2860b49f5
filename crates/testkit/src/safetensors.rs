//! Writes safetensors files.

use blueshift_formats::Tensor;
use serde_json::json;

/// A tensor of any type that the format has.
pub(crate) struct Stored {
    pub(crate) name: String,
    pub(crate) dtype: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) bytes: Vec<u8>,
}

impl Stored {
    pub(crate) fn new(name: &str, tensor: &Tensor) -> Self {
        let bytes = tensor.data.mapped().expect("a tensor in memory").to_vec();
        Self { name: name.into(), dtype: tensor.dtype.to_string(), shape: tensor.shape.clone(), bytes }
    }
}

/// A file with these tensors, which must be in memory.
pub fn safetensors(tensors: &[(String, Tensor)]) -> Vec<u8> {
    write(&Vec::from_iter(tensors.iter().map(|(name, tensor)| Stored::new(name, tensor))))
}

pub(crate) fn write(tensors: &[Stored]) -> Vec<u8> {
    let mut header = json!({ "__metadata__": { "format": "pt" } });
    let mut data = Vec::new();
    for Stored { name, dtype, shape, bytes } in tensors {
        let start = data.len();
        data.extend_from_slice(bytes);
        header[name] = json!({ "dtype": dtype, "shape": shape, "data_offsets": [start, data.len()] });
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()
}
