//! How to make the tensors of a tiny checkpoint, in either format.
//!
//! `tools/recipes.py` lists the tensors that transformers takes for the config, and `tools/gguf_form.py` says what
//! becomes of each in GGUF, so nothing here depends on the readers under test.

use std::collections::BTreeMap;

use blueshift_formats::{DType, Tensor};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Rng, fp8::BlockScaled, ready, safetensors::Stored};

/// In a name, the number of an expert. The tensor is a stack of them, which a folder has one by one.
const EXPERT: &str = "{}";

#[derive(Deserialize)]
pub(crate) struct Recipe {
    pub(crate) shards: usize,
    /// The keys of the GGUF file, if there can be one.
    pub(crate) gguf: Option<Map<String, Value>>,
    #[serde(default)]
    rope_tensors: BTreeMap<String, Vec<f32>>,
    tensors: Vec<Seeded>,
}

#[derive(Deserialize)]
struct Seeded {
    name: String,
    shape: Vec<usize>,
    dtype: String,
    mean: f32,
    deviation: f32,
    #[serde(default)]
    gguf: Vec<Conversion>,
}

/// A GGUF tensor that comes from a seeded one.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Conversion {
    name: String,
    shape: Option<Vec<usize>>,
    /// Where its elements lie, unless it has all of them in order.
    views: Option<Vec<View>>,
    /// Whether it becomes f32. It does too if its values change, by `exp`, `plus` and `times` in that order.
    widen: bool,
    exp: bool,
    plus: Option<f32>,
    times: Option<f32>,
}

/// A strided view, in elements. It takes blocks whole.
#[derive(Deserialize)]
struct View {
    offset: usize,
    /// The length and stride of each, outermost first.
    axes: Vec<[usize; 2]>,
}

impl Recipe {
    pub fn scale(&mut self, part: &str, factor: f32) {
        for tensor in self.tensors.iter_mut().filter(|tensor| tensor.name.contains(part)) {
            (tensor.mean, tensor.deviation) = (tensor.mean * factor, tensor.deviation * factor);
        }
    }

    /// The rows of the embedding.
    pub(crate) fn vocab(&self) -> usize {
        self.tensors[0].shape[0]
    }

    pub(crate) fn is_quantized(&self) -> bool {
        self.tensors.iter().any(|seeded| named_dtype(&seeded.dtype).is_some_and(DType::is_quantized))
    }

    pub(crate) fn folder_tensors(&self) -> Vec<Stored> {
        self.tensors.iter().flat_map(Seeded::stored).flat_map(unstack).collect()
    }

    /// Each tensor under its own name, where none is a stack of experts.
    pub(crate) fn tensors(&self) -> Vec<(String, Tensor)> {
        self.tensors.iter().map(|seeded| (seeded.name.clone(), seeded.tensor())).collect()
    }

    pub(crate) fn gguf_tensors(&self) -> Vec<(String, Tensor)> {
        let mut all =
            Vec::from_iter(self.rope_tensors.iter().map(|(name, x)| (name.clone(), f32_tensor(&[x.len()], x))));
        for seeded in &self.tensors {
            let tensor = seeded.tensor();
            all.extend(seeded.gguf.iter().map(|conversion| (conversion.name.clone(), conversion.apply(&tensor))));
        }
        all
    }
}

impl Seeded {
    fn block_scaled(&self) -> BlockScaled {
        BlockScaled::seeded(&self.name, &self.shape, self.deviation)
    }

    /// In a type that GGUF has.
    fn tensor(&self) -> Tensor {
        if self.dtype == BlockScaled::DTYPE {
            return map_to_f32(&self.block_scaled().tensor(), |x| x);
        }
        let dtype = named_dtype(&self.dtype).expect("the name of a type");
        let bytes = Rng::named(&self.name).weights(dtype, self.shape.iter().product(), self.mean, self.deviation);
        Tensor::from_bytes(dtype, &self.shape, bytes)
    }

