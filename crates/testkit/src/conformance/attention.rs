//! Attention: shapes of heads, rotations, windows and depths.

use blueshift_graph::{Attention, Cache, Op, Pairing, Rope};

use super::{Case, RAGGED, Suite, script::Plan, sketch::Sketch};

/// One sequence decodes past 1,000 keys: alone, at the edge of a page, beside a short one, and a few rows at once.
const DEEP: Plan = &[&[192], &[192], &[192], &[192], &[192], &[63], &[1], &[1], &[100, 9], &[1, 1], &[3], &[1]];

#[derive(Clone, Copy, Debug)]
struct Shape {
    head_dim: usize,
    kv_heads: usize,
    group: usize,
    pairing: Pairing,
    norms: bool,
    /// One for each layer. A layer's queries are the result of the one before.
    windows: &'static [Option<usize>],
}

const fn shape(head_dim: usize, kv_heads: usize, group: usize, windows: &'static [Option<usize>]) -> Shape {
    Shape { head_dim, kv_heads, group, pairing: Pairing::Halves, norms: false, windows }
}

impl Suite<'_> {
    /// Attention over ragged batches.
    pub fn attention(&self) {
        let pairing = Pairing::Adjacent;
        let shapes = [
            shape(6, 3, 5, &[None]),
            Shape { pairing, norms: true, ..shape(6, 2, 1, &[Some(1)]) },
            Shape { norms: true, ..shape(24, 2, 3, &[Some(7), None, Some(7), None]) },
            Shape { pairing, ..shape(32, 1, 8, &[Some(64)]) },
            Shape { pairing, ..shape(64, 3, 3, &[None]) },
            shape(64, 2, 1, &[Some(100)]),
            Shape { norms: true, ..shape(128, 1, 5, &[None]) },
            Shape { norms: true, ..shape(256, 1, 4, &[Some(40)]) },
        ];
        self.compare(shapes.map(|shape| self.layers(shape, RAGGED)));
    }

    /// Attention over enough keys for a back end to split them among its threads.
    pub fn deep_attention(&self) {
        let shapes = [shape(64, 1, 4, &[None]), shape(6, 2, 1, &[Some(700)])];
        self.compare(shapes.map(|shape| Case { every: 7, ..self.layers(shape, DEEP) }));
    }

    fn layers(&self, shape: Shape, plan: Plan) -> Case {
        let Shape { head_dim, kv_heads, group, pairing, norms, windows } = shape;
        let name = format!("{shape:?}");
        let mut g = Sketch::new(&name);
        let kv_width = kv_heads * head_dim;
        let [mut q, mut k, mut v] = g.inputs([group * kv_width, kv_width, kv_width], 1.0);
        for (cache, window) in windows.iter().enumerate() {
            if !g.graph.windows.contains(window) {
                let base = window.map_or(1e6f32, |_| 1e4);
                let inverse_frequencies = (0..head_dim / 2).map(|i| base.powf(-2.0 * i as f32 / head_dim as f32));
                g.graph.ropes.push(Rope { inverse_frequencies: inverse_frequencies.collect(), pairing });
                g.graph.windows.push(*window);
            }
            let kind = g.graph.windows.iter().position(|known| known == window).expect("it was just added");
            g.graph.caches.push(Cache { kv_heads, head_dim, kind });
            let [q_norm, k_norm] = [(); 2].map(|()| norms.then(|| g.norm(head_dim)));
            let scale = 1.3 / (head_dim as f32).sqrt();
            let op = Attention { q, k, v, q_norm, k_norm, rope: kind, scale, cache };
            q = g.push(q.width, Op::Attention(Box::new(op)));
            // Two layers of one kind must not cache the same values, or their places could be confused unnoticed.
            (k, v) = if cache % 2 == 1 { (v, k) } else { (k, v) };
        }
        Case::new(name, g.finish(q), plan, self.tolerances.attention)
    }
}
