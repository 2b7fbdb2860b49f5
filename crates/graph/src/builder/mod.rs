//! The builder that a model describes itself with. Scope paths name both the weights and the nodes.

mod experts;
mod mixers;

use blueshift_formats::{Stage, Tensor};
pub use experts::Routes;
pub use mixers::{DeltaInputs, Heads, ScanInputs};

use crate::{
    Activation, Bank, Epilogue, Function, Graph, Linear, Node, Norm, Op, Origin, Rows, Segment, Tap, Value, Weight,
    ir::layer_of,
};

/// A checkpoint that does not match its configuration. Its variants are not promised.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    #[error("{name}: the configuration needs this tensor, and the model has none; download or convert it again")]
    #[doc(hidden)]
    Missing { name: String },
    #[error(
        "{name}: the configuration implies the shape {expected:?}, the file has {found:?}; \
         check that the weights and the configuration belong to the same model"
    )]
    #[doc(hidden)]
    Shape { name: String, expected: Vec<usize>, found: Vec<usize> },
    #[error("{name}: {problem}; check the model's configuration")]
    #[doc(hidden)]
    Setting { name: String, problem: String },
}

type Result<T> = std::result::Result<T, BuildError>;

/// Runs a model's description over the checkpoint that `tensors` looks into. It returns the logits.
pub fn describe<E>(
    tensors: &dyn Fn(&str) -> Option<Tensor>,
    model: impl FnOnce(&mut Scope) -> std::result::Result<Value, E>,
) -> std::result::Result<Graph, E> {
    build(Graph::default(), tensors, model)
}

/// The same for an [encoder](Graph::is_encoder), whose description returns a vector for each row.
pub fn describe_encoder<E>(
    tensors: &dyn Fn(&str) -> Option<Tensor>,
    model: impl FnOnce(&mut Scope) -> std::result::Result<Value, E>,
) -> std::result::Result<Graph, E> {
    build(Graph { is_encoder: true, ..Graph::default() }, tensors, model)
}

fn build<E>(
    mut graph: Graph,
    tensors: &dyn Fn(&str) -> Option<Tensor>,
    model: impl FnOnce(&mut Scope) -> std::result::Result<Value, E>,
) -> std::result::Result<Graph, E> {
    let x = model(&mut Scope { graph: &mut graph, tensors, path: String::new() })?;
    if x.node + 1 < graph.nodes.len() || x.width < graph.vocab() {
        let (op, rows) = match graph.is_encoder {
            true => (Op::Map { x, function: Function::Scale(1.0) }, Rows::All),
            false => (Op::Gather(x), Rows::Outputs),
        };
        graph.nodes.push(Node { name: "logits".into(), op, width: x.width, rows });
    }
    Ok(graph)
}

