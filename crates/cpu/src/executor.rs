//! Runs a step: reserves all the memory that it needs, computes each node in turn, and samples.

use std::{ops::Range, time::Duration};

use blueshift_graph::{
    Adapter, BackendError, CELLS, Function, Graph, KvType, Launch, Outcome, Rows, Step, Token, Value, sampling,
};

use crate::{
    adapters::Adapters,
    attention::{Entries, Heads, Layer, Turns, Writer},
    elements::{add_scaled, add_to, multiply_by, sum},
    kernels::{Kernels, Operands},
    memory::{Buffer, Disjoint, Matrix},
    pool::Pool,
    program::{Op, Program, locate},
    recurrent::Recurrence,
    routing::route,
    state::{Pages, Slots},
};

/// What a cell holds before a draw, and after one that found no finite logit.
const NO_TOKEN: u32 = u32::MAX;

pub struct Executor {
    pub program: Program,
    kernels: Box<dyn Kernels>,
    pool: Pool,
    pub pages: Pages,
    pub slots: Slots,
    pub adapters: Adapters,
    cells: Vec<u32>,
    buffers: Vec<Buffer<f32>>,
    turns: Vec<Turns>,
    writer: Writer,
    /// For each thread, the copy of the logits that a draw adjusts.
    adjusted: Vec<Vec<f32>>,
    /// The hidden states that are wanted, each with its output. They are copied before their buffer is used again.
    hidden: Vec<(usize, Vec<f32>)>,
    /// What a profiled step has run.
    pub launches: Vec<Launch>,
}

impl Executor {
    pub fn new(graph: &Graph, program: Program, kernels: Box<dyn Kernels>, pool: Pool, kv_type: KvType) -> Self {
        Self {
            pages: Pages::new(graph, kv_type),
            slots: Slots::new(graph),
            adapters: Adapters::default(),
            cells: vec![NO_TOKEN; CELLS],
            buffers: program.buffers.shapes.iter().map(|_| Buffer::default()).collect(),
            turns: program.ropes.iter().map(Turns::new).collect(),
            writer: Writer::default(),
            adjusted: vec![Vec::new(); pool.threads()],
            hidden: Vec::new(),
            launches: Vec::new(),
            program,
            kernels,
            pool,
        }
    }

    pub fn load_adapter(&mut self, number: u32, adapter: &Adapter) -> Result<(), BackendError> {
        self.adapters.load(number, adapter, &mut self.program, &*self.kernels)
    }

    /// The step must have been prepared.
    pub fn run(&mut self, step: &Step, nodes: Range<usize>) -> Result<(), BackendError> {
        let needs_logits = step.outputs.iter().any(|output| output.logits || output.sample.is_some());
        for index in nodes {
            if Some(index) == self.program.head {
                self.keep_hidden(index, step);
            }
            let (node, buffer) = (&self.program.nodes[index], self.program.buffers.of_node[index]);
            let len = step.count(node.rows) * node.width;
            if len > 0 && (needs_logits || index < self.program.logits_from) {
                let mut out = std::mem::take(&mut self.buffers[buffer]);
                self.compute(index, step, &mut out[..len]);
                self.buffers[buffer] = out;
                self.note(step, index);
            }
            step.heed()?;
        }
        Ok(())
    }

    /// Lists the kernel that has just served a node, if the step is profiled.
    fn note(&mut self, step: &Step, node: usize) {
        if !step.is_profiled {
            return;
        }
        let (kernel, why) = match self.program.nodes.get(node).map(|node| &node.op) {
            Some(Op::Supplied) => return,
            Some(Op::Linear { product, .. }) => {
                let (name, why) = self.kernels.last_product();
                (format!("{name} {}", product.segments[0].dtype), why)
            }
            op => (op.map_or("draw", Op::kernel).into(), ""),
        };
        self.launches.push(Launch { node, kernel, why, time: Duration::ZERO, is_stamped: false });
    }

    fn keep_hidden(&mut self, head: usize, step: &Step) {
        let Op::Linear { x, .. } = self.program.nodes[head].op else { unreachable!("the head is a product") };
        let wanted = (0..step.outputs.len()).filter(|&output| step.outputs[output].hidden);
        let row = |output| output_row(&self.program, &self.buffers, step, x, output);
        self.hidden = wanted.map(|output| (output, row(output).to_vec())).collect();
    }

