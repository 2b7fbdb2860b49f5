//! The choice of a row's experts.

use blueshift_graph::{Groups, Routing};

use crate::oracle::sigmoid;

/// Writes the numbers of the picked experts, and then their weights.
pub fn route(routing: &Routing, bias: Option<&[f32]>, logits: &[f32], out: &mut [f32]) {
    let scores: Vec<f32> = if routing.scoring.is_softmax() {
        let max = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let total: f32 = logits.iter().map(|logit| (logit - max).exp()).sum();
        logits.iter().map(|logit| (logit - max).exp() / total).collect()
    } else {
        logits.iter().copied().map(sigmoid).collect()
    };
    let merit = |expert: usize| scores[expert] + bias.map_or(0.0, |bias| bias[expert]);
    let candidates = match routing.groups {
        None => (0..scores.len()).collect(),
        Some(Groups { count, kept, ranked_by }) => {
            let members = |group: usize| group * scores.len() / count..(group + 1) * scores.len() / count;
            let merit_of = |group| best(members(group).collect(), ranked_by, merit).into_iter().map(merit).sum();
            best((0..count).collect(), kept, merit_of).into_iter().flat_map(members).collect()
        }
    };
    let picked = best(candidates, routing.picks, merit);
    let total = if routing.normalized { picked.iter().map(|&expert| scores[expert]).sum::<f32>() + 1e-20 } else { 1.0 };
    for (pick, expert) in picked.into_iter().enumerate() {
        (out[pick], out[routing.picks + pick]) = (expert as f32, scores[expert] / total * routing.scale);
    }
}

/// The `count` candidates of most merit, in order. Even NaN has a rank.
fn best(candidates: Vec<usize>, count: usize, merit: impl Fn(usize) -> f32) -> Vec<usize> {
    let mut ranked: Vec<_> = candidates.into_iter().map(|candidate| (merit(candidate), candidate)).collect();
    ranked.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    ranked[..count].iter().map(|&(_, candidate)| candidate).collect()
}
