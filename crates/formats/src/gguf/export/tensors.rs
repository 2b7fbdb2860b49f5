//! A checkpoint's tensors under GGUF's names, and in its order of rows and columns.

use std::cell::Cell;

use super::views::affine;
use crate::{
    Checkpoint, Config, DType, Error, Extent, Family, Result, Tensor,
    gguf::{config::own::is_close, names, tensors::type_number},
    order::reordered,
    table::Tensors,
    view::{decoded, has_rows},
};

/// The matrices that llama.cpp takes only as F32, like all vectors.
const UNROUNDED: [&str; 7] =
    ["ffn_gate_inp", "ffn_gate_inp_shexp", "position_embd", "token_types", "ssm_conv1d", "shortconv.conv", "ssm_a"];

/// The norms whose weights never have an offset.
const PLAIN_NORMS: [&str; 3] = ["ssm_norm", "attn_q_a_norm", "attn_kv_a_norm"];

/// The tensors for a file with the config `stored`, and whether any has changed its type.
pub(super) fn arrange(
    checkpoint: &Checkpoint,
    stored: &Config,
    store: &dyn Fn(&str, Tensor) -> Tensor,
) -> Result<(Tensors, bool)> {
    let arranger = Arranger { checkpoint, stored, store, is_retyped: Cell::new(false) };
    let mut tensors = Tensors::new();
    for (name, source) in names::all(stored) {
        let tensor = arranger.tensor(&name, &source)?;
        tensors.insert(name, tensor);
    }
    Ok((tensors, arranger.is_retyped.get()))
}

struct Arranger<'a> {
    checkpoint: &'a Checkpoint,
    stored: &'a Config,
    store: &'a dyn Fn(&str, Tensor) -> Tensor,
    is_retyped: Cell<bool>,
}

impl Arranger<'_> {
    /// The tensor that GGUF calls `name`, and Hugging Face `source`.
    fn tensor(&self, name: &str, source: &str) -> Result<Tensor> {
        let in_layer = name.strip_prefix("blk.").and_then(|rest| rest.split_once('.'));
        let module = in_layer.map_or(name, |(_, rest)| rest).trim_end_matches(".weight").trim_end_matches(".bias");
        let kind = if name.ends_with(".bias") { "bias" } else { "weight" };

        let part = |source: String| self.part(&source, module);
        match (source.split_once(".experts."), &self.stored.experts) {
            (Some((path, matrix)), Some(experts)) => {
                let matrix = matrix.trim_end_matches("_bias");
                stack(source, experts.count, &|expert| part(format!("{path}.experts.{expert}.{matrix}.{kind}")))
            }
            _ if matches!(module, "attn_k_b" | "attn_v_b") => {
                let path = source.trim_end_matches(".weight");
                stack(source, self.stored.heads, &|head| part(format!("{path}.{head}.weight")))
            }
            _ => part(source.into()),
        }
    }

    /// One of the checkpoint's tensors as it is stored.
    fn part(&self, name: &str, module: &str) -> Result<Tensor> {
        let source = self.checkpoint.tensor(name).filter(|tensor| has_rows(tensor) && tensor.shape.len() <= 3);
        let source = source.ok_or_else(|| Error::invalid_tensor(name, "it is missing, or has no usable shape"))?;
        let is_fixed = source.shape.len() == 1 || UNROUNDED.contains(&module) || module.ends_with("_norm");
        let tensor = match source.shape[..] {
            [channels, 1, taps] => decoded(source.clone(), &[channels, taps]),
            _ if is_fixed => as_f32(source.clone()),
            _ => source.clone(),
        };
        let tensor = reordered(name, self.rescaled(tensor, module), self.checkpoint.config(), self.stored);
        let tensor = tensor.ok_or_else(|| Error::invalid_tensor(name, "its shape does not fit the configuration"))?;

        let tensor = if is_fixed { tensor } else { (self.store)(name, tensor) };
        let has_whole_blocks = tensor.shape.last().is_some_and(|cols| cols.is_multiple_of(tensor.dtype.block_len()));
        let tensor = if has_whole_blocks && type_number(tensor.dtype).is_some() { tensor } else { as_f32(tensor) };
        self.is_retyped.set(self.is_retyped.get() || tensor.dtype != source.dtype);
        Ok(tensor)
    }

    /// With the offset of a norm in it, and any scale of the scores that GGUF has no key for.
    fn rescaled(&self, tensor: Tensor, module: &str) -> Tensor {
        let Config { family, norm_offset, attention_scale, .. } = *self.checkpoint.config();
        let plus = if module.ends_with("_norm") && !PLAIN_NORMS.contains(&module) { norm_offset } else { 0.0 };
        let times = match (family, module) {
            (Family::Gemma2, "attn_q") | (Family::Gemma3, "attn_q_norm") => {
                attention_scale / self.stored.attention_scale
            }
            _ => 1.0,
        };
        if plus == 0.0 && is_close(times, 1.0) { tensor } else { affine(tensor, plus, times) }
    }
}

fn as_f32(tensor: Tensor) -> Tensor {
    if tensor.dtype == DType::F32 { tensor } else { decoded(tensor.clone(), &tensor.shape) }
}

/// One tensor of the matrices of all experts or heads.
fn stack(name: &str, count: usize, part: &dyn Fn(usize) -> Result<Tensor>) -> Result<Tensor> {
    let mut parts = (0..count).map(part).collect::<Result<Vec<_>>>()?;
    if parts.iter().any(|part| part.shape != parts[0].shape) {
        return Err(Error::invalid_tensor(name, "its parts differ in shape"));
    }
    if parts.iter().any(|part| part.dtype != parts[0].dtype) {
        parts = parts.into_iter().map(as_f32).collect();
    }
    let (dtype, shape) = (parts[0].dtype, [&[count], &parts[0].shape[..]].concat());
    Ok(Tensor { dtype, shape, data: Extent::joined(parts.into_iter().map(|part| part.data)) })
}