/// A place in a model's tree of names, from which ops are added. Each `name` is relative to it.
///
/// # Panics
///
/// Where values of widths that do not fit each other meet in one op. That is a mistake in the description, or a setting
/// that it should have checked with [`require`](Self::require). A tensor that is missing or misshapen gives an error.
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

    /// The same, with `name.bias` if `biased`.
    pub fn biased_weight(&self, name: &str, rows: usize, cols: usize, biased: bool) -> Result<Weight> {
        let mut weight = self.weight(name, rows, cols)?;
        weight.segments[0].bias = self.bias(name, rows, biased)?;
        Ok(weight)
    }

    /// The factors `name.weight + offset` of an RMS norm, to use with [`norm`](Self::norm) or in [`Heads`].
    pub fn rms(&self, name: &str, width: usize, eps: f32, offset: f32) -> Result<Norm> {
        Ok(Norm { weight: self.tensor(&format!("{name}.weight"), &[width])?, offset, eps })
    }

    /// Looks up each row's token in `table`.
    pub fn embed(&mut self, table: &Weight, scale: f32) -> Value {
        self.push("embed", table.cols(), Op::Embed { table: table.clone(), scale, by_position: false })
    }

    /// Looks up each row's position in `table`, which then bounds the context.
    pub fn embed_position(&mut self, table: &Weight) -> Value {
        self.push("position", table.cols(), Op::Embed { table: table.clone(), scale: 1.0, by_position: true })
    }

    /// A vector for each row, which the caller of an encoder supplies.
    #[doc(hidden)]
    pub fn input(&mut self, width: usize) -> Value {
        assert!(self.graph.is_encoder, "only an encoder has inputs");
        self.push("input", width, Op::Elsewhere(Vec::new()))
    }

    /// Puts the start of a row's own vector, if it has one, in the place of `x`.
    #[doc(hidden)]
    pub fn substitute(&mut self, x: Value) -> Value {
        self.push("substitute", x.width, Op::Supply { x, start: 0, adds: false })
    }

    /// Adds the values of a row's own vector, if it has one, from `start` on.
    #[doc(hidden)]
    pub fn supplement(&mut self, x: Value, start: usize) -> Value {
        self.push("supplement", x.width, Op::Supply { x, start, adds: true })
    }

    /// Normalises each row, or each head as wide as the norm.
    pub fn norm(&mut self, name: &str, x: Value, norm: Norm) -> Value {
        assert!(x.width.is_multiple_of(norm.width()), "{name} does not fit {} columns", x.width);
        self.push(name, x.width, Op::Norm { x, norm, add: None })
    }

    /// Centres and normalises each row, with `name.weight` and `name.bias`.
    pub fn layer_norm(&mut self, name: &str, x: Value, eps: f32) -> Result<Value> {
        let (norm, bias) = (self.rms(name, x.width, eps, 0.0)?, self.tensor(&format!("{name}.bias"), &[x.width])?);
        Ok(self.push(name, x.width, Op::LayerNorm { x, norm, bias }))
    }

    /// Multiplies by `name.weight`.
    pub fn linear(&mut self, name: &str, x: Value, out: usize) -> Result<Value> {
        self.affine(name, x, out, false)
    }

    /// Multiplies by `name.weight`, and adds `name.bias` if `biased`.
    pub fn affine(&mut self, name: &str, x: Value, out: usize, biased: bool) -> Result<Value> {
        let weight = self.biased_weight(name, out, x.width, biased)?;
        Ok(self.project(name, x, weight))
    }

    /// The products that are stored as the one matrix `name.weight`, such as Q, K and V, each of its width.
    pub fn fused<const N: usize>(
        &mut self,
        name: &str,
        x: Value,
        widths: [usize; N],
        biased: bool,
    ) -> Result<[Value; N]> {
        let weight = self.biased_weight(name, widths.iter().sum(), x.width, biased)?;
        let mut end = 0;
        Ok(widths.map(|width| {
            end += width;
            self.project(name, x, weight.select(std::iter::once(end - width..end)))
        }))
    }

    /// Multiplies by a weight from elsewhere, as a tied head does.
    pub fn project(&mut self, name: &str, x: Value, weight: Weight) -> Value {
        assert_eq!(x.width, weight.cols());
        self.product(name, x, weight, None)
    }

    /// Applies a non-linearity.
    pub fn activate(&mut self, x: Value, activation: Activation) -> Value {
        self.push("activation", x.width, Op::Map { x, function: Function::Activation(activation) })
    }

    /// `activation(gate) · x`. A gate of one column serves the whole row.
    pub fn gate(&mut self, activation: Activation, gate: Value, x: Value) -> Value {
        assert!(gate.width == x.width || gate.width == 1);
        self.push("gate", x.width, Op::Gate { gate, x, activation })
    }

    /// Bounds each element smoothly by `±cap`.
    pub fn soft_cap(&mut self, x: Value, cap: f32) -> Value {
        self.push("soft_cap", x.width, Op::Map { x, function: Function::SoftCap(cap) })
    }

    /// `factor · x`.
    pub fn scale(&mut self, x: Value, factor: f32) -> Value {
        self.push("scale", x.width, Op::Map { x, function: Function::Scale(factor) })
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

    /// Each of the `heads` heads of `a`, followed by that head of `b`.
    pub fn join(&mut self, a: Value, b: Value, heads: usize) -> Value {
        assert!(a.width.is_multiple_of(heads) && b.width.is_multiple_of(heads));
        self.push("join", a.width + b.width, Op::Join { a, b, heads })
    }

    /// Lets probes read `x` as this stage, of the layer whose number is the first in the scope's path. It replaces an
    /// earlier mark of that stage there. Attention and routing mark their own stages.
    pub fn mark(&mut self, stage: Stage, x: Value) -> Value {
        self.tap(stage, Origin::Stored(x));
        x
    }

    /// Whether the checkpoint has the tensor `name`.
    pub fn has(&self, name: &str) -> bool {
        (self.tensors)(&self.named(name)).is_some()
    }

    /// The tensor `name`, which must have this shape. Formats disagree about axes of length one, so those are not
    /// compared.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let name = self.named(name);
        if shape.contains(&0) {
            return Err(BuildError::Setting { name, problem: format!("the shape {shape:?} is empty") });
        }
        let Some(tensor) = (self.tensors)(&name) else { return Err(BuildError::Missing { name }) };
        tensor.with_shape(shape).ok_or_else(|| BuildError::Shape {
            name,
            expected: shape.to_vec(),
            found: tensor.shape,
        })
    }

    /// Refuses the model unless a condition on its settings holds. `problem` says what the condition is.
    pub fn require(&self, holds: bool, problem: &str) -> Result<()> {
        let name = if self.path.is_empty() { "the model" } else { &self.path };
        holds.then_some(()).ok_or_else(|| BuildError::Setting { name: name.into(), problem: problem.into() })
    }

    fn tap(&mut self, stage: Stage, source: Origin) {
        let (stage, layer, taps) = (stage.canonical(), layer_of(&self.path), &mut self.graph.taps);
        let of_layer = taps.iter().rposition(|tap| tap.layer != layer).map_or(0, |last| last + 1);
        taps.extract_if(of_layer.., |tap| tap.stage == stage).for_each(drop);
        taps.push(Tap { stage, layer, source });
    }

    fn bias(&self, name: &str, width: usize, biased: bool) -> Result<Option<Tensor>> {
        biased.then(|| self.tensor(&format!("{name}.bias"), &[width])).transpose()
    }

    fn named(&self, name: &str) -> String {
        if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) }
    }

    fn product(&mut self, name: &str, x: Value, weight: Weight, bank: Option<Bank>) -> Value {
        let width = bank.map_or(weight.rows(), |bank| weight.rows() / bank.matrices * bank.picks());
        self.push(name, width, Op::Linear(Linear { x, norm: None, weight, bank, epilogue: Epilogue::None }))
    }

    fn push(&mut self, name: &str, width: usize, op: Op) -> Value {
        self.graph.nodes.push(Node { name: self.named(name), op, width, rows: Rows::All });
        Value { node: self.graph.nodes.len() - 1, start: 0, width }
    }
}
