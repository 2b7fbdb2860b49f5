//! GGUF's tensor types.

use super::FILE;
use crate::{
    DType, Extent, Result,
    table::{self, Entry, Tensors},
};

/// ggml's types by number; `-` where one was withdrawn.
const TYPE_NAMES: &str = "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS \
    IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 - - - MXFP4 NVFP4 Q1_0";

/// The number of a type, if GGUF has it.
pub(super) fn type_number(dtype: DType) -> Option<u32> {
    let name = dtype.to_string();
    TYPE_NAMES.split(' ').position(|known| known == name).map(|number| number as u32)
}

/// The file's tensors by their GGUF names.
pub(super) fn locate(file: &Extent, data_offset: u64, entries: Vec<Entry<u32>>) -> Result<Tensors> {
    let typed = |Entry { name, dtype: id, shape, offset }| {
        let known = TYPE_NAMES.split(' ').nth(id as usize).filter(|&name| name != "-");
        let type_name = known.map_or_else(|| format!("number {id}"), String::from);
        let stored = || DType::ALL.into_iter().filter(|&dtype| type_number(dtype).is_some());
        match stored().find(|dtype| dtype.to_string() == type_name) {
            Some(dtype) => Ok(Entry { name, dtype, shape, offset }),
            None => Err(table::unsupported_type(&name, &type_name, &stored().collect::<Vec<_>>())),
        }
    };
    let mut tensors = Tensors::new();
    table::locate(FILE, file, data_offset, entries.into_iter().map(typed).collect::<Result<_>>()?, &mut tensors)?;
    Ok(tensors)
}
