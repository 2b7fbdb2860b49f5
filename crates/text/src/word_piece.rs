//! WordPiece encoding of one word: take the longest token that fits, and go on from its end.

use crate::vocabulary::Vocabulary;

/// Marks a token that continues a word.
pub(crate) const CONTINUES: &str = "##";

/// Longer tokens are not looked for, which keeps the cost linear where a file allows long words.
const MAX_PIECE_BYTES: usize = 4 * WordPiece::MAX_CHARS;

pub(crate) struct WordPiece {
    /// Stands for a whole word that cannot be spelt.
    pub unknown: u32,
    /// A longer word is unknown.
    pub max_chars: usize,
}

impl WordPiece {
    /// BERT's limit.
    pub const MAX_CHARS: usize = 100;

    /// Appends the tokens of `word` to `ids`.
    pub fn encode(&self, vocabulary: &Vocabulary, word: &str, ids: &mut Vec<u32>) {
        let pieces = (word.chars().count() <= self.max_chars).then(|| pieces(vocabulary, word)).flatten();
        ids.extend(pieces.unwrap_or_else(|| vec![self.unknown]));
    }
}

fn pieces(vocabulary: &Vocabulary, word: &str) -> Option<Vec<u32>> {
    let (mut ids, mut rest) = (Vec::new(), word);
    while !rest.is_empty() {
        let marker = if ids.is_empty() { "" } else { CONTINUES };
        let head = &rest[..rest.floor_char_boundary(MAX_PIECE_BYTES)];
        let marked = [marker, head].concat();
        let mut ends = (1..=head.len()).rev().filter(|&end| head.is_char_boundary(end));
        let (id, end) = ends.find_map(|end| Some((vocabulary.id(&marked[..marker.len() + end])?, end)))?;
        ids.push(id);
        rest = &rest[end..];
    }
    Some(ids)
}
