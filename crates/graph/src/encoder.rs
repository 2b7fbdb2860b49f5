//! Runs a graph that reads whole sequences at once, and remembers nothing from one step to the next.

use std::sync::{Arc, atomic::AtomicBool};

use crate::{BackendError, Graph, Limits, Op, PAGE_TOKENS, PageTable, Part, Pause, Row, Sequence, Slots, Step, Watch};

/// An [encoder](Graph::is_encoder) on its back end.
pub struct Encoder {
    part: Box<dyn Part>,
    pause: Option<Pause>,
    /// The nodes that the caller supplies, each with its width.
    inputs: Vec<(usize, usize)>,
    nodes: usize,
    width: usize,
    kinds: usize,
}

impl Encoder {
    /// `part` has loaded `graph`. With a `pause`, the thread attends to other things between nodes.
    pub fn new(graph: &Graph, part: Box<dyn Part>, pause: Option<Pause>) -> Self {
        assert!(graph.is_encoder && graph.states.is_empty());
        let inputs = graph.nodes.iter().enumerate().filter(|(_, node)| matches!(node.op, Op::Elsewhere(_)));
        let inputs = inputs.map(|(index, node)| (index, node.width)).collect();
        Self { part, pause, inputs, nodes: graph.nodes.len(), width: graph.vocab(), kinds: graph.windows.len() }
    }

    /// The bounds on a step's rows, and on its pages, of which each sequence takes whole ones.
    pub fn limits(&self) -> Limits {
        self.part.limits()
    }

    /// The number of values in a row of the result.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Runs one step within the limits, and gives `[rows, width]`. Each sequence has rows whose indices count from zero.
    /// `inputs` has a matrix for each of the graph's [inputs](crate::Scope::input), with the rows of all sequences.
    pub async fn encode(
        &mut self,
        sequences: &[Vec<Row>],
        inputs: &[&[f32]],
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Vec<f32>, BackendError> {
        let step = &self.step(sequences, interrupt);
        let (part, rows, mut next) = (&mut *self.part, step.rows.len(), 0);
        step.heed()?;
        part.begin(step)?;
        assert_eq!(inputs.len(), self.inputs.len());
        // Until its turn comes, an input's buffer may serve another node.
        for (&(node, width), values) in self.inputs.iter().zip(inputs) {
            assert_eq!(values.len(), rows * width);
            Watch::default().run(part, step, next..node, self.pause).await?;
            part.write(node, values)?;
            next = node + 1;
        }
        Watch::default().run(part, step, next..self.nodes, self.pause).await?;
        part.read(self.nodes - 1, rows * self.width).await
    }

    fn step(&self, sequences: &[Vec<Row>], interrupt: &Arc<AtomicBool>) -> Step {
        let (mut step, mut free_pages) = (Step { interrupt: interrupt.clone(), ..Step::default() }, 0..);
        for rows in sequences {
            let (first, length) = (step.rows.len(), rows.len());
            let table =
                PageTable { skipped: 0, pages: free_pages.by_ref().take(length.div_ceil(PAGE_TOKENS)).collect() };
            step.rows.extend_from_slice(rows);
            step.sequences.push(Sequence {
                rows: first..first + length,
                length,
                pages: vec![table; self.kinds],
                slots: Slots::default(),
                adapter: None,
            });
        }
        step
    }
}
