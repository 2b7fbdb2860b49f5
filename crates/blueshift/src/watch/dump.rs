//! Readings as a safetensors file, to compare in Python.

use std::{collections::BTreeMap, fmt::Write};

use serde_json::Value;

use crate::{ProbeReading, Stage};

impl ProbeReading {
    /// The bytes of a safetensors file with a tensor for each label, stage and layer, such as `layers.3.attn_out`.
    ///
    /// Each is `[tokens, values]` in f32, through the prompt and the reply, and has the position of each row beside it, as
    /// `layers.3.attn_out.positions`. Whole [`Stage::AttnScores`] are `[tokens, heads, keys]`.
    pub fn to_safetensors(readings: &[Self]) -> Vec<u8> {
        let mut tensors = BTreeMap::<String, BTreeMap<usize, &Self>>::new();
        for reading in readings {
            let id = reading.id.as_ref().map(|id| format!("{id}.")).unwrap_or_default();
            let layer = reading.layer.map(|layer| format!("layers.{layer}.")).unwrap_or_default();
            tensors.entry(format!("{id}{layer}{}", reading.stage)).or_default().insert(reading.position, reading);
        }
        let (mut header, mut data) = (String::from(r#"{"__metadata__":{"format":"pt"}"#), Vec::new());
        let mut describe = |name: String, dtype: &str, shape: &[usize], offsets: [usize; 2]| {
            _ = write!(
                header,
                r#",{}:{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":{offsets:?}}}"#,
                Value::from(name)
            );
        };
        for (name, rows) in tensors {
            let start = data.len();
            data.extend(rows.keys().flat_map(|&position| (position as i32).to_le_bytes()));
            describe(format!("{name}.positions"), "I32", &[rows.len()], [start, data.len()]);

            let (start, heads) = (data.len(), rows.values().find_map(|row| row.heads()));
            let runs = |row: &&Self| row.values.len() / heads.unwrap_or(1);
            let longest = rows.values().map(runs).max().unwrap_or(0);
            for run in rows.values().flat_map(|row| row.values.chunks(runs(row).max(1))) {
                data.extend(
                    run.iter().chain(std::iter::repeat(&0.0)).take(longest).flat_map(|value| value.to_le_bytes()),
                );
            }
            describe(
                name,
                "F32",
                &Vec::from_iter([rows.len()].into_iter().chain(heads).chain([longest])),
                [start, data.len()],
            );
        }
        header.push('}');
        header += &" ".repeat(header.len().next_multiple_of(8) - header.len());
        [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &data].concat()
    }

    fn heads(&self) -> Option<usize> {
        (self.stage == Stage::AttnScores && self.dims.is_none()).then(|| self.width / (self.position + 1))
    }
}
