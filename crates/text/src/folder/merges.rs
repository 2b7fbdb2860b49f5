//! A byte-level vocabulary in `vocab.json` and `merges.txt`, as GPT-2's was published.

use std::collections::BTreeMap;

use blueshift_formats::{Folder, read_text};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::{Stored, class, config::Config, required, schema::Vocab};
use crate::{
    Error, Result,
    bpe::{Ranking, split_merge},
    rules::{GPT2, NEOX, QWEN2, QWEN35},
    scheme::Scheme,
};

pub const VOCABULARY: &str = "vocab.json";
pub const MERGES: &str = "merges.txt";

const END: &str = "<|endoftext|>";

pub async fn read(folder: &dyn Folder, config: &mut Config) -> Result<Stored> {
    let (rule, also_end) = match class::of(folder, config).await?.as_deref() {
        None | Some("GPT2Tokenizer") => (GPT2, "bos_token"),
        Some("GPTNeoXTokenizer") => (NEOX, "bos_token"),
        Some("Qwen2Tokenizer") => (QWEN2, "pad_token"),
        Some("Qwen3_5Tokenizer") => (QWEN35, "pad_token"),
        Some(other) => {
            let known = "GPT2Tokenizer, GPTNeoXTokenizer, Qwen2Tokenizer and Qwen3_5Tokenizer";
            return Err(class::unsupported(other, VOCABULARY, known));
        }
    };
    config.assume([("eos_token", END), ("unk_token", END), (also_end, END)]);

    let json = required(read_text(folder, VOCABULARY).await?, VOCABULARY)?;
    let Vocab(vocabulary, _) = serde_json::from_str(&json).map_err(|error| Error::damaged(VOCABULARY, error))?;
    let merges = required(read_text(folder, MERGES).await?, MERGES)?;
    let merges: Vec<_> = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version")).collect();
    let ranking = Ranking::from_merges(&vocabulary, merges.into_iter().map(split_merge));

    let mut scheme = Scheme::byte_level(&rule, ranking.map_err(|error| Error::damaged(MERGES, error))?);
    if config.flag("add_prefix_space") == Some(true) {
        // The last step adds the space. GPT-2's rule is built into that step, and so comes after the space.
        let has_gpt2_words = rule.patterns == GPT2.patterns;
        scheme.pre_tokenizers.truncate(if has_gpt2_words { 0 } else { rule.patterns.len() });
        scheme.pre_tokenizers.push(ByteLevel::new(true, false, has_gpt2_words).into());
    }
    Ok(Stored { vocabulary, scheme, added: BTreeMap::new(), frame: None })
}
