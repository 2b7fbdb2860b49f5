//! The builder that a model describes itself with. Scope paths name both the weights and the nodes.

use blueshift_formats::Tensor;

use crate::{
    Activation, Attention, Cache, Conv, Epilogue, Function, Graph, Linear, Node, Norm, Op, Rope, Rows, Segment, Value,
    Weight,
};

/// A checkpoint that does not match its configuration.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum BuildError {
    #[error("{name}: the configuration needs this tensor, and the model has none; download or convert it again")]
    Missing { name: String },
    #[error(
        "{name}: the configuration implies the shape {expected:?}, the file has {found:?}; \
         check that the weights and the configuration belong to the same model"
    )]
    Shape { name: String, expected: Vec<usize>, found: Vec<usize> },
    #[error("{name}: {problem}; check the model's configuration")]
    Setting { name: String, problem: String },
}

type Result<T> = std::result::Result<T, BuildError>;

/// Runs a model's description over the checkpoint that `tensors` looks into. It returns the logits, which it builds last.
pub fn describe<E>(
    tensors: &dyn Fn(&str) -> Option<Tensor>,
    model: impl FnOnce(&mut Scope) -> std::result::Result<Value, E>,
) -> std::result::Result<Graph, E> {
    let mut graph = Graph::default();
    let logits = model(&mut Scope { graph: &mut graph, tensors, path: String::new() })?;
    assert!(logits.node + 1 == graph.nodes.len() && logits.width == graph.vocab(), "the logits are the last node");
    Ok(graph)
}

/// The settings of one attention layer.
#[derive(Clone, Debug)]
pub struct Heads {
    /// Elements in a head.
    pub head_dim: usize,
    /// Applied to each head of the queries.
    pub q_norm: Option<Norm>,
    /// Applied to each head of the keys.
    pub k_norm: Option<Norm>,
    /// The rotation of queries and keys.
    pub rope: Rope,
    /// The factor on the scores.
    pub scale: f32,
    /// How many keys a row sees, itself included, if not all.
    pub window: Option<usize>,
}

/// A place in a model's tree of names, from which nodes are added.
pub struct Scope<'a> {
    graph: &'a mut Graph,
    tensors: &'a dyn Fn(&str) -> Option<Tensor>,
    path: String,
}