    /// The buffer that a node's result starts in.
    pub fn result(&mut self, node: usize) -> &mut [f32] {
        &mut self.buffers[self.program.buffers.of_node[node]]
    }

    /// The bytes of the pages and slots, and those of the activations.
    pub fn held_bytes(&self) -> [u64; 2] {
        let pages = self.pages.kinds.iter().flatten().map(|page| page.len());
        let floats = |buffers: &[Buffer<f32>]| buffers.iter().map(|buffer| 4 * buffer.len()).sum::<usize>();
        [pages.sum::<usize>() + floats(&self.slots.slots), floats(&self.buffers)].map(|bytes| bytes as u64)
    }

    pub fn prepare(&mut self, step: &Step) -> Result<(), BackendError> {
        self.launches.clear();
        self.adapters.plan(step)?;
        self.pages.reserve(step)?;
        self.slots.reserve(step)?;
        for (buffer, &(rows, width)) in self.buffers.iter_mut().zip(&self.program.buffers.shapes) {
            buffer.reserve(step.count(rows).saturating_mul(width), "the activations")?;
        }
        let (extremes, threads) = (&self.program.extremes, self.pool.threads());
        self.kernels.reserve(extremes, step.rows.len().max(step.outputs.len()), threads)?;
        self.writer.plan(step, extremes.head_dim, threads);
        self.turns.iter_mut().zip(&self.program.ropes).for_each(|(turns, rope)| turns.update(rope, step));
        Ok(())
    }

    fn compute(&mut self, index: usize, step: &Step, out: &mut [f32]) {
        let Self { program, kernels, pool, pages, slots, adapters, cells, buffers, turns, writer, .. } = self;
        let view = |value| view(program, buffers, step, value);
        // Most light ops start from a copy of one input, and work on that in place.
        let mut edit = |x, edit: &(dyn Fn(usize, &mut [f32]) + Sync)| {
            let x = view(x);
            pool.rows(out, x.width, |row, out| {
                out.copy_from_slice(x.row(row));
                edit(row, out);
            });
        };
        match &program.nodes[index].op {
            Op::Embed { table, scale, by_position } => pool.rows(out, table[0].cols, |row, out| {
                let id = match step.rows[row].token {
                    _ if *by_position => step.rows[row].position[0],
                    Token::Id(id) => id,
                    Token::Cell(cell) => cells[cell as usize],
                };
                let last = table.iter().map(|segment| segment.rows).sum::<usize>() - 1;
                let (segment, row) = locate(table, last.min(id as usize));
                segment.decode_row(row, out);
                out.iter_mut().for_each(|value| *value *= scale);
            }),
            &Op::Supply { x, start, adds } => edit(x, &|row, out| {
                let Some(first) = step.rows[row].vector else { return };
                let own = &step.vectors[first + start..][..x.width];
                if adds { add_to(out, own) } else { out.copy_from_slice(own) }
            }),
            Op::Norm { x, norm, add } => edit(*x, &|row, out| {
                out.chunks_exact_mut(norm.factors.len()).for_each(|head| kernels.normalize(norm, head));
                add.inspect(|&add| add_to(out, view(add).row(row)));
            }),
            Op::LayerNorm { x, norm, bias } => edit(*x, &|_, out| {
                let mean = sum(out) / out.len() as f32;
                out.iter_mut().for_each(|x| *x -= mean);
                kernels.normalize(norm, out);
                add_to(out, bias);
            }),
            Op::Linear { x, product, add } => {
                let routes = product.bank.and_then(|bank| bank.routes).map(view);
                let changes = adapters.changes(index, program.nodes[index].rows);
                let operands = Operands { step, product, x: view(*x), add: add.map(view), routes, changes };
                kernels.multiply(pool, &operands, out);
            }
            Op::Map { x, function } => edit(*x, &|_, out| kernels.apply(*function, out)),
            Op::Add(a, b) => edit(*a, &|row, out| add_to(out, view(*b).row(row))),
            Op::Mul(a, b) => edit(*a, &|row, out| multiply_by(out, view(*b).row(row))),
            &Op::Gate { gate, x, activation } => pool.rows(out, x.width, |row, out| {
                out[..gate.width].copy_from_slice(view(gate).row(row));
                kernels.apply(Function::Activation(activation), &mut out[..gate.width]);
                let first = out[0];
                out[gate.width..].fill(first);
                out.iter_mut().zip(view(x).row(row)).for_each(|(out, &x)| *out *= activation.gated(x));
            }),
            &Op::Join { a, b, heads } => pool.rows(out, a.width + b.width, |row, out| {
                let [a, b] = [a, b].map(|part| view(part).row(row).chunks_exact(part.width / heads));
                for ((out, a), b) in out.chunks_exact_mut(out.len() / heads).zip(a).zip(b) {
                    out[..a.len()].copy_from_slice(a);
                    out[a.len()..].copy_from_slice(b);
                }
            }),
            Op::Route { logits, routing, bias } => pool.rows(out, 2 * routing.picks, |row, out| {
                route(routing, bias.as_deref(), view(*logits).row(row), out);
            }),
            &Op::Mix { x, weights, add } => pool.rows(out, x.width / weights.width, |row, out| {
                out.fill(0.0);
                let picks = view(x).row(row).chunks_exact(out.len()).zip(view(weights).row(row));
                picks.for_each(|(x, &weight)| add_scaled(out, weight, x));
                add.inspect(|&add| add_to(out, view(add).row(row)));
            }),
            Op::Attention(op) => {
                let (layout, turns) = (pages.layouts[op.cache], op.rope.map(|rope| &turns[rope]));
                let keys = Heads { values: view(op.k), norm: op.k_norm.as_ref(), turns };
                writer.write(pool, pages, &Entries { step, layout, keys, values: view(op.v), kernels: &**kernels });
                let queries = Heads { values: view(op.q), norm: op.q_norm.as_ref(), turns };
                let (scale, cap, sinks) = (op.scale, op.cap, op.sinks.as_deref());
                kernels.attend(pool, &Layer { step, queries, scale, cap, sinks, layout, pages }, out);
            }
            Op::Conv(op) => Recurrence { pool, kernels: &**kernels, step, slots, view: &view }.conv(op, out),
            Op::Delta(op) => Recurrence { pool, kernels: &**kernels, step, slots, view: &view }.delta(op, out),
            Op::Scan(op) => Recurrence { pool, kernels: &**kernels, step, slots, view: &view }.scan(op, out),
            Op::Supplied => {}
            Op::Gather(x) => {
                pool.rows(out, x.width, |output, out| out.copy_from_slice(view(*x).row(step.outputs[output].row)));
            }
        }
    }

