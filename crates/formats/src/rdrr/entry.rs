//! One tensor of the tensor map: where its bytes lie, and how they are arranged.

use serde_json::Value;

use super::shards::Shard;
use crate::{
    DType, Error, Extent, Result, Tensor,
    error::Quoted,
    hf::Element,
    table::{Stored, unsupported_type},
    view::{map, transpose},
};

/// The types that a tensor map spells in a way of its own. RDRR has none for FP8 with a scale in each block.
const TYPE_NAMES: [(&str, DType); 2] = [("Q4_K_M", DType::Q4_K), ("BLUESHIFT_FP8", DType::FP8)];

/// A run of bytes within one shard.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    pub shard: usize,
    pub offset: u64,
    pub size: u64,
}

/// How blocks cover a tensor.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// Each row starts a block.
    Rows,
    /// Each column does.
    Columns,
    /// They run on from row to row.
    Flat,
}

/// A tensor whose spans lie within their shards, and have the bytes that its shape needs.
pub(super) struct Entry {
    /// As it is stored.
    pub name: String,
    pub shape: Vec<usize>,
    pub spans: Vec<Span>,
    dtype: Element,
    layout: Layout,
}

impl Entry {
    /// `is_reversed` says that the map gives the innermost axis first, as GGUF does.
    pub fn parse(name: &str, claim: &Value, shards: &[Shard], is_reversed: bool) -> Result<Self> {
        let invalid = |problem: &str| Error::invalid_tensor(name, problem);
        let dtype = element(name, claim["dtype"].as_str().ok_or_else(|| invalid("it has no dtype"))?)?;
        let mut shape = shape(claim).ok_or_else(|| invalid("its shape is missing or impossible"))?;
        let size = claim["size"].as_u64().ok_or_else(|| invalid("it has no size"))?;
        let spans = spans(claim, shards).ok_or_else(|| invalid("it does not lie within the shards"))?;
        if spans.iter().try_fold(0_u64, |sum, span| sum.checked_add(span.size)) != Some(size) {
            return Err(invalid(&format!("its spans do not add up to its {size} bytes")));
        }

        let is_q4_k = dtype == Element::Plain(DType::Q4_K);
        let stated = claim["layout"].as_str();
        if is_reversed {
            // Doppler has then cut the rows by the wrong axis.
            if stated.is_some_and(|layout| layout != "row" || shape.iter().any(|axis| axis % 256 != 0)) {
                let what = format!("the tensor {}, which was quantised anew from a GGUF file,", Quoted(name));
                return Err(Error::unsupported(what, "use the GGUF file itself"));
            }
            shape.reverse();
        }
        // The first converters wrote matrices flat, whatever they said.
        let layouts: &[Layout] = match (stated, shape.len()) {
            (None | Some("row"), _) if !is_q4_k => &[Layout::Rows],
            (None | Some("row"), 1) => &[Layout::Flat],
            (Some("row"), _) | (None, 2) => &[Layout::Rows, Layout::Flat],
            (None, _) => &[Layout::Flat, Layout::Rows],
            (Some("col"), 2) if is_q4_k => &[Layout::Columns],
            (Some(other), _) => {
                let what = format!("the layout {} of the tensor {}", Quoted(other), Quoted(name));
                return Err(Error::unsupported(what, "convert the model again with the layout \"row\""));
            }
        };
        let layout = layouts.iter().copied().find(|layout| layout.size(dtype, &shape) == Some(size));
        let layout = layout.ok_or_else(|| invalid(&format!("{size} bytes are not the shape {shape:?} as {dtype}")))?;
        Ok(Self { name: name.into(), shape, spans, dtype, layout })
    }

    /// The stored bytes, given the opened shards.
    pub fn data(&self, shards: &[Extent]) -> Extent {
        let part = |span: &Span| shards[span.shard].slice(span.offset, span.size).expect("a span within its shard");
        Extent::joined(self.spans.iter().map(part))
    }