    /// In types that safetensors has.
    fn stored(&self) -> Vec<Stored> {
        if self.dtype == BlockScaled::DTYPE {
            return self.block_scaled().stored(&self.name);
        }
        match self.tensor() {
            tensor if tensor.dtype == DType::MXFP4 => blocks_and_scales(&self.name, &tensor),
            tensor if tensor.dtype.is_quantized() => vec![Stored::new(&self.name, &map_to_f32(&tensor, |x| x))],
            tensor => vec![Stored::new(&self.name, &tensor)],
        }
    }
}

impl Conversion {
    fn apply(&self, source: &Tensor) -> Tensor {
        let bytes = match &self.views {
            Some(views) => views.iter().flat_map(|view| view.gather(source)).collect(),
            None => bytes(source).to_vec(),
        };
        let tensor = Tensor::from_bytes(source.dtype, self.shape.as_ref().unwrap_or(&source.shape), bytes);
        if !(self.widen || self.exp || self.plus.or(self.times).is_some()) {
            return tensor;
        }
        let (plus, times) = (self.plus.unwrap_or(0.0), self.times.unwrap_or(1.0));
        map_to_f32(&tensor, |x| (if self.exp { x.exp() } else { x } + plus) * times)
    }
}

impl View {
    fn gather(&self, source: &Tensor) -> Vec<u8> {
        let (outer, run) = match self.axes.as_slice() {
            [outer @ .., [len, 1]] => (outer, *len),
            all => (all, 1),
        };
        let starts = outer.iter().fold(vec![self.offset], |starts, &[len, stride]| {
            starts.into_iter().flat_map(|start| (0..len).map(move |i| start + i * stride)).collect()
        });
        let piece = |start| &bytes(source)[source.dtype.bytes(start)..][..source.dtype.bytes(run)];
        Vec::from_iter(starts.into_iter().map(piece)).concat()
    }
}

/// MXFP4 as gpt-oss has it. A byte holds two neighbours, where in GGUF it holds weights 16 apart.
fn blocks_and_scales(name: &str, tensor: &Tensor) -> Vec<Stored> {
    let (mut nibbles, mut scales) = (Vec::new(), Vec::new());
    for block in bytes(tensor).chunks(tensor.dtype.block_bytes()) {
        let code = |i: usize| block[1 + i % 16] >> (i / 16 * 4) & 15;
        scales.push(block[0]);
        nibbles.extend((0..16).map(|i| code(2 * i) | code(2 * i + 1) << 4));
    }
    let (cols, outer) = tensor.shape.split_last().expect("a stack of matrices");
    let part = |suffix: &str, inner: &[usize], bytes| Stored {
        name: format!("{name}_{suffix}"),
        dtype: "U8".into(),
        shape: [outer, inner].concat(),
        bytes,
    };
    vec![part("blocks", &[cols / 32, 16], nibbles), part("scales", &[cols / 32], scales)]
}

fn unstack(stack: Stored) -> Vec<Stored> {
    if !stack.name.contains(EXPERT) {
        return vec![stack];
    }
    let experts = stack.bytes.chunks(stack.bytes.len() / stack.shape[0]).enumerate().map(|(expert, bytes)| Stored {
        name: stack.name.replace(EXPERT, &expert.to_string()),
        dtype: stack.dtype.clone(),
        shape: stack.shape[1..].to_vec(),
        bytes: bytes.to_vec(),
    });
    experts.collect()
}

pub(crate) fn named_dtype(name: &str) -> Option<DType> {
    DType::ALL.into_iter().find(|dtype| dtype.to_string() == name)
}

fn bytes(tensor: &Tensor) -> &[u8] {
    tensor.data.mapped().expect("a tensor in memory")
}

fn map_to_f32(tensor: &Tensor, change: impl Fn(f32) -> f32) -> Tensor {
    let values = ready(tensor.to_f32()).expect("a tensor in memory");
    f32_tensor(&tensor.shape, &Vec::from_iter(values.into_iter().map(change)))
}

pub(crate) fn f32_tensor(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_bytes(DType::F32, shape, Vec::from_iter(values.iter().map(|x| x.to_le_bytes())).into_flattened())
}
