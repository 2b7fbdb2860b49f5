//! Writes GGUF files, version 3, with the value types that llama.cpp's converter uses.

use blueshift_formats::{
    DType, Tensor,
    gguf::{Metadata, Value},
};

/// The parts of a GGUF file, for a test to change before it takes the bytes.
#[derive(Clone, Debug, Default)]
pub struct Gguf {
    /// The keys.
    pub metadata: Metadata,
    /// The tensors, in memory, by their GGUF names.
    pub tensors: Vec<(String, Tensor)>,
}

/// What a header says of a tensor, be it true or not.
pub struct Claim<'a> {
    /// Its GGUF name.
    pub name: &'a str,
    /// Outermost axis first.
    pub shape: Vec<u64>,
    /// Its type's number.
    pub dtype: u32,
    /// From the start of the data.
    pub offset: u64,
}

impl Gguf {
    /// The file.
    pub fn bytes(&self) -> Vec<u8> {
        let alignment: usize = self.metadata.get("general.alignment").ok().flatten().unwrap_or(32).max(1);
        let (mut claims, mut data) = (Vec::new(), Vec::new());
        for (name, tensor) in &self.tensors {
            let shape = tensor.shape.iter().map(|&axis| axis as u64).collect();
            claims.push(Claim { name, shape, dtype: Self::type_number(tensor.dtype), offset: data.len() as u64 });
            data.extend_from_slice(tensor.data.mapped().expect("a tensor in memory"));
            data.resize(data.len().next_multiple_of(alignment), 0);
        }
        let mut out = Self::header(&self.metadata, &claims);
        out.resize(out.len().next_multiple_of(alignment), 0);
        out.append(&mut data);
        out
    }

    /// All that comes before the padding and the data.
    pub fn header(metadata: &Metadata, claims: &[Claim]) -> Vec<u8> {
        let mut out = b"GGUF\x03\0\0\0".to_vec();
        put_len(&mut out, claims.len());
        put_len(&mut out, metadata.iter().count());
        for (key, value) in metadata.iter() {
            put_string(&mut out, key);
            out.extend(type_id(value).to_le_bytes());
            put_value(&mut out, value);
        }
        for Claim { name, shape, dtype, offset } in claims {
            put_string(&mut out, name);
            out.extend((shape.len() as u32).to_le_bytes());
            out.extend(shape.iter().rev().flat_map(|axis| axis.to_le_bytes()));
            out.extend(dtype.to_le_bytes());
            out.extend(offset.to_le_bytes());
        }
        out
    }

    /// What ggml calls a type.
    pub fn type_number(dtype: DType) -> u32 {
        match dtype {
            DType::F32 => 0,
            DType::F16 => 1,
            DType::Q4_0 => 2,
            DType::Q4_1 => 3,
            DType::Q5_0 => 6,
            DType::Q5_1 => 7,
            DType::Q8_0 => 8,
            DType::Q2_K => 10,
            DType::Q3_K => 11,
            DType::Q4_K => 12,
            DType::Q5_K => 13,
            DType::Q6_K => 14,
            DType::Q8_K => 15,
            DType::IQ4_NL => 20,
            DType::IQ4_XS => 23,
            DType::BF16 => 30,
            DType::MXFP4 => 39,
            DType::FP8 => panic!("GGUF has no type for {dtype}"),
        }
    }
}

const U32: u32 = 4;
const I32: u32 = 5;
const U64: u32 = 10;
const I64: u32 = 11;

fn type_id(value: &Value) -> u32 {
    match value {
        Value::Integer(0..=0xffff_ffff) => U32,
        Value::Integer(-0x8000_0000..0) => I32,
        Value::Integer(0..) => U64,
        Value::Integer(_) => I64,
        Value::Float(_) => 6,
        Value::Bool(_) => 7,
        Value::String(_) => 8,
        Value::Array(_) => 9,
    }
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Integer(integer) if type_id(value) >= U64 => out.extend((*integer as u64).to_le_bytes()),
        Value::Integer(integer) => out.extend((*integer as u32).to_le_bytes()),
        Value::Float(float) => out.extend((*float as f32).to_le_bytes()),
        Value::Bool(flag) => out.push((*flag).into()),
        Value::String(text) => put_string(out, text),
        Value::Array(items) => {
            out.extend(items.first().map(type_id).filter(|&id| id != U32).unwrap_or(I32).to_le_bytes());
            put_len(out, items.len());
            items.iter().for_each(|item| put_value(out, item));
        }
    }
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    put_len(out, text.len());
    out.extend_from_slice(text.as_bytes());
}

fn put_len(out: &mut Vec<u8>, len: usize) {
    out.extend_from_slice(&(len as u64).to_le_bytes());
}
