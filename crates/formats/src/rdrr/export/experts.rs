//! gpt-oss's experts as its Hugging Face folder has them: all of a layer in one tensor, the rows of gate and up in turn,
//! and MXFP4's values apart from its scales.

use std::{io, ops::Range};

use super::Item;
use crate::{
    Config, DType, Experts, Extent, Family, Tensor,
    hf::Element,
    table::Tensors,
    view::{Recipe, computed, decoded, view},
};

/// Takes the experts out of `tensors` and packs them. They stay as they are unless all are MXFP4.
pub(super) fn pack(tensors: &mut Tensors, config: &Config) -> Vec<Item> {
    let experts = config.experts.as_ref().filter(|_| config.family == Family::GptOss);
    let Some(packed) = experts.and_then(|experts| packed(tensors, experts, config.hidden)) else { return Vec::new() };
    tensors.retain(|name, _| !name.contains(".mlp.experts."));
    packed
}

fn packed(tensors: &Tensors, experts: &Experts, hidden: usize) -> Option<Vec<Item>> {
    let Experts { count, width, .. } = *experts;
    let mut items = Vec::new();
    for path in experts.layers.iter().map(|layer| format!("model.layers.{layer}.mlp.experts")) {
        for (name, modules, [height, cols]) in [
            ("gate_up_proj", &["gate_proj", "up_proj"][..], [width, hidden]),
            ("down_proj", &["down_proj"], [hidden, width]),
        ] {
            let rows = modules.len() * height;
            let stack = |kind: &str, part: &dyn Fn(&Tensor) -> Option<Tensor>| {
                let of_expert = |expert: usize| {
                    let parts =
                        modules.iter().map(|module| part(tensors.get(&format!("{path}.{expert}.{module}.{kind}"))?));
                    parts.collect::<Option<_>>().map(|parts| in_turn(parts).data)
                };
                (0..count).map(of_expert).collect::<Option<Vec<_>>>().map(Extent::joined)
            };
            let weights =
                stack("weight", &|it| (it.dtype == DType::MXFP4 && it.shape == [height, cols]).then(|| it.clone()))?;
            let biases = stack("bias", &|it| (it.shape == [height]).then(|| decoded(it.clone(), &[height])))?;

            let blocks = cols / DType::MXFP4.block_len();
            let field = |bytes| computed(count * rows * blocks, bytes, Field(weights.clone()));
            let mut add = |ending: &str, dtype, shape: &[usize], data| {
                let tensor = Tensor { dtype, shape: [&[count, rows], shape].concat(), data };
                items.push(Item { name: format!("{path}.{name}_{ending}"), tensor });
            };
            add("blocks", Element::Byte, &[blocks, 16], field(16));
            add("scales", Element::Byte, &[blocks], field(1));
            add("bias", Element::Plain(DType::F32), &[], biases);
        }
    }
    Some(items)
}

/// The rows of tensors that have one type and shape, in turn.
fn in_turn(parts: Vec<Tensor>) -> Tensor {
    struct InTurn(Vec<Tensor>);

    impl Recipe for InTurn {
        async fn fill(&self, rows: Range<usize>, into: &mut [u8]) -> io::Result<()> {
            let (count, row_bytes) = (self.0.len(), into.len() / rows.len());
            let first = rows.start / count;
            for (turn, part) in self.0.iter().enumerate() {
                let needed = part.rows(first..rows.end.div_ceil(count));
                let bytes = needed.data.bytes().await?;
                for (row, into) in rows.clone().zip(into.chunks_mut(row_bytes)).filter(|(row, _)| row % count == turn) {
                    into.copy_from_slice(&bytes[(row / count - first) * row_bytes..][..row_bytes]);
                }
            }
            Ok(())
        }
    }

    let shape = [&[parts.len() * parts[0].shape[0]], &parts[0].shape[1..]].concat();
    view(parts[0].dtype, shape, InTurn(parts))
}

/// Of each MXFP4 block, its scale if a row has one byte, and else its values.
struct Field(Extent);

impl Recipe for Field {
    async fn fill(&self, blocks: Range<usize>, into: &mut [u8]) -> io::Result<()> {
        const BYTES: usize = DType::MXFP4.block_bytes();
        let mut stored = vec![0; blocks.len() * BYTES];
        self.0.read(blocks.start as u64 * BYTES as u64, &mut stored).await?;
        let field_bytes = into.len() / blocks.len();
        for (block, field) in stored.chunks(BYTES).zip(into.chunks_mut(field_bytes)) {
            // A byte of GGUF's holds two weights that are 16 apart, and one of these two neighbours.
            let nibble = |i: usize| block[1 + i % 16] >> (i / 16 * 4) & 15;
            match field {
                [scale] => *scale = block[0],
                values => {
                    values.iter_mut().enumerate().for_each(|(i, it)| *it = nibble(2 * i) | nibble(2 * i + 1) << 4)
                }
            }
        }
        Ok(())
    }
}
