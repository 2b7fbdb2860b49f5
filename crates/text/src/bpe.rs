//! Byte-pair encoding of one word: join the best adjacent pair, the leftmost among equals, until none is left.
//!
//! The `tokenizers` crate has this too, but wants every token and merge as an owned string, and a merge list that a
//! SentencePiece vocabulary lacks. This one works on ids and takes scores as stored, which keeps start-up short.

use std::{cmp::Reverse, collections::BinaryHeap};

use hashbrown::HashMap;

use crate::vocabulary::{Kind, Vocabulary};

/// Which pairs join, and in what order.
pub(crate) enum Ranking {
    /// The joins listed, earliest first.
    Merges(HashMap<(u32, u32), Join>),
    /// Any pair that spells a token, highest score first, as in SentencePiece.
    Scores(Vec<f32>),
    /// Any pair that spells a token, lowest id first, as in tiktoken.
    Ids,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Join {
    pub rank: u32,
    pub id: u32,
}

impl Ranking {
    pub fn from_merges<'a>(
        vocabulary: &Vocabulary,
        merges: impl ExactSizeIterator<Item = Result<(&'a str, &'a str), String>>,
    ) -> Result<Self, String> {
        let mut joins = HashMap::with_capacity(merges.len());
        let mut joined = String::new();
        for (rank, merge) in (0..).zip(merges) {
            let (left, right) = merge?;
            joined.clear();
            joined.extend([left, right]);
            let id = |text| vocabulary.id(text).ok_or_else(|| format!("merge {rank} needs the absent token {text:?}"));
            joins.insert((id(left)?, id(right)?), Join { rank, id: id(&joined)? });
        }
        Ok(Self::Merges(joins))
    }

    pub fn join(&self, vocabulary: &Vocabulary, left: u32, right: u32, scratch: &mut String) -> Option<Join> {
        let mut spelt = || {
            scratch.clear();
            scratch.extend([vocabulary.text(left), vocabulary.text(right)]);
            vocabulary.id(scratch).filter(|&id| vocabulary.kind(id) != Kind::Special)
        };
        match self {
            Self::Merges(joins) => joins.get(&(left, right)).copied(),
            Self::Scores(scores) => {
                let id = spelt()?;
                // Maps floats to integers in the opposite order.
                let bits = scores.get(id as usize)?.to_bits();
                Some(Join { rank: if bits >> 31 == 1 { bits } else { bits ^ 0x7fff_ffff }, id })
            }
            Self::Ids => spelt().map(|id| Join { rank: id, id }),
        }
    }
}

/// Splits a merge written as `left right`.
pub(crate) fn split_merge(merge: &str) -> Result<(&str, &str), String> {
    merge.split_once(' ').ok_or_else(|| format!("the merge {merge:?} is not two tokens"))
}

pub(crate) struct Bpe {
    pub ranking: Ranking,
    /// A word that is itself a token is taken whole.
    pub whole_words: bool,
    /// A character with no token is spelt in `<0xNN>` tokens.
    pub byte_fallback: bool,
    /// Stands for what cannot be spelt. Without it such a character is dropped, as the reference does.
    pub unknown: Option<u32>,
    /// A run of unknown characters is one token.
    pub fuse_unknown: bool,
}

/// A node of the doubly linked list that a word is while it merges.
struct Symbol {
    /// `None` once absorbed by its left neighbour.
    id: Option<u32>,
    previous: Option<usize>,
    next: usize,
}

impl Bpe {
    /// Appends the tokens of `word` to `ids`, in O(n log n): under SentencePiece a whole prompt is one word.
    pub fn encode(&self, vocabulary: &Vocabulary, word: &str, ids: &mut Vec<u32>) {
        if let Some(id) = self.whole_words.then(|| vocabulary.id(word)).flatten() {
            return ids.push(id);
        }
        let mut symbols: Vec<_> = (self.spell(vocabulary, word).into_iter().enumerate())
            .map(|(at, id)| Symbol { id: Some(id), previous: at.checked_sub(1), next: at + 1 })
            .collect();
        let mut scratch = String::new();
        let mut candidate = |symbols: &[Symbol], at: usize| {
            let right = symbols.get(symbols[at].next)?.id?;
            let join = self.ranking.join(vocabulary, symbols[at].id?, right, &mut scratch)?;
            Some(Reverse((join.rank, at, join.id)))
        };

        let mut queue: BinaryHeap<_> = (0..symbols.len()).filter_map(|at| candidate(&symbols, at)).collect();
        while let Some(best @ Reverse((_, at, id))) = queue.pop() {
            if candidate(&symbols, at) != Some(best) {
                continue; // One of the two has merged since.
            }
            let absorbed = symbols[at].next;
            let next = symbols[absorbed].next;
            symbols[absorbed].id = None;
            (symbols[at].id, symbols[at].next) = (Some(id), next);
            if let Some(symbol) = symbols.get_mut(next) {
                symbol.previous = Some(at);
            }
            queue.extend(symbols[at].previous.into_iter().chain([at]).filter_map(|at| candidate(&symbols, at)));
        }
        ids.extend(symbols.iter().filter_map(|symbol| symbol.id));
    }

    /// The word before any merge.
    fn spell(&self, vocabulary: &Vocabulary, word: &str) -> Vec<u32> {
        let mut ids = Vec::with_capacity(word.len());
        for character in word.split_inclusive(|_| true) {
            if let Some(id) = vocabulary.id(character) {
                ids.push(id);
            } else if let Some(bytes) = self.byte_fallback.then(|| vocabulary.byte_tokens(character)).flatten() {
                ids.extend(bytes);
            } else if !(self.fuse_unknown && ids.last() == self.unknown.as_ref()) {
                ids.extend(self.unknown);
            }
        }
        ids
    }
}
