//! The two matrices that change one of a model's, and how they are found among a file's tensors.

use std::{collections::BTreeMap, ops::Range};

use sha2::{Digest, Sha256};

use super::refusal;
use crate::{Error, Quoted, Result, Tensor, hf::names::of_text_model, table::Tensors, view::has_rows};

/// The highest rank of a pair.
pub const MOST_RANK: usize = 1024;
/// A model with 126 layers has under 1,000 matrices outside its experts.
const MOST_PAIRS: usize = 4096;

/// Parts of a name that mark what no pair can change, as Hugging Face and GGUF spell them.
const OUT_OF_REACH: [(&[&str], &str); 4] = [
    (&["embed_tokens", "embeddings", "wte", "wpe", "token_embd", "position_embd"], "an embedding"),
    (&["experts", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps", "ffn_gate_up_exps"], "the experts"),
    (&["kv_b_proj", "attn_kv_b", "attn_k_b", "attn_v_b"], "the heads of latent attention"),
    (&["conv1d", "ssm_conv1d"], "a convolution"),
];

/// Adds `factor · B · A` to a matrix. Its values are still unread.
#[derive(Clone, Debug)]
pub struct Pair {
    /// The name of that matrix, with no `.weight`.
    pub matrix: String,
    /// The rows that it changes, if they are only one of the projections that the matrix holds.
    pub part: Option<Range<usize>>,
    /// `[rank, in]`.
    pub(super) a: Tensor,
    /// `[out, rank]`.
    pub(super) b: Tensor,
    pub(super) factor: f64,
}

impl Pair {
    /// The width between its two matrices.
    pub fn rank(&self) -> usize {
        self.a.shape[0]
    }

    /// `[out, in]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.b.shape[0], self.a.shape[1]]
    }

    /// Refuses it unless the model's matrix, which has the shape `due`, is the one that it was made for.
    pub fn require_shape(&self, due: [usize; 2]) -> Result<()> {
        let (matrix, found) = (Quoted(&self.matrix), self.shape());
        let problem = || format!("its pair for {matrix} has the shape {found:?}, and the model needs {due:?}");
        if found == due { Ok(()) } else { Err(Error::OtherBase { problem: problem() }) }
    }

    /// `A`, and `B` times the factor. Both are finite, and are added to `fingerprint`.
    pub async fn read(&self, fingerprint: &mut Fingerprint) -> Result<[Vec<f32>; 2]> {
        let a = self.a.to_f32().await.map_err(Error::io("the adapter"))?;
        let mut b = self.b.to_f32().await.map_err(Error::io("the adapter"))?;
        b.iter_mut().for_each(|value| *value *= self.factor as f32);
        if !a.iter().chain(&b).all(|value| value.is_finite()) {
            return Err(self.invalid("it has values that are NaN or infinite"));
        }
        fingerprint.add(self, [&a, &b]);
        Ok([a, b])
    }

    /// Gives it the usual factor, or that of rsLoRA (Kalajdzievski, 2023), once its matrices are seen to have `rank`.
    pub(super) fn scale(&mut self, rank: usize, alpha: f64, is_stabilized: bool) -> Result<()> {
        let (a, b) = (&self.a.shape, &self.b.shape);
        if [a[0], b[1]] != [rank; 2] {
            return Err(self.invalid(format!("the shapes {a:?} and {b:?} are not those of the rank {rank}")));
        }
        if rank > MOST_RANK {
            return Err(refusal(format!("the rank {rank}, which is over {MOST_RANK},")));
        }
        self.factor = alpha / if is_stabilized { (rank as f64).sqrt() } else { rank as f64 };
        Ok(())
    }

    pub(super) fn invalid(&self, problem: impl std::fmt::Display) -> Error {
        Error::invalid(&format!("the adapter's pair for {}", Quoted(&self.matrix)), problem)
    }

    /// The error for a pair whose matrix the model does not have.
    pub fn homeless(&self) -> Error {
        Error::OtherBase { problem: format!("it changes {}, and the model has no such matrix", Quoted(&self.matrix)) }
    }
}

/// The SHA-256 of the pairs that were read. Saved snapshots store it, so what goes into it must never change.
#[derive(Default)]
pub struct Fingerprint(Sha256);

impl Fingerprint {
    fn add(&mut self, pair: &Pair, halves: [&[f32]; 2]) {
        let ([rows, cols], first_row) = (pair.shape(), pair.part.as_ref().map_or(0, |part| part.start));
        self.0.update(format!("{} {first_row} {rows} {cols} {}\n", pair.matrix, pair.rank()));
        let mut bytes = [0; 4096];
        for values in halves.into_iter().flat_map(|half| half.chunks(1024)) {
            crate::view::put_f32(values.iter().copied(), &mut bytes);
            self.0.update(&bytes[..size_of_val(values)]);
        }
    }

    /// The hash.
    pub fn finish(self) -> [u8; 32] {
        self.0.finalize().into()
    }
}

/// The pairs among `tensors`, with no factor yet, and the names of the tensors that have no effect on text.
pub(super) fn gather(tensors: Tensors) -> Result<(Vec<Pair>, Vec<String>)> {
    let (mut halves, mut unused) = (BTreeMap::<String, [Option<Tensor>; 2]>::new(), Vec::new());
    let has_pair = |module: &str| {
        let start = format!("{module}.lora_");
        tensors.range(start.clone()..).next().is_some_and(|(name, _)| name.starts_with(&start))
    };
    for (name, tensor) in &tensors {
        // With a pair on the head, PEFT also saves the head itself, which it has not trained.
        let is_copy = name.strip_suffix(".base_layer.weight").is_some_and(has_pair);
        if is_copy || of_text_model(&format!("{name}.weight")).is_none() {
            unused.push(name.clone());
            continue;
        }
        let (module, half) = parse(name)?;
        if tensor.shape.len() != 2 || !has_rows(tensor) {
            return Err(refusal(format!("the tensor {}, which is no matrix,", Quoted(name))));
        }
        if halves.entry(module.into()).or_default()[half].replace(tensor.clone()).is_some() {
            return Err(Error::invalid_tensor(name, "it occurs twice, under different names"));
        }
    }
    if !(1..=MOST_PAIRS).contains(&halves.len()) {
        let problem = format!("it changes {} matrices of a text model, not from 1 to {MOST_PAIRS}", halves.len());
        return Err(Error::invalid("the adapter", problem));
    }
    let pair = |(matrix, halves): (String, [Option<Tensor>; 2])| match halves {
        [Some(a), Some(b)] => Ok(Pair { matrix, part: None, a, b, factor: 1.0 }),
        [a, _] => {
            let half = if a.is_some() { "B" } else { "A" };
            Err(Error::invalid("the adapter", format!("its pair for {} lacks the matrix {half}", Quoted(&matrix))))
        }
    };
    Ok((halves.into_iter().map(pair).collect::<Result<_>>()?, unused))
}

/// The module that a tensor changes, and 0 for its `A` or 1 for its `B`.
///
/// PEFT writes `module.lora_A.weight`, and in a raw checkpoint has the adapter's name before the last part. GGUF has
/// `module.weight.lora_a`, and Doppler `module.lora_a` in any case.
fn parse(name: &str) -> Result<(&str, usize)> {
    let (lower, shown) = (name.to_ascii_lowercase(), Quoted(name));
    let has_part = |parts: &[&str]| lower.split('.').any(|part| parts.contains(&part));
    let (module, ending) = lower.rsplit_once(".lora_").unwrap_or_default();
    let half = match ending.split('.').collect::<Vec<_>>()[..] {
        ["magnitude_vector", ..] => return Err(refusal(format!("DoRA, as the tensor {shown} shows,"))),
        _ if lower.ends_with(".bias") => return Err(refusal(format!("a bias of its own, {shown},"))),
        [half @ ("a" | "b")] | [half @ ("a" | "b"), _] | [half @ ("a" | "b"), _, "weight"] => Some(half == "b"),
        _ => None,
    };
    match (OUT_OF_REACH.iter().find(|(parts, _)| has_part(parts)), half) {
        (Some((_, what)), _) => Err(refusal(format!("a change to {what}, {shown},"))),
        (None, Some(is_b)) => Ok((name[..module.len()].trim_end_matches(".weight"), is_b.into())),
        (None, None) => Err(refusal(format!("the tensor {shown}, which is no half of a low-rank pair,"))),
    }
}
