//! Quantised weights in a folder, where the values and their scales are separate tensors.

use std::{io, ops::Range};

use blueshift_dtypes::e4m3;
use serde_json::Value;

use super::{Json, safetensors::Element};
use crate::{
    Advice, DType, Error, Result, Tensor,
    error::Quoted,
    table::Tensors,
    view::{Recipe, put_f32, view},
};

/// The `quantization_config` of a model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quantization {
    None,
    /// E4M3 values, with a scale for each tile of so many rows and columns.
    Fp8([usize; 2]),
    Mxfp4,
}

impl Quantization {
    pub fn parse(settings: &Json) -> Result<Self> {
        let text = settings.section("text_config")?;
        // MLX writes `quantization`.
        let places = [settings, &text].map(|json| ["quantization_config", "quantization"].map(|key| (json, key)));
        let Some(&(json, key)) = places.as_flattened().iter().find(|(json, key)| json.value(key).is_some()) else {
            return Ok(Self::None);
        };
        match json.fields[key]["quant_method"].as_str() {
            Some("mxfp4") => Ok(Self::Mxfp4),
            Some("fp8") if json.fields[key].get("weight_block_size").is_some_and(Value::is_null) => {
                Err(Error::unsupported(
                    "fp8 with no weight_block_size",
                    "use a model that has scales for tiles of its weights",
                ))
            }
            Some("fp8") => match json.section(key)?.or("weight_block_size", [128; 2])? {
                tile if tile.contains(&0) => Err(json.invalid("weight_block_size has a 0".into())),
                tile => Ok(Self::Fp8(tile)),
            },
            method => {
                let method = method.map(|method| format!(" ({})", Quoted(method))).unwrap_or_default();
                let remedy = "use a model quantised by fp8 or mxfp4, the unquantised model, or a GGUF file of it";
                Err(Error::unsupported(format!("{key}{method} in config.json"), remedy))
            }
        }
    }

    /// Joins each quantised tensor with its scales.
    pub fn decode(self, mut stored: Tensors<Element>) -> Result<Tensors> {
        let scales = stored.extract_if(.., |name, _| name.ends_with("_scale_inv") || name.ends_with("_scales"));
        let scales: Tensors<Element> = scales.collect();
        let decode = |(name, tensor): (String, Tensor<Element>)| {
            let stem = name.strip_suffix("_blocks");
            let (stem, joined) = match (tensor.dtype, self, stem) {
                (Element::Plain(dtype), ..) => {
                    return Ok((name, Tensor { dtype, shape: tensor.shape, data: tensor.data }));
                }
                (Element::Fp8, Self::Fp8(tile), _) => {
                    (&*name, scales.get(&format!("{name}_scale_inv")).and_then(|scales| fp8(tensor, scales, tile)))
                }
                (Element::Byte, Self::Mxfp4, Some(stem)) => {
                    (stem, scales.get(&format!("{stem}_scales")).and_then(|scales| mxfp4(tensor, scales)))
                }
                (dtype, ..) => {
                    let what = format!("the type {dtype} of the tensor {}", Quoted(&name));
                    return Err(Error::unsupported(
                        what,
                        "use F32, F16 or BF16, or the quantization_config that fits it",
                    ));
                }
            };
            let joined =
                joined.ok_or_else(|| Error::invalid_tensor(&name, "its scales are missing or do not fit it"))?;
            Ok((stem.into(), joined))
        };
        stored.into_iter().map(decode).collect()
    }
}

/// A view of `values` with their scales, if those fit them. Both may be stacks of matrices.
fn fp8(values: Tensor<Element>, scales: &Tensor<Element>, tile: [usize; 2]) -> Option<Tensor> {
    let (Element::Plain(dtype), [stack @ .., height, width]) = (scales.dtype, &values.shape[..]) else { return None };
    let grid = [height.div_ceil(tile[0]), width.div_ceil(tile[1])];
    if scales.shape != [stack, &grid].concat() || values.shape.contains(&0) {
        return None;
    }
    let (shape, matrices) = (values.shape.clone(), stack.iter().product::<usize>());
    let scales = Tensor { dtype, shape: vec![matrices * grid[0], grid[1]], data: scales.data.clone() };
    // The engine's own type has a scale for each block, so it needs rows and tiles of whole blocks.
    let has_blocks = [*width, tile[1]].iter().all(|len| len.is_multiple_of(DType::FP8.block_len()));
    let dtype = if has_blocks { DType::FP8 } else { DType::F32 };
    let (height, flat) = (*height, vec![matrices * height, *width]);
    let values = Tensor { shape: flat.clone(), ..values };
    Some(Tensor { shape, ..view(dtype, flat, Fp8 { dtype, values, scales, height, tile }) })
}

