//! The ops that keep a recurrent state. Each case has two layers, so that their places in a slot cannot be confused.

use blueshift_graph::{Activation, Conv, Delta, HeadOrder, Op, Scan};

use super::{Case, RAGGED, Suite, sketch::Sketch};

impl Suite<'_> {
    /// Convolutions with and without gates and bias, over steps that are shorter and longer than a
    /// kernel.
    pub fn convolutions(&self) {
        self.compare(self.convolution_cases());
    }

    /// Delta nets and scans.
    pub fn recurrences(&self) {
        self.compare(self.recurrence_cases());
    }

    pub(super) fn convolution_cases(&self) -> [Case; 4] {
        let settings =
            [(37, 2, [false; 3]), (130, 3, [true, true, false]), (9, 4, [false, true, true]), (64, 5, [true; 3])];
        settings.map(|(width, taps, [gate_in, gate_out, biased])| {
            let name = format!("convolution of {width} by {taps}, gates {gate_in} and {gate_out}, bias {biased}");
            let mut g = Sketch::new(&name);
            let [mut x, before, after] = g.inputs([width; 3], 1.0);
            for state in 0..2 {
                g.graph.states.push((taps - 1) * width);
                let (gate_in, gate_out) = (gate_in.then_some(before), gate_out.then_some(after));
                let (kernel, bias) = (g.normals(&[width, taps], 0.6), biased.then(|| g.normals(&[width], 0.5)));
                let activation = biased.then_some(Activation::Silu);
                x = g.push(width, Op::Conv(Box::new(Conv { x, gate_in, gate_out, kernel, bias, activation, state })));
            }
            Case::new(name, g.finish(x), RAGGED, self.tolerances.floats)
        })
    }

    pub(super) fn recurrence_cases(&self) -> impl Iterator<Item = Case> {
        let nets =
            [(2, 6, 3, 10, HeadOrder::Grouped), (2, 24, 2, 40, HeadOrder::Tiled), (1, 128, 1, 128, HeadOrder::Tiled)];
        let nets = nets.map(|(key_heads, key_dim, sharers, value_dim, order)| {
            let (name, heads) = (format!("delta net of {key_dim} by {value_dim}"), key_heads * sharers);
            let mut g = Sketch::new(&name);
            let keys = key_heads * key_dim;
            let [q, k, mut v, interval, strength] = g.inputs([keys, keys, heads * value_dim, heads, heads], 1.0);
            for state in 0..2 {
                g.graph.states.push(key_dim * v.width);
                let (rate, interval_bias) = (g.rates(&[heads]), g.normals(&[heads], 1.0));
                let op = Delta { q, k, v, interval, strength, rate, interval_bias, key_dim, order, state };
                let result = g.push(v.width, Op::Delta(Box::new(op)));
                // One result can be near zero by chance, where a relative error means nothing.
                v = g.push(v.width, Op::Add(result, v));
            }
            Case::new(name, g.finish(v), RAGGED, self.tolerances.floats)
        });
        let scans = [(37, 5), (200, 16)].map(|(width, size)| {
            let name = format!("scan of {width} by {size}");
            let mut g = Sketch::new(&name);
            let [mut x, interval, b, c] = g.inputs([width, width, size, size], 1.0);
            for state in 0..2 {
                g.graph.states.push(width * size);
                let (rate, skip) = (g.rates(&[width, size]), g.normals(&[width], 1.0));
                x = g.push(width, Op::Scan(Box::new(Scan { x, interval, b, c, rate, skip, state })));
            }
            Case::new(name, g.finish(x), RAGGED, self.tolerances.floats)
        });
        nets.into_iter().chain(scans)
    }
}
