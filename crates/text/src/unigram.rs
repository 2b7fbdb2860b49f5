//! Unigram encoding of one word: the cut into tokens whose scores have the highest sum (Kudo, 2018).

use crate::vocabulary::{Kind, Vocabulary};

/// Longer tokens are not looked for, which keeps the cost linear. SentencePiece learns none beyond 16 unless told to.
const MAX_CHARS: usize = 32;
/// How far a character with no token scores below the rarest token, as in SentencePiece.
const UNKNOWN_PENALTY: f64 = 10.0;

pub(crate) struct Unigram {
    /// By id.
    pub scores: Vec<f32>,
    unknown_score: f64,
    /// Stands for a run of characters that not even `<0xNN>` tokens spell.
    pub unknown: Option<u32>,
}

/// The best cut of a word's beginning, and its last piece.
#[derive(Clone, Copy)]
struct Cut {
    score: f64,
    start: usize,
    id: Option<u32>,
}

impl Unigram {
    pub fn new(scores: Vec<f32>, unknown: Option<u32>) -> Self {
        let lowest = scores.iter().copied().filter(|&score| score > f32::MIN).fold(0.0, f32::min);
        Self { scores, unknown_score: f64::from(lowest) - UNKNOWN_PENALTY, unknown }
    }

    /// Appends the tokens of `word` to `ids`.
    pub fn encode(&self, vocabulary: &Vocabulary, word: &str, ids: &mut Vec<u32>) {
        // By the byte at which the beginning ends.
        let mut best: Vec<Option<Cut>> = vec![None; word.len() + 1];
        for (start, _) in word.char_indices() {
            let before = best[start].map_or(0.0, |cut| cut.score);
            for (at, character) in word[start..].char_indices().take(MAX_CHARS) {
                let end = start + at + character.len_utf8();
                let id = vocabulary.id(&word[start..end]).filter(|&id| vocabulary.kind(id) == Kind::Learned);
                let score = match id.and_then(|id| self.scores.get(id as usize)) {
                    Some(&score) => before + f64::from(score),
                    None if at == 0 => before + self.unknown_score,
                    None => continue,
                };
                if best[end].is_none_or(|cut| score > cut.score) {
                    best[end] = Some(Cut { score, start, id });
                }
            }
        }

        let (first, mut end) = (ids.len(), word.len());
        while let Some(Cut { start, id, .. }) = best[end] {
            match id.map(|id| vec![id]).or_else(|| vocabulary.byte_tokens(&word[start..end])) {
                Some(tokens) => ids.extend(tokens.iter().rev()),
                None if ids[first..].last() == self.unknown.as_ref() => {}
                None => ids.extend(self.unknown),
            }
            end = start;
        }
        ids[first..].reverse();
    }
}