    /// The tensor that the stored bytes stand for. Blocks that do not follow its rows are decoded when they are read.
    pub fn tensor(&self, data: Extent, is_transposed: bool) -> Tensor<Element> {
        let Element::Plain(dtype) = self.dtype else {
            return Tensor { dtype: self.dtype, shape: self.shape.clone(), data };
        };
        let (shape, len) = (self.shape.clone(), self.shape.iter().product::<usize>());
        let tensor = match self.layout {
            Layout::Columns => transpose(Tensor { dtype, shape: vec![shape[1], shape[0]], data }),
            Layout::Flat if !shape[shape.len() - 1].is_multiple_of(dtype.block_len()) => {
                let blocks = Tensor { dtype, shape: vec![len.div_ceil(dtype.block_len()), dtype.block_len()], data };
                let data = map(blocks, |weight| weight).data.slice(0, 4 * len as u64);
                Tensor { dtype: DType::F32, shape, data: data.expect("the blocks cover the tensor") }
            }
            _ => Tensor { dtype, shape, data },
        };
        let Tensor { dtype, shape, data } = if is_transposed { transpose(tensor) } else { tensor };
        Tensor { dtype: Element::Plain(dtype), shape, data }
    }
}

impl Layout {
    /// Only Q4_K may end a run in a partial block.
    fn size(self, dtype: Element, shape: &[usize]) -> Option<u64> {
        let (len, (block_len, block_bytes)) = (shape.iter().product::<usize>(), dtype.unit());
        let run = match self {
            Self::Rows => shape[shape.len() - 1],
            Self::Columns => shape[0],
            Self::Flat => len,
        };
        let fits = run.is_multiple_of(block_len) || dtype == Element::Plain(DType::Q4_K);
        ((len / run * run.div_ceil(block_len)) as u64).checked_mul(block_bytes as u64).filter(|_| fits)
    }
}

/// What a tensor map calls a type.
pub(super) fn type_name(dtype: Element) -> String {
    let own = TYPE_NAMES.into_iter().find(|&(_, known)| dtype == Element::Plain(known));
    own.map_or_else(|| dtype.to_string(), |(name, _)| name.into())
}

fn element(tensor: &str, name: &str) -> Result<Element> {
    // MXFP4 also comes as two tensors of bytes, as in gpt-oss's Hugging Face folder.
    let bytes = ["_blocks", "_scales"].iter().any(|ending| tensor.ends_with(ending)).then_some(Element::Byte);
    let spelled = if name.eq_ignore_ascii_case("Q4_K") { "Q4_K_M" } else { name };
    let mut known = DType::ALL.into_iter().map(Element::Plain).chain(bytes);
    known.find(|&dtype| type_name(dtype).eq_ignore_ascii_case(spelled)).ok_or_else(|| {
        unsupported_type(tensor, name, &Vec::from_iter(DType::ALL.into_iter().filter(|&dtype| dtype != DType::FP8)))
    })
}

/// One to eight axes, none empty, whose product this machine can index.
pub(crate) fn shape(claim: &Value) -> Option<Vec<usize>> {
    let axes = claim["shape"].as_array().filter(|axes| (1..=8).contains(&axes.len()))?;
    let shape: Vec<usize> = axes.iter().map(|axis| axis.as_u64()?.try_into().ok()).collect::<Option<_>>()?;
    shape.iter().try_fold(1_usize, |len, &axis| len.checked_mul(axis)).filter(|&len| len > 0).map(|_| shape)
}

fn spans(claim: &Value, shards: &[Shard]) -> Option<Vec<Span>> {
    let span = |claim: &Value| {
        let shard = usize::try_from(claim["shardIndex"].as_u64().or(claim["shard"].as_u64())?).ok()?;
        let (offset, size) = (claim["offset"].as_u64()?, claim["size"].as_u64()?);
        (offset.checked_add(size)? <= shards.get(shard)?.size).then_some(Span { shard, offset, size })
    };
    claim["spans"].as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().map(span).collect()
}
