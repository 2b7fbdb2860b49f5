//! The replay list: every dispatch that any step may need, in order.

use std::{collections::HashMap, ops::Range};

use crate::{
    Device, Result,
    kernel::{Kernel, Resource, render},
    pipeline::{Pipeline, compile_all},
    shelves::Shelves,
    state::State,
    step::Shape,
    threads::Meanwhile,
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

/// What has been compiled of a replay list.
#[derive(Clone, Default)]
pub struct Pipelines {
    /// By their kernel's key.
    known: HashMap<String, usize>,
    distinct: Vec<Pipeline>,
    /// For each dispatch, an index into `distinct`.
    indices: Vec<Option<usize>>,
}

/// Pipelines that lack the last of their distinct ones.
pub struct Compiling(Pipelines, Meanwhile<Result<Vec<Pipeline>>>);

impl Compiling {
    pub fn finish(self) -> Result<Pipelines> {
        let Self(mut pipelines, rest) = self;
        pipelines.distinct.extend(rest.finish()?);
        Ok(pipelines)
    }
}

/// A dispatch that is ready to run.
struct Bound {
    /// An index into the distinct pipelines.
    pipeline: usize,
    buffers: Vec<wgpu::Buffer>,
    group: wgpu::BindGroup,
}

pub struct Replay {
    dispatches: Vec<Dispatch>,
    /// `step.wgsl`, rendered.
    prelude: String,
    pub pipelines: Pipelines,
    /// For each dispatch, unless a buffer is missing.
    bound: Vec<Option<Bound>>,
    /// The mail, if products must find it empty.
    to_empty: Option<wgpu::Buffer>,
}

impl Replay {
    pub fn new(dispatches: Vec<Dispatch>, step_params: minijinja::Value) -> Self {
        let pipelines = Pipelines::default();
        Self { dispatches, prelude: render("step.wgsl", step_params), pipelines, bound: Vec::new(), to_empty: None }
    }

    /// Starts on the pipelines that are missing for these shelves.
    pub fn compile(&self, device: &Device, shelves: &Shelves) -> Compiling {
        let Pipelines { mut known, distinct, mut indices } = self.pipelines.clone();
        indices.resize(self.len(), None);
        let mut missing = Vec::new();
        for (Dispatch { kernel, .. }, index) in self.dispatches.iter().zip(&mut indices) {
            let lacks_shelf =
                |binding: &_| matches!(binding, (Resource::Shelf(site), _) if shelves.get(*site).is_none());
            if index.is_none() && !kernel.bindings.iter().any(lacks_shelf) {
                *index = Some(*known.entry(kernel.key()).or_insert_with(|| {
                    missing.push(kernel.clone());
                    distinct.len() + missing.len() - 1
                }));
            }
        }
        let (device, prelude) = (device.clone(), self.prelude.clone());
        let rest = Meanwhile::start(move || compile_all(&device, &missing, &prelude));
        Compiling(Pipelines { known, distinct, indices }, rest)
    }

    /// Takes over what was compiled for another list with the same prelude.
    pub fn inherit(&mut self, pipelines: Pipelines) {
        self.pipelines = Pipelines { indices: Vec::new(), ..pipelines };
    }

    pub fn len(&self) -> usize {
        self.dispatches.len()
    }

    /// The buffers that are bound and do not grow.
    pub fn buffers(&self) -> impl Iterator<Item = &wgpu::Buffer> {
        let bound = self.dispatches.iter().flat_map(|dispatch| &dispatch.kernel.bindings);
        bound.filter_map(|(resource, _)| if let Resource::Fixed(buffer) = resource { Some(buffer) } else { None })
    }

    /// Makes the bind groups whose buffers have changed, as they do when the state grows or the shelves change.
    pub fn bind(&mut self, device: &Device, state: &State, shelves: &Shelves) {
        let bind = |dispatch: &Dispatch, index: Option<usize>, before: Option<Bound>| {
            let buffers = dispatch.kernel.bindings.iter().map(|(resource, _)| match resource {
                Resource::Fixed(buffer) => Some(buffer),
                Resource::Growing(id) => Some(state.buffer(*id)),
                Resource::Shelf(site) => shelves.get(*site),
                Resource::Reduced => Some(&shelves.reduced),
                Resource::Mail => Some(&shelves.mail),
            });
            let (pipeline, buffers) = (index?, buffers.map(Option::<&_>::cloned).collect::<Option<Vec<_>>>()?);
            if before.as_ref().is_some_and(|before| before.buffers == buffers) {
                return before;
            }
            let entries = (0..)
                .zip(&buffers)
                .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
            let (label, layout) = (Some(dispatch.label.as_str()), &self.pipelines.distinct[pipeline].layout);
            let descriptor = wgpu::BindGroupDescriptor { label, layout, entries: &Vec::from_iter(entries) };
            let group = device.creator().create_bind_group(&descriptor);
            Some(Bound { pipeline, buffers, group })
        };
        self.bound.resize_with(self.dispatches.len(), || None);
        for ((dispatch, &index), bound) in self.dispatches.iter().zip(&self.pipelines.indices).zip(&mut self.bound) {
            *bound = bind(dispatch, index, bound.take());
        }
        self.to_empty = shelves.is_awaited.then(|| shelves.mail.clone());
    }

    /// Records, as one pass, those of some dispatches that a step needs. `after` is called with the label of each.
    pub fn record(
        &self,
        commands: &mut wgpu::CommandEncoder,
        range: Range<usize>,
        shape: &Shape,
        mut after: impl FnMut(&mut wgpu::ComputePass, &str),
    ) {
        if let Some(mail) = self.to_empty.as_ref().filter(|_| shape.is_adapted()) {
            commands.clear_buffer(mail, 0, None);
        }
        let mut pass = commands.begin_compute_pass(&Default::default());
        for (dispatch, bound) in self.dispatches[range.clone()].iter().zip(&self.bound[range]) {
            let Some(Bound { pipeline, group, .. }) = bound else { continue };
            let [x, y, z] = (dispatch.grid)(shape).map(|count| count as u32);
            if x > 0 && y > 0 && z > 0 {
                pass.set_pipeline(&self.pipelines.distinct[*pipeline].raw);
                pass.set_bind_group(0, group, &[]);
                pass.dispatch_workgroups(x, y, z);
                after(&mut pass, &dispatch.label);
            }
        }
    }
}
