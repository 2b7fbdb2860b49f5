//! The shape of what the passes give. That they keep a graph's meaning is tested on the back ends.

use blueshift_formats::{DType, Tensor};

use crate::{Activation, BuildError, Epilogue, Graph, Heads, Op, Rows, describe};

fn two_layers() -> Graph {
    let tensors = |name: &str| {
        let shape: &[usize] = if name.contains("norm") { &[8] } else { &[8, 8] };
        Some(Tensor::from_bytes(DType::F32, shape, vec![0; 4 * shape.iter().product::<usize>()]))
    };
    let graph = describe(&tensors, |g| {
        let table = g.weight("table", 8, 8)?;
        let mut x = g.embed(&table, 1.0);
        for layer in 0..2 {
            let g = &mut g.scope(layer);
            let h = g.norm("norm", x, g.rms("norm", 8, 1e-5, 0.0)?);
            let (q, k, v) = (g.linear("q", h, 8)?, g.linear("k", h, 8)?, g.linear("v", h, 8)?);
            let h = g.attention(q, k, v, Heads::new(4))?;
            let h = g.linear("o", h, 8)?;
            x = g.add(x, h);
            let h = g.norm("norm", x, g.rms("norm", 8, 1e-5, 0.0)?);
            let (gate, up) = (g.linear("gate", h, 8)?, g.linear("up", h, 8)?);
            let h = g.gate(Activation::Silu, gate, up);
            let h = g.linear("down", h, 8)?;
            x = g.add(x, h);
        }
        Ok::<_, BuildError>(g.project("head", x, table))
    });
    graph.unwrap().optimized()
}

#[test]
fn a_transformer_layer_becomes_five_ops() {
    let graph = two_layers();
    let names: Vec<_> = graph.nodes[1..6].iter().map(|node| &node.name).collect();
    assert_eq!(names, ["0.q", "0.attention", "0.o", "0.gate", "0.down"]);
    let Op::Linear(gated) = &graph.nodes[4].op else { panic!("{:?}", graph.nodes[4]) };
    assert!(gated.norm.is_some() && gated.epilogue == Epilogue::Gated(Activation::Silu));
    assert_eq!(graph.segments().count(), 1 + 2 * 7);
}

#[test]
fn what_follows_the_last_attention_runs_on_the_outputs() {
    let graph = two_layers();
    let narrowed = graph.nodes.iter().filter(|node| node.rows == Rows::Outputs).map(|node| &node.name);
    assert!(narrowed.eq(["1.attention.outputs", "0.down.outputs", "1.o", "1.gate", "1.down", "head"]));
}

#[test]
fn a_buffer_is_not_reused_before_its_last_reader() {
    let graph = two_layers();
    let plan = graph.buffers();
    assert!(plan.shapes.len() < graph.nodes.len() / 2 + 1);
    for (reader, node) in graph.nodes.iter().enumerate() {
        for input in node.op.inputs() {
            assert!(!plan.of_node[input.node + 1..=reader].contains(&plan.of_node[input.node]));
        }
    }
}
