//! What a caller can ask to see, and what comes back.

use std::{fmt, sync::Arc};

use crate::Stage;

/// The values that a line shows of a whole vector.
const SHOWN_DIMS: usize = 8;

/// Reads a [`Stage`] while a reply is made. It changes no kernel, and so no token.
///
/// A *pass* is the whole prompt, or one step of decode. By default a probe reads all of every token, in every layer and
/// pass, which can be gigabytes.
///
/// ```
/// use blueshift::{Options, Probe, Stage};
///
/// let options = Options::new().probe(Probe::new(Stage::AttnOut).layers([0]).tokens([-1]).dims(0..4));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Probe {
    pub(super) stage: Stage,
    pub(super) id: Option<Arc<str>>,
    pub(super) layers: Option<Vec<usize>>,
    pub(super) tokens: Option<Vec<i64>>,
    pub(super) dims: Option<Arc<[usize]>>,
    pub(super) max_decode_steps: usize,
    pub(super) is_quiet: bool,
}

impl Probe {
    /// Reads all of a stage.
    pub fn new(stage: Stage) -> Self {
        Self { stage, id: None, layers: None, tokens: None, dims: None, max_decode_steps: usize::MAX, is_quiet: false }
    }

    /// Labels its readings.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into().into()), ..self }
    }

    /// Only in these layers. A stage outside the layers is read anyway.
    pub fn layers(self, layers: impl IntoIterator<Item = usize>) -> Self {
        Self { layers: Some(layers.into_iter().collect()), ..self }
    }

    /// Only these tokens of each pass. Negative ones count from its end, and those that it lacks are skipped.
    pub fn tokens(self, tokens: impl IntoIterator<Item = i64>) -> Self {
        Self { tokens: Some(tokens.into_iter().collect()), ..self }
    }

    /// Only these elements of each vector. With none, a reading still has its size.
    pub fn dims(self, dims: impl IntoIterator<Item = usize>) -> Self {
        Self { dims: Some(dims.into_iter().collect()), ..self }
    }

    /// Only the prompt, and so many steps after it.
    pub fn max_decode_steps(self, steps: usize) -> Self {
        Self { max_decode_steps: steps, ..self }
    }

    /// Logs no lines.
    pub fn quiet(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    pub(super) fn takes_layer(&self, layer: Option<usize>) -> bool {
        self.layers.as_ref().zip(layer).is_none_or(|(layers, layer)| layers.contains(&layer))
    }

    pub(super) fn takes(&self, Place { step, token, pass_len, .. }: Place) -> bool {
        let is_it = |&wanted: &i64| [token as i64, token as i64 - pass_len as i64].contains(&wanted);
        step <= self.max_decode_steps && self.tokens.as_ref().is_none_or(|tokens| tokens.iter().any(is_it))
    }

    pub(super) fn read(
        &self,
        layer: Option<usize>,
        Place { step, token, position, .. }: Place,
        row: Vec<f32>,
    ) -> ProbeReading {
        let squares: f64 = row.iter().map(|&x| f64::from(x) * f64::from(x)).sum();
        ProbeReading {
            id: self.id.clone(),
            stage: self.stage,
            layer,
            step,
            token,
            position,
            width: row.len(),
            rms: (squares / row.len() as f64).sqrt() as f32,
            // Magnitudes compare as their bits do, with NaN the largest.
            peak: f32::from_bits(row.iter().map(|x| x.abs().to_bits()).fold(0, u32::max)),
            values: match &self.dims {
                Some(dims) => dims.iter().map(|&dim| row.get(dim).copied().unwrap_or(f32::NAN)).collect(),
                None => row,
            },
            dims: self.dims.clone(),
            names_layer: self.layers.as_ref().is_none_or(|layers| layers.len() > 1),
        }
    }
}

/// Where a token is among the passes of a request.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub step: usize,
    pub token: usize,
    pub pass_len: usize,
    pub position: usize,
}

impl Place {
    pub fn of(position: usize, prompt_len: usize) -> Self {
        match position.checked_sub(prompt_len) {
            None => Self { step: 0, token: position, pass_len: prompt_len, position },
            Some(beyond) => Self { step: beyond + 1, token: 0, pass_len: 1, position },
        }
    }
}

/// What a [`Probe`] has read of one token in one layer. It displays as Doppler's line:
/// `PROBE mix stage=attn_out token=4 values=[0=0.1234, 900=out_of_range]`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProbeReading {
    /// The probe's label.
    pub id: Option<Arc<str>>,
    /// What was read.
    pub stage: Stage,
    /// The layer, if the stage is in one.
    pub layer: Option<usize>,
    /// The pass: 0 for the prompt, and then the steps of decode.
    pub step: usize,
    /// The token's place in that pass.
    pub token: usize,
    /// Its place in the prompt and the reply together.
    pub position: usize,
    /// The probe's dimensions, if it has chosen some.
    pub dims: Option<Arc<[usize]>>,
    /// The value of each, or NaN for one that is beyond the width. Without a choice, the whole vector.
    pub values: Vec<f32>,
    /// The length of the whole vector.
    pub width: usize,
    /// Its root mean square.
    pub rms: f32,
    /// Its largest magnitude.
    pub peak: f32,
    names_layer: bool,
}

impl fmt::Display for ProbeReading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PROBE")?;
        self.id.iter().try_for_each(|id| write!(f, " {}", id.escape_debug()))?;
        write!(f, " stage={} token={} values=[", self.stage, self.token)?;
        let shown = self.dims.as_ref().map_or(SHOWN_DIMS, |dims| dims.len());
        for (i, value) in self.values.iter().enumerate().take(shown) {
            let (dim, comma) = (self.dims.as_ref().map_or(i, |dims| dims[i]), if i > 0 { ", " } else { "" });
            if dim < self.width {
                write!(f, "{comma}{dim}={value:.4}")
            } else {
                write!(f, "{comma}{dim}=out_of_range")
            }?;
        }
        write!(f, "]")?;
        self.layer.iter().filter(|_| self.names_layer).try_for_each(|layer| write!(f, " layer={layer}"))?;
        if self.step > 0 { write!(f, " step={}", self.step) } else { Ok(()) }
    }
}
