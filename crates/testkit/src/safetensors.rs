//! Writes safetensors files.

use blueshift_formats::Tensor;
use serde_json::json;

/// A file with these tensors, which must be in memory.
pub fn safetensors(tensors: &[(String, Tensor)]) -> Vec<u8> {
    let mut header = json!({ "__metadata__": { "format": "pt" } });
    let mut data = Vec::new();
    for (name, tensor) in tensors {
        let start = data.len();
        data.extend_from_slice(tensor.data.mapped().expect("a tensor in memory"));
        header[name] =
            json!({ "dtype": tensor.dtype.to_string(), "shape": tensor.shape, "data_offsets": [start, data.len()] });
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()
}
