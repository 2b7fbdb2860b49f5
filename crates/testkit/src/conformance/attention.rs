//! Attention: shapes of heads, rotations, windows and depths.

use blueshift_graph::{Attention, Cache, Op, Pairing, Rope, Stretch};

use super::{Case, RAGGED, Suite, script::Plan, sketch::Sketch};

/// One sequence decodes past 1,000 keys: alone, at the edge of a page, beside a short one, and a few rows at once.
const DEEP: Plan = &[&[192], &[192], &[192], &[192], &[192], &[63], &[1], &[1], &[100, 9], &[1, 1], &[3], &[1]];

#[derive(Clone, Copy, Debug)]
struct Shape {
    head_dim: usize,
    kv_heads: usize,
    group: usize,
    pairing: Pairing,
    /// The elements of a head that are not rotated.
    still: usize,
    norms: bool,
    cap: Option<f32>,
    sinks: bool,
    /// Multiplies the scores, and with them their errors.
    sharpness: f32,
    /// One for each layer. A layer's queries are the result of the one before.
    windows: &'static [Option<usize>],
}

const fn shape(head_dim: usize, kv_heads: usize, group: usize, windows: &'static [Option<usize>]) -> Shape {
    Shape {
        head_dim,
        kv_heads,
        group,
        pairing: Pairing::Halves,
        still: 0,
        norms: false,
        cap: None,
        sinks: false,
        sharpness: 1.0,
        windows,
    }
}

impl Suite<'_> {
    /// Attention over ragged batches.
    pub fn attention(&self) {
        let pairing = Pairing::Adjacent;
        let shapes = [
            shape(6, 3, 5, &[None]),
            Shape { pairing, norms: true, ..shape(6, 2, 1, &[Some(1)]) },
            Shape { norms: true, ..shape(24, 2, 3, &[Some(7), None, Some(7), None]) },
            Shape { pairing, still: 22, sinks: true, ..shape(32, 1, 8, &[Some(64)]) },
            Shape { pairing, ..shape(64, 3, 3, &[None]) },
            Shape { cap: Some(2.0), still: 64, ..shape(64, 2, 1, &[Some(100)]) },
            // A late score is often so far above the earlier ones that their weights vanish.
            Shape { sharpness: 8.0, ..shape(48, 1, 2, &[None]) },
            Shape { still: 512, ..shape(576, 1, 2, &[None]) },
            Shape { norms: true, still: 98, ..shape(128, 1, 5, &[None]) },
            Shape { norms: true, ..shape(256, 1, 4, &[Some(40)]) },
        ];
        self.compare(shapes.map(|shape| self.layers(shape, RAGGED)));
    }

    /// Attention over enough keys for a back end to split them among its threads.
    pub fn deep_attention(&self) {
        let shapes = [shape(64, 1, 4, &[None]), Shape { cap: Some(2.0), sinks: true, ..shape(6, 2, 1, &[Some(700)]) }];
        self.compare(shapes.map(|shape| Case { every: 7, ..self.layers(shape, DEEP) }));
    }

    /// A dense model, and one with two kinds of page. A head of the first is more than one block of an int8 cache.
    pub(super) fn paged_cases(&self) -> [Case; 2] {
        let shapes = [shape(40, 3, 2, &[None, None]), shape(24, 2, 3, &[Some(70), None, Some(70)])];
        shapes.map(|shape| self.layers(shape, RAGGED))
    }

    fn layers(&self, shape: Shape, plan: Plan) -> Case {
        let Shape { head_dim, kv_heads, group, pairing, still, norms, cap, sinks, sharpness, windows } = shape;
        let name = format!("{shape:?}");
        let mut g = Sketch::new(&name);
        let kv_width = kv_heads * head_dim;
        let [mut q, mut k, mut v] = g.inputs([group * kv_width, kv_width, kv_width], 1.0);
        for (cache, window) in windows.iter().enumerate() {
            if !g.graph.windows.contains(window) {
                let theta = window.map_or(1e6, |_| 1e4);
                let mut rope = Rope::new(Rope::frequencies(theta, head_dim - still), pairing);
                if still > 0 {
                    (rope.magnitude, rope.stretch) = (1.2, Some((80, Stretch::Dynamic { theta, factor: 4.0 })));
                }
                g.graph.ropes.push(rope);
                g.graph.windows.push(*window);
            }
            let kind = g.graph.windows.iter().position(|known| known == window).expect("it was just added");
            g.graph.caches.push(Cache { kv_heads, head_dim, kind });
            let [q_norm, k_norm] = [(); 2].map(|()| norms.then(|| g.norm(head_dim)));
            let scale = 1.3 * sharpness / (head_dim as f32).sqrt();
            let (rope, sinks) =
                ((still < head_dim).then_some(kind), sinks.then(|| g.normals(&[kv_heads * group], 3.0)));
            let op = Attention { q, k, v, q_norm, k_norm, rope, scale, cap, sinks, cache };
            q = g.push(q.width, Op::Attention(Box::new(op)));
            // Two layers of one kind must not cache the same values, or their places could be confused unnoticed.
            (k, v) = if cache % 2 == 1 { (v, k) } else { (k, v) };
        }
        Case::new(name, g.finish(q), plan, sharpness * self.tolerances.attention)
    }
}
