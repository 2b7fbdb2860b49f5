//! The layers that mix a sequence's tokens, and so keep a state.

use blueshift_formats::{Stage, Tensor};

use super::{Result, Scope};
use crate::{Attention, Cache, Conv, Delta, HeadOrder, Norm, Op, Origin, Rope, Scan, Value};

/// The most values that a back end holds at once for one column of a delta net or a scan.
const MAX_STATE_DEPTH: usize = 256;

/// The settings of one attention layer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Heads {
    /// Elements in a head.
    pub head_dim: usize,
    /// Applied to each head of the queries.
    pub q_norm: Option<Norm>,
    /// Applied to each head of the keys.
    pub k_norm: Option<Norm>,
    /// The rotation of queries and keys.
    pub rope: Option<Rope>,
    /// The factor on the scores.
    pub scale: f32,
    /// The bound that a tanh puts on the scaled scores.
    pub cap: Option<f32>,
    /// `[heads]`: one more score in each softmax, whose value is zero.
    pub sinks: Option<Tensor>,
    /// How many keys a row sees, itself included, if not all.
    pub window: Option<usize>,
}

impl Heads {
    /// Plain attention over all earlier keys, with scores divided by `√head_dim`.
    pub fn new(head_dim: usize) -> Self {
        let scale = (head_dim as f64).powf(-0.5) as f32;
        Self { head_dim, q_norm: None, k_norm: None, rope: None, scale, cap: None, sinks: None, window: None }
    }
}

/// What a gated delta net reads (Yang et al., 2024). Each value head has a state `S`, and a row does:
///
/// ```text
/// S ← S · exp(rate · softplus(interval + interval_bias))
/// S ← S + k ⊗ sigmoid(strength) · (v − Sᵀk)
/// result = Sᵀq / √key_dim
/// ```
#[derive(Clone, Debug)]
pub struct DeltaInputs {
    /// `[rows, key_heads, key_dim]`. The op scales each head to length 1.
    pub q: Value,
    /// As `q`.
    pub k: Value,
    /// `[rows, heads, value_dim]`, as is the result.
    pub v: Value,
    /// `[rows, heads]`.
    pub interval: Value,
    /// `[rows, heads]`.
    pub strength: Value,
    /// `[heads]`, negative.
    pub rate: Tensor,
    /// `[heads]`.
    pub interval_bias: Tensor,
}

/// What a selective scan reads (Gu and Dao, 2023). Each column has a state `h`, and with `Δ = softplus(interval)` a row
/// does:
///
/// ```text
/// h ← h · exp(Δ · rate) + Δ · x · b
/// result = h · c + skip · x
/// ```
#[derive(Clone, Debug)]
pub struct ScanInputs {
    /// `[rows, width]`, as is the result.
    pub x: Value,
    /// `[rows, width]`.
    pub interval: Value,
    /// `[rows, size]`.
    pub b: Value,
    /// `[rows, size]`.
    pub c: Value,
    /// `[width, size]`, negative.
    pub rate: Tensor,
    /// `[width]`.
    pub skip: Tensor,
}

