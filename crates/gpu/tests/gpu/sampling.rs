//! The sampling kernels against the scalar rules, on the very same logits.

use std::sync::Arc;

use blueshift_formats::{DType, Tensor};
use blueshift_graph::{
    BuildError, KvType, Output, Row, Sample, Sequence, Slots, Step, Token, describe,
    sampling::{Rules, draw},
};
use blueshift_testkit::Rng;

use crate::{load, open, run};

const ROWS: usize = 6;

/// Rows of logits: peaked, flat, full of ties, sprinkled with what is not finite, all negative, and with nothing finite.
fn logits(vocab: usize, rng: &mut Rng) -> Vec<f32> {
    let odd = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    let value = |i: usize| match (i / vocab, rng.normal()) {
        (0, x) => 4.0 * x,
        (1, x) => 0.1 * x,
        (2, x) => x.round(),
        (3, x) if i % 5 < 2 => 2.0 * x,
        (4, x) => -50.0 - x.abs(),
        _ => odd[i % 3],
    };
    (0..ROWS * vocab).map(value).collect()
}

fn settings(vocab: usize) -> Vec<Rules> {
    let warm = || Rules { temperature: 0.8, ..Rules::GREEDY };
    let bias = || vec![(0, f32::NEG_INFINITY), (5, 6.0), (vocab as u32 - 1, 4.0)];
    let (repetition_penalty, presence_penalty, frequency_penalty) = (1.7, 0.6, -0.4);
    vec![
        Rules::GREEDY,
        Rules { repetition_penalty, presence_penalty, frequency_penalty, bias: bias(), ..Rules::GREEDY },
        warm(),
        Rules { top_k: 1, ..warm() },
        Rules { top_k: 5, temperature: 30.0, ..warm() },
        Rules { top_k: 230, top_p: 0.5, min_p: 0.1, ..warm() },
        Rules { top_p: 0.8, min_p: 0.2, ..warm() },
        Rules { top_k: 3000, top_p: 0.3, ..warm() },
        Rules { top_p: 0.6, ..warm() },
        Rules { top_p: 0.0, ..warm() },
        Rules { min_p: 0.4, temperature: 2.0, ..warm() },
        Rules { min_p: 1.0, ..warm() },
        Rules { temperature: 1e-5, ..warm() },
        Rules {
            top_k: 50,
            top_p: 0.95,
            repetition_penalty,
            presence_penalty,
            frequency_penalty,
            bias: bias(),
            ..warm()
        },
    ]
}

/// None for the first seeds. Then for most rows one that is dense or sparse, and ends early, in time or late.
fn mask(vocab: usize, seed: u64, rng: &mut Rng) -> Option<Arc<[u32]>> {
    let words = [0, vocab / 64, vocab.div_ceil(32), vocab.div_ceil(32), vocab / 32 + 3][rng.below(5)];
    let one_in = [1, 2, 2, vocab / 3][rng.below(4)];
    let is_masked = seed >= 3 && rng.below(4) > 0;
    let mut word = |_| (0..32).fold(0, |word, bit| word | u32::from(rng.below(one_in) == 0) << bit);
    is_masked.then(|| (0..words).map(&mut word).collect())
}

#[test]
fn the_device_draws_what_the_scalar_rules_draw() {
    let Some(device) = open(true) else { return };
    let mut rng = Rng::new(1);
    for vocab in [7, 381, 50_257] {
        let table = logits(vocab, &mut rng);
        let tensor = Tensor::from_bytes(DType::F32, &[ROWS, vocab], bytemuck::cast_slice(&table).to_vec());
        let graph =
            describe(&|_| Some(tensor.clone()), |g| Ok::<_, BuildError>(g.embed(&g.weight("t", ROWS, vocab)?, 1.0)));
        let mut gpu = load(&device, &graph.unwrap(), KvType::F16);

        for (rules, seed) in settings(vocab).into_iter().flat_map(|rules| (0..6).map(move |seed| (rules.clone(), seed)))
        {
            let rules = Arc::new(Rules { seed, ..rules });
            let mut step = Step::default();
            for (row, logits) in table.chunks(vocab).enumerate() {
                // Penalties matter only on likely tokens, so the history is drawn from those.
                let mut likely: Vec<u32> = (0..vocab as u32).filter(|&id| logits[id as usize].is_finite()).collect();
                likely.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
                let mut history = |len| (0..len).map(|_| Token::Id(*likely.get(rng.below(6)).unwrap_or(&1))).collect();
                let (recent, generated) = (history(4), history(if seed == 0 { 300 } else { 5 }));
                let (position, mask) = (row as u32, mask(vocab, seed, &mut rng));
                let sample = Sample { rules: rules.clone(), position, recent, generated, mask, cell: position };
                step.rows.push(Row::new(Token::Id(row as u32), 0));
                step.sequences.push(Sequence {
                    rows: row..row + 1,
                    length: 1,
                    pages: vec![],
                    slots: Slots::default(),
                    adapter: None,
                });
                step.outputs.push(Output { row, logits: true, hidden: false, sample: Some(sample) });
            }
            for ((outcome, output), logits) in run(&mut gpu, &step).iter().zip(&step.outputs).zip(table.chunks(vocab)) {
                let expected = draw(output.sample.as_ref().unwrap(), &[], &mut logits.to_vec());
                assert_eq!(outcome.token, expected, "row {} of {vocab} logits, {rules:?}", output.row);
                let untouched = |(a, b): (&f32, &f32)| a == b || !b.is_finite();
                assert!(outcome.logits.as_ref().unwrap().iter().zip(logits).all(untouched));
            }
        }
    }
}
