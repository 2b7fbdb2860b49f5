//! Splits a GGUF file as `llama-gguf-split` does.

use crate::Gguf;

impl Gguf {
    /// `count` parts, each with the ending of its name. Only the first has the model's keys.
    pub fn split(&self, count: usize) -> Vec<(String, Self)> {
        let start = |index: usize| self.tensors.len() * index / count;
        let part = |index: usize| {
            let mut part = if index == 0 { self.clone() } else { Self::default() };
            part.tensors = self.tensors[start(index)..start(index + 1)].to_vec();
            for (key, value) in [("no", index), ("count", count), ("tensors.count", self.tensors.len())] {
                part.metadata.insert(format!("split.{key}"), value as i32);
            }
            (format!("-{:05}-of-{count:05}.gguf", index + 1), part)
        };
        (0..count).map(part).collect()
    }
}