struct Fp8 {
    /// Of the view.
    dtype: DType,
    /// `[matrices · height, width]`.
    values: Tensor<Element>,
    /// A row for each row of tiles.
    scales: Tensor,
    height: usize,
    tile: [usize; 2],
}

impl Recipe for Fp8 {
    async fn fill(&self, rows: Range<usize>, into: &mut [u8]) -> io::Result<()> {
        let (height, width, [tile_height, tile_width]) = (self.height, self.values.shape[1], self.tile);
        let band = |row: usize| row / height * height.div_ceil(tile_height) + row % height / tile_height;
        let first_band = band(rows.start);
        let scales = self.scales.rows(first_band..band(rows.end - 1) + 1).to_f32().await?;
        let values = self.values.rows(rows.clone());
        let row_bytes = into.len() / rows.len();
        for ((row, codes), into) in rows.zip(values.data.bytes().await?.chunks(width)).zip(into.chunks_mut(row_bytes)) {
            let scales = &scales[(band(row) - first_band) * self.scales.shape[1]..];
            let scale = |column: usize| scales[column / tile_width];
            if self.dtype == DType::F32 {
                put_f32(codes.iter().enumerate().map(|(column, &code)| scale(column) * e4m3(code)), into);
                continue;
            }
            let blocks = codes.chunks(self.dtype.block_len()).zip(into.chunks_mut(self.dtype.block_bytes()));
            for (index, (codes, block)) in blocks.enumerate() {
                block[..4].copy_from_slice(&scale(index * codes.len()).to_le_bytes());
                block[4..].copy_from_slice(codes);
            }
        }
        values.data.advise(Advice::Done);
        Ok(())
    }
}

/// A view of `nibbles`, `[.., blocks, 16]`, as GGUF lays MXFP4 out, if `exponents` fit them.
fn mxfp4(nibbles: Tensor<Element>, exponents: &Tensor<Element>) -> Option<Tensor> {
    let [outer @ .., blocks, 16] = &nibbles.shape[..] else { return None };
    if exponents.dtype != Element::Byte || exponents.shape != [outer, &[*blocks]].concat() {
        return None;
    }
    let shape = [outer, &[blocks.checked_mul(32)?]].concat();
    let count = exponents.shape.iter().product();
    let [nibbles, exponents] = [&nibbles, exponents].map(|tensor| Tensor { shape: vec![count], ..tensor.clone() });
    Some(Tensor { shape, ..view(DType::MXFP4, vec![count, 32], Mxfp4 { nibbles, exponents }) })
}

/// Each row is one block.
struct Mxfp4 {
    nibbles: Tensor<Element>,
    exponents: Tensor<Element>,
}

impl Recipe for Mxfp4 {
    async fn fill(&self, blocks: Range<usize>, into: &mut [u8]) -> io::Result<()> {
        let stored = [&self.nibbles, &self.exponents].map(|tensor| tensor.rows(blocks.clone()).data);
        let (nibbles, exponents) = (stored[0].bytes().await?, stored[1].bytes().await?);
        for ((block, stored), &exponent) in into.chunks_exact_mut(17).zip(nibbles.chunks_exact(16)).zip(&*exponents) {
            // A stored byte holds two neighbours, and one of GGUF's two weights that are 16 apart.
            let nibble = |i: usize| stored[i / 2] >> (i % 2 * 4) & 15;
            block[0] = exponent;
            block[1..].iter_mut().enumerate().for_each(|(i, byte)| *byte = nibble(i) | nibble(i + 16) << 4);
        }
        stored.iter().for_each(|data| data.advise(Advice::Done));
        Ok(())
    }
}