impl Scope<'_> {
    /// The scope `name` within this one.
    pub fn scope(&mut self, name: impl std::fmt::Display) -> Scope<'_> {
        Scope { path: self.named(&name.to_string()), graph: self.graph, tensors: self.tensors }
    }

    /// The matrix `name.weight`, to use with [`embed`](Self::embed) or [`project`](Self::project).
    pub fn weight(&self, name: &str, rows: usize, cols: usize) -> Result<Weight> {
        let tensor = self.tensor(&format!("{name}.weight"), &[rows, cols])?;
        Ok(Weight { segments: vec![Segment { name: self.named(name), tensor, bias: None }] })
    }

    /// The factors `name.weight` of an RMS norm, to use with [`norm`](Self::norm) or in [`Heads`].
    pub fn rms(&self, name: &str, width: usize, eps: f32, offset: f32) -> Result<Norm> {
        Ok(Norm { weight: self.tensor(&format!("{name}.weight"), &[width])?, offset, eps })
    }

    /// Looks up each row's token in `table`.
    pub fn embed(&mut self, table: &Weight, scale: f32) -> Value {
        self.push("embed", table.cols(), Op::Embed { table: table.clone(), scale })
    }

    /// Normalises each row.
    pub fn norm(&mut self, name: &str, x: Value, norm: Norm) -> Value {
        self.push(name, x.width, Op::Norm { x, norm, add: None })
    }

    /// Multiplies by `name.weight`.
    pub fn linear(&mut self, name: &str, x: Value, out: usize) -> Result<Value> {
        self.affine(name, x, out, false)
    }

    /// Multiplies by `name.weight`, and adds `name.bias` if `biased`.
    pub fn affine(&mut self, name: &str, x: Value, out: usize, biased: bool) -> Result<Value> {
        let mut weight = self.weight(name, out, x.width)?;
        weight.segments[0].bias = self.bias(name, out, biased)?;
        Ok(self.project(name, x, weight))
    }

    /// Multiplies by a weight from elsewhere, as a tied head does.
    pub fn project(&mut self, name: &str, x: Value, weight: Weight) -> Value {
        assert_eq!(x.width, weight.cols());
        self.push(name, weight.rows(), Op::Linear(Linear { x, norm: None, weight, epilogue: Epilogue::None }))
    }

    /// Applies a non-linearity.
    pub fn activate(&mut self, x: Value, activation: Activation) -> Value {
        self.push("activation", x.width, Op::Map { x, function: Function::Activation(activation) })
    }

    /// Bounds each element smoothly by `±cap`.
    pub fn soft_cap(&mut self, x: Value, cap: f32) -> Value {
        self.push("soft_cap", x.width, Op::Map { x, function: Function::SoftCap(cap) })
    }

    /// `a + b`.
    pub fn add(&mut self, a: Value, b: Value) -> Value {
        assert_eq!(a.width, b.width);
        self.push("add", a.width, Op::Add(a, b))
    }

    /// `a · b`, for each element.
    pub fn mul(&mut self, a: Value, b: Value) -> Value {
        assert_eq!(a.width, b.width);
        self.push("mul", a.width, Op::Mul(a, b))
    }

    /// Causal self-attention, with a cache of its own.
    pub fn attention(&mut self, q: Value, k: Value, v: Value, heads: Heads) -> Result<Value> {
        let Heads { head_dim, q_norm, k_norm, rope, scale, window } = heads;
        self.require(head_dim > 0 && rope.inverse_frequencies.len() * 2 == head_dim, "the head size must be even")?;
        self.require(k.width > 0 && q.width.is_multiple_of(k.width), "query heads must be a multiple of key heads")?;
        self.require(window != Some(0), "the sliding window must hold at least one token")?;
        assert!(k.width == v.width && k.width.is_multiple_of(head_dim));

        let rope = intern(&mut self.graph.ropes, rope);
        let kind = intern(&mut self.graph.windows, window);
        let cache = self.graph.caches.len();
        self.graph.caches.push(Cache { kv_heads: k.width / head_dim, head_dim, kind });
        let op = Attention { q, k, v, q_norm, k_norm, rope, scale, cache };
        Ok(self.push("attention", q.width, Op::Attention(Box::new(op))))
    }

    /// Convolves each column with `name.weight` over the last `taps` rows, and adds `name.bias` if `biased`.
    pub fn causal_conv(&mut self, name: &str, x: Value, taps: usize, biased: bool) -> Result<Value> {
        self.require(taps >= 2, "a convolution must span at least two tokens")?;
        let kernel = self.tensor(&format!("{name}.weight"), &[x.width, taps])?;
        let bias = self.bias(name, x.width, biased)?;
        let state = self.graph.states.len();
        self.graph.states.push((taps - 1) * x.width);
        let op = Conv { x, gate_in: None, gate_out: None, kernel, bias, state };
        Ok(self.push(name, x.width, Op::Conv(Box::new(op))))
    }

    fn bias(&self, name: &str, width: usize, biased: bool) -> Result<Option<Tensor>> {
        biased.then(|| self.tensor(&format!("{name}.bias"), &[width])).transpose()
    }

    /// Formats disagree about axes of length one, so those are not compared.
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let name = self.named(name);
        let Some(tensor) = (self.tensors)(&name) else { return Err(BuildError::Missing { name }) };
        let whole_blocks = shape.last().is_some_and(|cols| cols.is_multiple_of(tensor.dtype.block_len()));
        if !whole_blocks || !tensor.shape.iter().filter(|&&n| n != 1).eq(shape.iter().filter(|&&n| n != 1)) {
            return Err(BuildError::Shape { name, expected: shape.to_vec(), found: tensor.shape });
        }
        Ok(Tensor { shape: shape.to_vec(), ..tensor })
    }

    fn require(&self, holds: bool, problem: &str) -> Result<()> {
        holds.then_some(()).ok_or_else(|| BuildError::Setting { name: self.path.clone(), problem: problem.into() })
    }

    fn named(&self, name: &str) -> String {
        if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) }
    }

    fn push(&mut self, name: &str, width: usize, op: Op) -> Value {
        self.graph.nodes.push(Node { name: self.named(name), op, width, rows: Rows::All });
        Value { node: self.graph.nodes.len() - 1, start: 0, width }
    }
}

fn intern<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
