//! BERT's WordPiece vocabulary in `vocab.txt`, a token on each line.

use blueshift_formats::{Folder, read_text};

use super::{Stored, config::Config, required};
use crate::{
    Error, Result,
    scheme::Scheme,
    tokenizer::Frame,
    vocabulary::{Kind, Vocabulary},
};

pub const FILE: &str = "vocab.txt";

pub async fn read(folder: &dyn Folder, config: &mut Config) -> Result<Stored> {
    let mut vocabulary = Vocabulary::default();
    for (id, token) in (0..).zip(required(read_text(folder, FILE).await?, FILE)?.lines()) {
        vocabulary.insert(id, token, Kind::Learned).map_err(|reason| Error::damaged(FILE, reason))?;
    }
    config.assume([("unk_token", "[UNK]"), ("cls_token", "[CLS]"), ("sep_token", "[SEP]")]);
    config.assume([("pad_token", "[PAD]"), ("mask_token", "[MASK]")]);
    let named = config.named_tokens();
    let id = |name| {
        let id = named.get(name).and_then(|token| vocabulary.id(token));
        id.ok_or_else(|| Error::damaged(FILE, format!("it lacks the {name}")))
    };
    let (lowercase, cuts_chinese) =
        ["do_lower_case", "tokenize_chinese_chars"].map(|key| config.flag(key) != Some(false)).into();
    Ok(Stored {
        scheme: Scheme::word_piece(id("unk_token")?, lowercase, config.flag("strip_accents"), cuts_chinese),
        frame: Some(Frame { before: vec![id("cls_token")?], after: vec![id("sep_token")?], pair: None }),
        added: Default::default(),
        vocabulary,
    })
}
