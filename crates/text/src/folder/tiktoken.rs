//! A byte-level vocabulary in `tiktoken.model`, as Kimi K2's is: each line has a token's bytes in base64, and its id.

use base64::{Engine, prelude::BASE64_STANDARD};
use blueshift_formats::{Folder, read_text};
use tokenizers::AddedToken;

use super::{Stored, class, config::Config, required};
use crate::{
    Error, Result,
    bpe::Ranking,
    detokenizer::alphabet,
    rules::KIMI,
    scheme::Scheme,
    tokenizer::Frame,
    vocabulary::{Kind, Vocabulary},
};

pub const FILE: &str = "tiktoken.model";
const CLASS: &str = "TikTokenTokenizer";

/// The special tokens that follow the learned ones. The config names those that are in use.
const RESERVED: usize = 256;

pub async fn read(folder: &dyn Folder, config: &Config) -> Result<Stored> {
    if let Some(other) = class::of(folder, config).await?.filter(|class| class != CLASS) {
        return Err(class::unsupported(&other, FILE, "Kimi's TikTokenTokenizer"));
    }
    let text = required(read_text(folder, FILE).await?, FILE)?;
    let vocabulary = parse(&text).map_err(|reason| Error::damaged(FILE, reason))?;
    let reserved = (vocabulary.len() as u32..).take(RESERVED);
    Ok(Stored {
        vocabulary,
        scheme: Scheme::byte_level(&KIMI, Ranking::Ids),
        added: reserved.map(|id| (id, AddedToken::from(format!("<|reserved_token_{id}|>"), true))).collect(),
        frame: Some(Frame::default()),
    })
}

fn parse(text: &str) -> std::result::Result<Vocabulary, String> {
    let alphabet = alphabet();
    let mut vocabulary = Vocabulary::with_capacity(text.lines().count());
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.is_empty()) {
        let entry =
            line.split_once(' ').and_then(|(token, id)| BASE64_STANDARD.decode(token).ok().zip(id.parse().ok()));
        let (bytes, id) = entry.ok_or_else(|| format!("line {number} is not a token in base64 and its id"))?;
        let token: String = bytes.into_iter().map(|byte| alphabet[usize::from(byte)]).collect();
        vocabulary.insert(id, &token, Kind::Learned)?;
    }
    match alphabet.iter().position(|character| vocabulary.id(&character.to_string()).is_none()) {
        Some(byte) => Err(format!("it has no token for the byte {byte}")),
        None => Ok(vocabulary),
    }
}
