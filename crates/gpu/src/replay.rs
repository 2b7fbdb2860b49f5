//! The replay list: every dispatch that any step may need, in order.

use std::{collections::HashMap, ops::Range};

use crate::{
    Device, Result,
    kernel::{Kernel, Resource, render},
    pipeline::{Pipeline, compile_all},
    state::State,
    step::Shape,
};

/// The workgroups that a step needs along each axis. Zero along any axis leaves the dispatch out.
pub trait Grid: Fn(&Shape) -> [usize; 3] + Send + 'static {}
impl<T: Fn(&Shape) -> [usize; 3] + Send + 'static> Grid for T {}

/// How many rows of a step something applies to.
pub trait Count: Fn(&Shape) -> usize + Send + 'static {}
impl<T: Fn(&Shape) -> usize + Send + 'static> Count for T {}

pub struct Dispatch {
    /// The node's name and the template's.
    label: String,
    kernel: Kernel,
    grid: Box<dyn Grid>,
}

impl Dispatch {
    pub fn new(name: &str, kernel: Kernel, grid: impl Grid) -> Self {
        Self { label: format!("{name} {}", kernel.template), kernel, grid: Box::new(grid) }
    }
}

pub struct Replay {
    /// Each with an index into `pipelines`.
    dispatches: Vec<(Dispatch, usize)>,
    pipelines: Vec<Pipeline>,
    /// One for each dispatch, once bound.
    bind_groups: Vec<wgpu::BindGroup>,
}

impl Replay {
    pub fn compile(device: &Device, dispatches: Vec<Dispatch>, step_params: minijinja::Value) -> Result<Self> {
        let (mut known, mut distinct) = (HashMap::new(), Vec::new());
        let mut indices = Vec::new();
        for Dispatch { kernel, .. } in &dispatches {
            indices.push(*known.entry(kernel.key()).or_insert_with(|| {
                distinct.push(kernel);
                distinct.len() - 1
            }));
        }
        let pipelines = compile_all(device, &distinct, &render("step.wgsl", step_params))?;
        Ok(Self { dispatches: dispatches.into_iter().zip(indices).collect(), pipelines, bind_groups: Vec::new() })
    }

    pub fn len(&self) -> usize {
        self.dispatches.len()
    }

    /// The buffers that are bound and do not grow.
    pub fn buffers(&self) -> impl Iterator<Item = &wgpu::Buffer> {
        let bound = self.dispatches.iter().flat_map(|(dispatch, _)| &dispatch.kernel.bindings);
        bound.filter_map(|(resource, _)| if let Resource::Fixed(buffer) = resource { Some(buffer) } else { None })
    }

    /// Makes the bind groups. They last until the state grows.
    pub fn bind(&mut self, device: &Device, state: &State) {
        let bind = |(dispatch, pipeline): &(Dispatch, usize)| {
            let buffers = dispatch.kernel.bindings.iter().map(|(resource, _)| match resource {
                Resource::Fixed(buffer) => buffer.as_entire_binding(),
                Resource::Growing(id) => state.buffer(*id).as_entire_binding(),
            });
            let entries = (0..).zip(buffers).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource });
            device.creator().create_bind_group(&wgpu::BindGroupDescriptor {
                label: Some(&dispatch.label),
                layout: &self.pipelines[*pipeline].layout,
                entries: &entries.collect::<Vec<_>>(),
            })
        };
        self.bind_groups = self.dispatches.iter().map(bind).collect();
    }

    /// Records, as one pass, those of some dispatches that a step needs. `after` is called with the label of each.
    pub fn record(
        &self,
        commands: &mut wgpu::CommandEncoder,
        range: Range<usize>,
        shape: &Shape,
        mut after: impl FnMut(&mut wgpu::ComputePass, &str),
    ) {
        let mut pass = commands.begin_compute_pass(&Default::default());
        for ((dispatch, pipeline), bind_group) in self.dispatches[range.clone()].iter().zip(&self.bind_groups[range]) {
            let [x, y, z] = (dispatch.grid)(shape).map(|count| count as u32);
            if x > 0 && y > 0 && z > 0 {
                pass.set_pipeline(&self.pipelines[*pipeline].raw);
                pass.set_bind_group(0, bind_group, &[]);
                pass.dispatch_workgroups(x, y, z);
                after(&mut pass, &dispatch.label);
            }
        }
    }
}