impl Scope<'_> {
    /// Causal self-attention, with a cache of its own.
    pub fn attention(&mut self, q: Value, k: Value, v: Value, heads: Heads) -> Result<Value> {
        let Heads { head_dim, q_norm, k_norm, rope, scale, cap, sinks, window } = heads;
        self.require((1..=1024).contains(&head_dim), "a head must have from 1 to 1,024 elements")?;
        let rope = rope.filter(|rope| rope.width() > 0);
        self.require(rope.as_ref().is_none_or(|rope| rope.width() <= head_dim), "RoPE is wider than a head")?;
        self.require(k.width > 0 && q.width.is_multiple_of(k.width), "query heads must be a multiple of key heads")?;
        self.require(window != Some(0), "the sliding window must hold at least one token")?;
        assert!(k.width == v.width && k.width.is_multiple_of(head_dim));
        assert!(sinks.as_ref().is_none_or(|sinks| sinks.shape == [q.width / head_dim]));

        let rope = rope.map(|rope| intern(&mut self.graph.ropes, rope));
        let kind = intern(&mut self.graph.windows, window);
        let (entry, caches) = (Cache { kv_heads: k.width / head_dim, head_dim, kind }, &mut self.graph.caches);
        // An encoder's layer is done with its keys and values before the next one stores its own.
        let cache = if self.graph.is_encoder {
            intern(caches, entry)
        } else {
            caches.push(entry);
            caches.len() - 1
        };
        let op = Attention { q, k, v, q_norm, k_norm, rope, scale, cap, sinks, cache };
        self.tap_heads(&op);
        let y = self.push("attention", q.width, Op::Attention(Box::new(op)));
        Ok(self.mark(Stage::AttnOut, y))
    }

    /// Marks the stages before attention and within it.
    fn tap_heads(&mut self, op: &Attention) {
        let Cache { head_dim, kind, .. } = self.graph.caches[op.cache];
        let [q, k] = [(op.q, &op.q_norm), (op.k, &op.k_norm)].map(|(x, norm)| {
            let x = norm.iter().fold(Origin::Stored(x), |x, norm| Origin::Normed(x.into(), norm.clone()));
            let rope = op.rope.iter().map(|&rope| self.graph.ropes[rope].clone());
            rope.fold(x, |x, rope| Origin::Rotated { x: x.into(), head_dim, rope })
        });
        for (stage, x) in [(Stage::QProj, op.q), (Stage::KProj, op.k), (Stage::VProj, op.v)] {
            self.mark(stage, x);
        }
        self.tap(Stage::QRope, q.clone());
        self.tap(Stage::KRope, k.clone());
        let (Attention { scale, cap, sinks, .. }, window) = (op.clone(), self.graph.windows[kind]);
        self.tap(Stage::AttnScores, Origin::Scores { q_and_k: [q, k].into(), head_dim, scale, cap, sinks, window });
    }

    /// Convolves each column with `name.weight` over the last `taps` rows, and adds `name.bias` if `biased`.
    pub fn causal_conv(&mut self, name: &str, x: Value, taps: usize, biased: bool) -> Result<Value> {
        self.require(taps >= 2, "a convolution must span at least two tokens")?;
        let kernel = self.tensor(&format!("{name}.weight"), &[x.width, taps])?;
        let bias = self.bias(name, x.width, biased)?;
        let state = self.state((taps - 1) * x.width);
        let op = Conv { x, gate_in: None, gate_out: None, kernel, bias, activation: None, state };
        Ok(self.push(name, x.width, Op::Conv(Box::new(op))))
    }

    /// A gated delta net whose queries and keys have heads of `key_dim` elements.
    pub fn delta_net(&mut self, inputs: DeltaInputs, key_dim: usize, order: HeadOrder) -> Result<Value> {
        let DeltaInputs { q, k, v, interval, strength, rate, interval_bias } = inputs;
        let heads = interval.width;
        self.require((1..=MAX_STATE_DEPTH).contains(&key_dim), "a delta net's keys must have from 1 to 256 elements")?;
        assert!(q.width == k.width && k.width.is_multiple_of(key_dim) && v.width.is_multiple_of(heads));
        assert!(strength.width == heads && rate.shape == [heads] && interval_bias.shape == [heads]);
        self.require(heads.is_multiple_of(k.width / key_dim), "value heads must be a multiple of key heads")?;
        let state = self.state(key_dim * v.width);
        let op = Delta { q, k, v, interval, strength, rate, interval_bias, key_dim, order, state };
        Ok(self.push("delta", v.width, Op::Delta(Box::new(op))))
    }

    /// A selective scan.
    pub fn scan(&mut self, inputs: ScanInputs) -> Result<Value> {
        let ScanInputs { x, interval, b, c, rate, skip } = inputs;
        self.require((1..=MAX_STATE_DEPTH).contains(&b.width), "a scan's state must have from 1 to 256 elements")?;
        assert!(interval.width == x.width && b.width == c.width);
        assert!(rate.shape == [x.width, b.width] && skip.shape == [x.width]);
        let state = self.state(b.width * x.width);
        Ok(self.push("scan", x.width, Op::Scan(Box::new(Scan { x, interval, b, c, rate, skip, state }))))
    }

    fn state(&mut self, len: usize) -> usize {
        self.graph.states.push(len);
        self.graph.states.len() - 1
    }
}

fn intern<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
