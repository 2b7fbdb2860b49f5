//! The order of joins, as a list of merges or as a score for each token.

use crate::{
    bpe::Ranking,
    vocabulary::{Kind, Vocabulary},
};

/// The pairs that join, earliest first.
pub(super) fn pairs(ranking: &Ranking, vocabulary: &Vocabulary) -> Vec<(u32, u32)> {
    // Each is sorted by the whole of this: rank, tie-break, left, right.
    let mut ranked: Vec<[u32; 4]> = Vec::new();
    if let Ranking::Merges(joins) = ranking {
        ranked.extend(joins.iter().map(|(&(left, right), join)| [join.rank, 0, left, right]));
    } else {
        let mut scratch = String::new();
        for id in (0..vocabulary.len() as u32).filter(|&id| vocabulary.id(vocabulary.text(id)) == Some(id)) {
            let text = vocabulary.text(id);
            for (at, _) in text.char_indices().skip(1) {
                let Some((left, right)) = vocabulary.id(&text[..at]).zip(vocabulary.id(&text[at..])) else { continue };
                // Among equals the leftmost pair joins, so in a run of one character the left token keeps growing.
                let join = ranking.join(vocabulary, left, right, &mut scratch);
                ranked.extend(join.map(|join| [join.rank, !(at as u32), left, right]));
            }
        }
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|[_, _, left, right]| (left, right)).collect()
}

/// By id, the highest first to be made. Of a list of merges they keep only the earliest way to each token.
pub(super) fn scores(ranking: &Ranking, vocabulary: &Vocabulary) -> Vec<f32> {
    let ids = 0..vocabulary.len() as u32;
    match ranking {
        Ranking::Scores(scores) => scores.clone(),
        Ranking::Ids => ids.map(|id| -(id as f32)).collect(),
        Ranking::Merges(joins) => {
            let last = -(joins.len() as f32);
            let mut scores: Vec<_> =
                ids.map(|id| if vocabulary.kind(id) == Kind::Special { 0.0 } else { last }).collect();
            for join in joins.values() {
                scores[join.id as usize] = scores[join.id as usize].max(-(join.rank as f32));
            }
            scores
        }
    }
}
