//! The bytes of a file, in the layout that [`header`](crate::gguf::header) draws.

use std::sync::Arc;

use super::Borrowed;
use crate::{
    Extent,
    gguf::{Value, header::ALIGNMENT, tensors::type_number},
    table::Tensors,
};

const U8: u32 = 0;
const U32: u32 = 4;
const I32: u32 = 5;
const F32: u32 = 6;
const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
const U64: u32 = 10;
const I64: u32 = 11;
const F64: u32 = 12;

/// The one list that llama.cpp takes as bytes.
const CHARACTER_MAP: &str = "tokenizer.ggml.precompiled_charsmap";

/// The header, and then each tensor with its padding. All are of types that GGUF has.
pub(super) fn write(keys: &Borrowed, tensors: &Tensors) -> Extent {
    let mut header = Header(b"GGUF\x03\0\0\0".to_vec());
    header.u64(tensors.len() as u64);
    header.u64(keys.len() as u64);
    for (key, value) in keys {
        let type_id = type_of(value, false);
        header.string(key);
        header.u32(type_id);
        match value {
            Value::Array(bytes) if *key == CHARACTER_MAP => header.array(bytes, U8),
            _ => header.value(value, type_id),
        }
    }

    let zeros = Extent::whole(Arc::new(vec![0; ALIGNMENT as usize]));
    let padding = |size: u64| zeros.slice(0, size.next_multiple_of(ALIGNMENT.into()) - size).expect("a remainder");
    let (mut data, mut offset) = (Vec::new(), 0);
    for (name, tensor) in tensors {
        header.string(name);
        header.u32(tensor.shape.len() as u32);
        tensor.shape.iter().rev().for_each(|&axis| header.u64(axis as u64));
        header.u32(type_number(tensor.dtype).expect("a type that GGUF has"));
        header.u64(offset);
        data.extend([tensor.data.clone(), padding(tensor.data.size())]);
        offset += tensor.data.size().next_multiple_of(ALIGNMENT.into());
    }
    let header = Extent::whole(Arc::new(header.0));
    let gap = padding(header.size());
    data.splice(..0, [header, gap]);
    Extent::joined(data)
}

/// llama.cpp takes each key in one type only: U32 for a lone count, I32 for a list of them, and F32.
fn type_of(value: &Value, is_item: bool) -> u32 {
    match *value {
        Value::Integer(integer) if !is_item && u32::try_from(integer).is_ok() => U32,
        Value::Integer(integer) if i32::try_from(integer).is_ok() => I32,
        Value::Integer(integer) if i64::try_from(integer).is_ok() => I64,
        Value::Integer(_) => U64,
        Value::Float(float) if float.is_nan() || f64::from(float as f32) == float => F32,
        Value::Float(_) => F64,
        Value::Bool(_) => BOOL,
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
    }
}

struct Header(Vec<u8>);

impl Header {
    fn value(&mut self, value: &Value, type_id: u32) {
        match value {
            Value::Integer(integer) if type_id == U8 => self.0.push(*integer as u8),
            Value::Integer(integer) if matches!(type_id, U32 | I32) => self.u32(*integer as u32),
            Value::Integer(integer) => self.u64(*integer as u64),
            Value::Float(float) if type_id == F32 => self.u32((*float as f32).to_bits()),
            Value::Float(float) => self.u64(float.to_bits()),
            Value::Bool(flag) => self.0.push((*flag).into()),
            Value::String(text) => self.string(text),
            Value::Array(items) => {
                // Of two types for the same kind of number, the wider has the higher number, and U64 the wider range.
                let types = items.iter().map(|item| type_of(item, true));
                self.array(items, types.max_by_key(|&id| (id == U64, id)).unwrap_or(STRING));
            }
        }
    }

    fn array(&mut self, items: &[Value], item_type: u32) {
        self.u32(item_type);
        self.u64(items.len() as u64);
        items.iter().for_each(|item| self.value(item, item_type));
    }

    fn string(&mut self, text: &str) {
        self.u64(text.len() as u64);
        self.0.extend_from_slice(text.as_bytes());
    }

    fn u32(&mut self, number: u32) {
        self.0.extend_from_slice(&number.to_le_bytes());
    }

    fn u64(&mut self, number: u64) {
        self.0.extend_from_slice(&number.to_le_bytes());
    }
}
