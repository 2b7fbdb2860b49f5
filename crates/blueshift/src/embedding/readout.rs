//! The small tensors on either side of the layers. They meet one vector for each text, so the host applies them.

use blueshift_formats::{Checkpoint, Dense, Embedder, Quoted, Squash, Tensor};
use blueshift_graph::BuildError;

use super::options::Prefix;
use crate::{Error, ErrorKind, Result};

/// With tensors that are still unread. That of a model that generates has none, and pools the last token.
pub type StoredReadout = Readout<Tensor>;

pub struct Readout<T = Vec<f32>> {
    pub settings: Embedder,
    /// For each dense layer, `[out, in]` and perhaps `[out]`.
    dense: Vec<(T, Option<T>)>,
    /// `[types, hidden]`, if the graph takes each token's type.
    pub token_types: Option<T>,
}

impl<T> Default for Readout<T> {
    fn default() -> Self {
        Self { settings: Embedder::default(), dense: Vec::new(), token_types: None }
    }
}

impl StoredReadout {
    /// Checks every shape.
    pub fn find(checkpoint: &Checkpoint) -> Result<Self> {
        let config = checkpoint.config();
        let Some(settings) = config.embedder.clone() else { return Ok(Self::default()) };
        // With `rows` unknown, a matrix has as many as its size allows.
        let find = |name: String, rows: Option<usize>, cols: usize| {
            let Some(tensor) = checkpoint.tensor(&name) else { return Err(Error::build(BuildError::Missing { name })) };
            let expected = vec![rows.unwrap_or(tensor.shape.iter().product::<usize>() / cols).max(1), cols];
            let shaped = tensor.with_shape(&expected);
            shaped.ok_or_else(|| Error::build(BuildError::Shape { name, expected, found: tensor.shape.clone() }))
        };
        let (mut width, mut dense) = (config.hidden, Vec::new());
        for (index, layer) in settings.dense.iter().enumerate() {
            let (module, is_score) = (Dense::module(index), settings.scores && index + 1 == settings.dense.len());
            let weight = find(format!("{module}.weight"), is_score.then_some(1), width)?;
            width = weight.shape[0];
            dense.push((weight, layer.biased.then(|| find(format!("{module}.bias"), Some(1), width)).transpose()?));
        }
        let is_typed = config.family == blueshift_formats::Family::Bert;
        let token_types = is_typed.then(|| find(Embedder::TOKEN_TYPES.into(), None, config.hidden)).transpose()?;
        Ok(Self { settings, dense, token_types })
    }

    /// The length of the model's vectors.
    pub fn dimensions(&self, hidden: usize) -> usize {
        let all = self.dense.last().map_or(hidden, |(weight, _)| weight.shape[0]);
        self.settings.dimensions.map_or(all, |kept| kept.min(all))
    }

    pub async fn read(self) -> Result<Readout> {
        let read = async |tensor: Option<Tensor>| match tensor {
            Some(tensor) => tensor.to_f32().await.map(Some).map_err(|error| Error::read(&error)),
            None => Ok(None),
        };
        let mut dense = Vec::new();
        for (weight, bias) in self.dense {
            dense.push((read(Some(weight)).await?.unwrap_or_default(), read(bias).await?));
        }
        Ok(Readout { settings: self.settings, dense, token_types: read(self.token_types).await? })
    }
}

impl Readout {
    /// What goes before each text.
    pub(super) fn prompt<'a>(&'a self, chosen: Option<&'a Prefix>) -> Result<&'a str> {
        let Embedder { prompts, default_prompt, .. } = &self.settings;
        let wanted = match (chosen, default_prompt) {
            (Some(Prefix::Given(text)), _) => return Ok(text),
            (Some(Prefix::Named(name)), _) | (None, Some(name)) => name,
            (None, None) => return Ok(""),
        };
        prompts.iter().find(|(name, _)| name == wanted).map(|(_, text)| text.as_str()).ok_or_else(|| {
            let names = Vec::from_iter(prompts.iter().take(40).map(|(name, _)| Quoted(name).to_string()));
            let own = if names.is_empty() { "none".into() } else { names.join(", ") };
            let problem = format!("the model has no prompt named {}; it has {own}", Quoted(wanted));
            Error::new(ErrorKind::Input, format!("{problem}, and any text can be given as the prompt"))
        })
    }

    /// Passes a pooled vector through the dense layers.
    pub(super) fn apply(&self, mut x: Vec<f32>) -> Result<Vec<f32>> {
        for ((weight, bias), layer) in self.dense.iter().zip(&self.settings.dense) {
            let output = |(index, row)| {
                let sum = dot(row, &x) + bias.as_ref().map_or(0.0, |bias: &Vec<f32>| bias[index]);
                let sigmoid = |x: f32| (1.0 + (-x).exp()).recip();
                match layer.squash {
                    Squash::Identity => sum,
                    Squash::Relu => sum.clamp(0.0, f32::INFINITY),
                    Squash::Sigmoid => sigmoid(sum),
                    Squash::Tanh => sum.tanh(),
                }
            };
            x = weight.chunks_exact(x.len()).enumerate().map(output).collect();
        }
        if !x.iter().all(|value| value.is_finite()) {
            return Err(Error::new(
                ErrorKind::Numerics,
                "a text's result is NaN or infinite; check the model's weights",
            ));
        }
        Ok(x)
    }
}

/// In several lanes, which the compiler can make one vector of.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut lanes = [0.0; 16];
    for (a, b) in a.chunks(lanes.len()).zip(b.chunks(lanes.len())) {
        lanes.iter_mut().zip(a).zip(b).for_each(|((lane, a), b)| *lane += a * b);
    }
    lanes.iter().sum()
}