    pub fn outcomes(&mut self, step: &Step) -> Vec<Outcome> {
        let node = self.program.nodes.len() - 1;
        let last = Value { node, start: 0, width: self.program.nodes[node].width };
        let mut outcomes = vec![Outcome::default(); step.outputs.len()];
        let shared = Disjoint::new(&mut outcomes);
        self.pool.run_with(&mut self.adjusted, step.outputs.len(), |index, adjusted| {
            let output = &step.outputs[index];
            let logits = output_row(&self.program, &self.buffers, step, last, index);
            let token = output.sample.as_ref().and_then(|sample| {
                logits.clone_into(adjusted);
                sampling::draw(sample, &self.cells, adjusted)
            });
            // SAFETY: an output belongs to one task.
            unsafe {
                shared.part(index, 1)[0] =
                    Outcome { token, logits: output.logits.then(|| logits.to_vec()), hidden: None }
            };
        });
        if step.outputs.iter().any(|output| output.sample.is_some()) {
            self.note(step, node + 1);
        }
        self.hidden.drain(..).for_each(|(output, hidden)| outcomes[output].hidden = Some(hidden));
        for (output, outcome) in step.outputs.iter().zip(&outcomes) {
            if let Some(sample) = &output.sample {
                self.cells[sample.cell as usize] = outcome.token.unwrap_or(NO_TOKEN);
            }
        }
        outcomes
    }
}

fn output_row<'a>(
    program: &Program,
    buffers: &'a [Buffer<f32>],
    step: &Step,
    value: Value,
    output: usize,
) -> &'a [f32] {
    let all = program.nodes[value.node].rows == Rows::All;
    view(program, buffers, step, value).row(if all { step.outputs[output].row } else { output })
}

fn view<'a>(program: &Program, buffers: &'a [Buffer<f32>], step: &Step, value: Value) -> Matrix<'a> {
    let node = &program.nodes[value.node];
    let data = &buffers[program.buffers.of_node[value.node]][value.start..];
    Matrix { data, rows: step.count(node.rows), width: value.width, stride: node.width }
}
