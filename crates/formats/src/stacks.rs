//! Takes apart the tensors that hold a matrix for each expert or each head, so that every matrix has a name.

use crate::{
    Config, Experts, Latent, Layer, Result, Tensor,
    table::{Tensors, take},
    view::transpose,
};

/// Splits the stacks that `tensors` has. What is missing is left for the model's description to report.
pub(crate) fn split(tensors: &mut Tensors, config: &Config) -> Result<()> {
    for (i, layer) in config.layers.iter().enumerate() {
        if let Some(experts) = config.experts_in(i) {
            split_experts(tensors, &format!("model.layers.{i}.mlp.experts"), experts, config.hidden)?;
        }
        if let Layer::Latent(latent) = layer {
            split_heads(tensors, &format!("model.layers.{i}.self_attn"), latent, config)?;
        }
    }
    Ok(())
}

fn split_experts(tensors: &mut Tensors, path: &str, experts: &Experts, hidden: usize) -> Result<()> {
    let Experts { count, width, .. } = *experts;
    for (name, [rows, cols]) in [("gate", [width, hidden]), ("up", [width, hidden]), ("down", [hidden, width])] {
        for (expert, weight) in take_stack(tensors, &format!("{path}.{name}_proj"), &[count, rows, cols])? {
            tensors.insert(format!("{path}.{expert}.{name}_proj.weight"), weight);
        }
        for (expert, bias) in take_stack(tensors, &format!("{path}.{name}_proj_bias"), &[count, rows])? {
            tensors.insert(format!("{path}.{expert}.{name}_proj.bias"), bias);
        }
    }
    for (expert, both) in take_stack(tensors, &format!("{path}.gate_up_proj"), &[count, 2 * width, hidden])? {
        tensors.insert(format!("{path}.{expert}.gate_proj.weight"), both.rows(0..width));
        tensors.insert(format!("{path}.{expert}.up_proj.weight"), both.rows(width..2 * width));
    }
    Ok(())
}

/// The keys' matrices are applied to the queries, and so transposed. Newer GGUF files have done that already.
fn split_heads(tensors: &mut Tensors, path: &str, latent: &Latent, config: &Config) -> Result<()> {
    let Latent { rank, value_dim, ref rope, .. } = *latent;
    let (heads, key_dim) = (config.heads, config.head_dim - rope.dims);
    for (name, [rows, cols]) in [("k_b_proj", [rank, key_dim]), ("v_b_proj", [value_dim, rank])] {
        for (head, weight) in take_stack(tensors, &format!("{path}.{name}.weight"), &[heads, rows, cols])? {
            tensors.insert(format!("{path}.{name}.{head}.weight"), weight);
        }
    }
    let rows = key_dim + value_dim;
    if let Some(both) = take(tensors, &format!("{path}.kv_b_proj.weight"), &[heads * rows, rank])? {
        for (head, first) in (0..heads).map(|head| (head, head * rows)) {
            tensors.insert(format!("{path}.k_b_proj.{head}.weight"), transpose(both.rows(first..first + key_dim)));
            tensors.insert(format!("{path}.v_b_proj.{head}.weight"), both.rows(first + key_dim..first + rows));
        }
    }
    Ok(())
}

/// Takes a stack of this shape out, and gives its parts with their numbers: none if it is not there.
pub(crate) fn take_stack(tensors: &mut Tensors, name: &str, shape: &[usize]) -> Result<Vec<(usize, Tensor)>> {
    let stack = take(tensors, name, shape)?;
    let part = |stack: &Tensor, index| Some((index, stack.at(index).with_shape(&shape[1..])?));
    Ok(stack.iter().flat_map(|stack| (0..shape[0]).filter_map(move |index| part(stack, index))).collect())
}
