//! The families whose folders store a tensor in another form than the back ends use.

use crate::{
    Config, DType, Experts, Family, Result, Tensor,
    stacks::take_stack,
    table::Tensors,
    view::{deinterleave, has_rows, map, transpose},
};

pub(crate) fn rearrange(tensors: &mut Tensors, config: &Config) -> Result<()> {
    match (config.family, &config.experts) {
        (Family::Gpt2, _) => transpose_gpt2(tensors),
        (Family::Mamba | Family::Qwen35 | Family::Qwen35Moe, _) => exponentiate_rates(tensors),
        (Family::GptOss, Some(experts)) => split_gpt_oss(tensors, experts, config.hidden)?,
        (Family::Qwen3VlMoe, Some(experts)) => transpose_experts(tensors, experts, config.hidden)?,
        _ => {}
    }
    Ok(())
}

/// The matrices in GPT-2's layers are `[in, out]`.
fn transpose_gpt2(tensors: &mut Tensors) {
    for (name, tensor) in tensors {
        if name.starts_with("transformer.h.") && tensor.shape.len() == 2 && has_rows(tensor) {
            *tensor = transpose(tensor.clone());
        }
    }
}

/// A decay rate is stored as the logarithm of its size.
fn exponentiate_rates(tensors: &mut Tensors) {
    let logs = tensors.extract_if(.., |name, tensor| name.ends_with(".A_log") && has_rows(tensor));
    let rates: Vec<_> = logs.map(|(name, log)| (name.replace(".A_log", ".A"), map(log, |log| -log.exp()))).collect();
    tensors.extend(rates);
}

/// Qwen3-VL's experts were published as `[in, out]`. As in transformers, only their shape tells.
fn transpose_experts(tensors: &mut Tensors, experts: &Experts, hidden: usize) -> Result<()> {
    let Experts { count, width, .. } = *experts;
    let stacks: [(_, &[_], _, _); 2] =
        [("gate_up_proj", &["gate_proj", "up_proj"], width, hidden), ("down_proj", &["down_proj"], hidden, width)];
    for layer in &experts.layers {
        let path = format!("model.layers.{layer}.mlp.experts");
        for (name, parts, rows, cols) in stacks {
            let (stack, shape) = (format!("{path}.{name}"), [count, cols, parts.len() * rows]);
            if shape[1] == shape[2] || tensors.get(&stack).is_none_or(|stack| stack.shape != shape) {
                continue;
            }
            for (expert, matrix) in take_stack(tensors, &stack, &shape)? {
                let upright = transpose(matrix);
                for (part, first) in parts.iter().zip([0, rows]) {
                    tensors.insert(format!("{path}.{expert}.{part}.weight"), upright.rows(first..first + rows));
                }
            }
        }
    }
    Ok(())
}

/// The rows of gpt-oss's gate and up matrices alternate. Unless they are MXFP4, its experts are `[in, out]`.
fn split_gpt_oss(tensors: &mut Tensors, experts: &Experts, hidden: usize) -> Result<()> {
    let Experts { count, width, .. } = *experts;
    for layer in &experts.layers {
        let path = format!("model.layers.{layer}.mlp.experts");
        for (name, rows, cols) in [("gate_up_proj", 2 * width, hidden), ("down_proj", hidden, width)] {
            let stack = format!("{path}.{name}");
            let is_packed = tensors.get(&stack).is_some_and(|stack| stack.dtype == DType::MXFP4);
            let shape = if is_packed { [count, rows, cols] } else { [count, cols, rows] };
            let upright = |matrix: Tensor| if is_packed { matrix } else { transpose(matrix) };
            let weights =
                take_stack(tensors, &stack, &shape)?.into_iter().map(|(i, matrix)| (i, "weight", upright(matrix)));
            let biases = take_stack(tensors, &format!("{stack}_bias"), &[count, rows])?;
            for (expert, kind, tensor) in weights.chain(biases.into_iter().map(|(i, bias)| (i, "bias", bias))) {
                let named = |name: &str| format!("{path}.{expert}.{name}.{kind}");
                match name {
                    "gate_up_proj" => {
                        tensors.extend(["gate_proj", "up_proj"].map(named).into_iter().zip(deinterleave(&tensor)))
                    }
                    _ => tensors.extend([(named(name), tensor)]),
                }
            }
        }
    }
    Ok(())
}
