//! Single ops on the caller's numbers. They run as a model would whose embedding is the input.

use std::collections::BTreeMap;

use blueshift_formats::{DType, Tensor};
use blueshift_graph::{Scope, Segment, Value, Weight};

use crate::{
    Device, Error, ErrorKind, KvType, Loader, Result, Source, family,
    schedule::{Goal, Request, Reuse, Want},
};

/// Runs a few ops of the builder on a device, to try them or to test a block of a family.
///
/// ```
/// use blueshift::{Device, family::Ops};
///
/// let ops = Ops::new(Device::Cpu).tensor("sum.weight", &[1, 2], &[1.0, 1.0])?;
/// assert_eq!(ops.run(&[[1.0, 2.0], [3.0, 4.0]], |g, x| g.linear("sum", x, 1))?, [[3.0], [7.0]]);
/// # Ok::<(), blueshift::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Ops {
    device: Device,
    tensors: BTreeMap<String, Tensor>,
}

impl Ops {
    /// No tensors yet. Each [`run`](Self::run) opens the device and compiles its kernels anew.
    pub fn new(device: Device) -> Self {
        Self { device, tensors: BTreeMap::new() }
    }

    /// Adds a tensor for the ops to find by name. The outermost axis is first, so a matrix is `[out, in]`.
    pub fn tensor(mut self, name: impl Into<String>, shape: &[usize], values: &[f32]) -> Result<Self> {
        let name = name.into();
        if shape.iter().try_fold(1_usize, |len, &axis| len.checked_mul(axis)) != Some(values.len()) {
            let message = format!("{name}: {} values do not fill the shape {shape:?}", values.len());
            return Err(Error::new(ErrorKind::Input, message));
        }
        self.tensors.insert(name, floats(shape, values));
        Ok(self)
    }

    /// What `ops` make of `rows`, which are the tokens of one sequence.
    pub fn run(
        &self,
        rows: &[impl AsRef<[f32]>],
        ops: impl FnOnce(&mut Scope, Value) -> family::Result<Value>,
    ) -> Result<Vec<Vec<f32>>> {
        let width = rows.first().map_or(0, |row| row.as_ref().len());
        if width == 0 || rows.iter().any(|row| row.as_ref().len() != width) {
            return Err(Error::new(ErrorKind::Input, "the ops need rows of one length, and at least one value"));
        }
        let tensor = floats(&[rows.len(), width], rows.iter().flat_map(AsRef::as_ref));
        let input = Weight { segments: vec![Segment { name: "(input)".into(), tensor, bias: None }] };
        let describe = |g: &mut Scope| {
            let x = g.embed(&input, 1.0);
            ops(g, x)
        };
        let graph =
            blueshift_graph::describe(&|name| self.tensors.get(name).cloned(), describe).map_err(Error::build)?;

        let loader = Loader::new(Source::gguf(Vec::new())).device(self.device.clone()).kv_type(KvType::F32);
        pollster::block_on(async {
            let engine = loader.engine(graph, rows.len()).await?;
            let (ids, mut results): (Vec<u32>, _) = ((0..).take(rows.len()).collect(), Vec::new());
            let task =
                engine.submit(Request::new(ids, Reuse::Never, Goal::Read { first: 0, want: Want::Logits }), None);
            task.read(async || true, &mut |row| results.push(row)).await.map(|_| results)
        })
    }
}

fn floats<'a>(shape: &[usize], values: impl IntoIterator<Item = &'a f32>) -> Tensor {
    Tensor::from_bytes(DType::F32, shape, values.into_iter().flat_map(|value| value.to_le_bytes()).collect())
}
