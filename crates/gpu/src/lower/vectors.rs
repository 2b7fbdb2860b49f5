//! A node's small tensors, decoded. They are read before lowering, which cannot wait.

use blueshift_formats::Tensor;
use blueshift_graph::{Attention, Op, Segment};

use crate::{Result, weights::ways};

/// Each is empty if the node has none.
#[derive(Default)]
pub struct Vectors {
    pub factors: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Vectors {
    pub async fn read(op: &Op) -> Result<Self> {
        let (factors, bias) = match op {
            Op::Norm { norm, .. } => (norm.factors().await?, Vec::new()),
            Op::LayerNorm { norm, bias, .. } => (norm.factors().await?, bias.to_f32().await?),
            Op::Linear(linear) => match &linear.norm {
                Some(norm) => (norm.factors().await?, row_biases(&linear.weight.segments, ways(op)).await?),
                None => (Vec::new(), row_biases(&linear.weight.segments, ways(op)).await?),
            },
            Op::Attention(op) => (head_factors(op).await?, Vec::new()),
            Op::Route { routing, .. } => (Vec::new(), optional(&routing.bias).await?),
            Op::Conv(op) => (op.kernel.to_f32().await?, optional(&op.bias).await?),
            Op::Delta(op) => ([op.rate.to_f32().await?, op.interval_bias.to_f32().await?].concat(), Vec::new()),
            Op::Scan(op) => ([op.rate.to_f32().await?, op.skip.to_f32().await?].concat(), Vec::new()),
            _ => Default::default(),
        };
        Ok(Self { factors, bias })
    }
}

async fn optional(tensor: &Option<Tensor>) -> Result<Vec<f32>> {
    let Some(tensor) = tensor else { return Ok(Vec::new()) };
    Ok(tensor.to_f32().await?)
}

/// The factors of the query norm and of the key norm, unless there is neither, and then any sinks.
async fn head_factors(op: &Attention) -> Result<Vec<f32>> {
    let mut all = Vec::new();
    if let Some(either) = op.q_norm.as_ref().or(op.k_norm.as_ref()) {
        for norm in [&op.q_norm, &op.k_norm] {
            all.extend(norm.as_ref().unwrap_or(either).factors().await?);
        }
    }
    all.extend(optional(&op.sinks).await?);
    Ok(all)
}

/// The bias of each row, in the device's order, or nothing if no segment has one.
pub async fn row_biases(segments: &[Segment], ways: usize) -> Result<Vec<f32>> {
    if segments.iter().all(|segment| segment.bias.is_none()) {
        return Ok(Vec::new());
    }
    let mut all = Vec::new();
    for strand in segments.chunks(ways) {
        let first = all.len();
        all.resize(first + strand.len() * strand[0].rows(), 0.0);
        for (way, segment) in strand.iter().enumerate() {
            let Some(bias) = &segment.bias else { continue };
            all[first + way..].iter_mut().step_by(strand.len()).zip(bias.to_f32().await?).for_each(|(to, b)| *to = b);
        }
    }
    Ok(all)
}
