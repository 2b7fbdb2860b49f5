//! The replay list: every dispatch that any step may need, in order.

use std::{collections::HashMap, mem, ops::Range};

use crate::{
    Device, Result,
    kernel::{Kernel, Resource, render},
    pipeline::{Pipeline, compile_all},
    profile::Stopwatch,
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
    pub node: usize,
    pub kernel: Kernel,
    pub grid: Box<dyn Grid>,
    /// Set if it is only for steps that are [wide](blueshift_graph::Step::is_wide), or only for the others.
    pub if_wide: Option<bool>,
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
    /// Its place in the list.
    number: usize,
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
    /// In order, and only those that have their pipeline and their buffers, since every step walks through them.
    bound: Vec<Bound>,
    /// The mail, if products must find it empty.
    to_empty: Option<wgpu::Buffer>,
    /// Whether the kernels of wide steps are wanted. They seldom are, so loading compiles none.
    pub has_wide: bool,
}

impl Replay {
    pub fn new(dispatches: Vec<Dispatch>, step_params: minijinja::Value) -> Self {
        let (pipelines, prelude) = (Pipelines::default(), render("step.wgsl", step_params));
        Self { dispatches, prelude, pipelines, bound: Vec::new(), to_empty: None, has_wide: false }
    }

    /// Starts on the pipelines that are missing for these shelves.
    pub fn compile(&self, device: &Device, shelves: &Shelves) -> Compiling {
        let Pipelines { mut known, distinct, mut indices } = self.pipelines.clone();
        indices.resize(self.len(), None);
        let mut missing = Vec::new();
        for (Dispatch { kernel, if_wide, .. }, index) in self.dispatches.iter().zip(&mut indices) {
            let lacks_shelf =
                |binding: &_| matches!(binding, (Resource::Shelf(site), _) if shelves.get(*site).is_none());
            let is_wanted = self.has_wide || *if_wide != Some(true);
            if index.is_none() && is_wanted && !kernel.bindings.iter().any(lacks_shelf) {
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
        let mut earlier = mem::take(&mut self.bound).into_iter().peekable();
        let bind = |(number, (dispatch, &index)): (usize, (&Dispatch, &Option<usize>))| {
            let before = earlier.next_if(|bound| bound.number == number);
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
            let (label, layout) = (Some(dispatch.kernel.template), &self.pipelines.distinct[pipeline].layout);
            let descriptor = wgpu::BindGroupDescriptor { label, layout, entries: &Vec::from_iter(entries) };
            let group = device.creator().create_bind_group(&descriptor);
            Some(Bound { number, pipeline, buffers, group })
        };
        self.bound = self.dispatches.iter().zip(&self.pipelines.indices).enumerate().filter_map(bind).collect();
        self.to_empty = shelves.is_awaited.then(|| shelves.mail.clone());
    }

    /// Records those of some dispatches that a step needs: as one pass, unless a stopwatch needs more.
    pub fn record(
        &self,
        commands: &mut wgpu::CommandEncoder,
        range: Range<usize>,
        shape: &Shape,
        stopwatch: Option<&mut Stopwatch>,
    ) {
        if let Some(mail) = self.to_empty.as_ref().filter(|_| shape.is_adapted()) {
            commands.clear_buffer(mail, 0, None);
        }
        let [start, end] = [range.start, range.end].map(|at| self.bound.partition_point(|bound| bound.number < at));
        let needed = self.bound[start..end].iter().filter_map(|bound| {
            let dispatch = &self.dispatches[bound.number];
            let grid = (dispatch.grid)(shape).map(|count| count as u32);
            let pipeline = &self.pipelines.distinct[bound.pipeline].raw;
            let is_needed = !grid.contains(&0) && dispatch.if_wide.is_none_or(|wide| wide == shape.is_wide);
            is_needed.then_some(Ready { dispatch, pipeline, group: &bound.group, grid })
        });
        match stopwatch {
            Some(stopwatch) => stopwatch.record(commands, &Vec::from_iter(needed)),
            None => {
                let mut pass = commands.begin_compute_pass(&Default::default());
                needed.for_each(|ready| ready.start(&mut pass));
            }
        }
    }
}

/// A dispatch as one step needs it.
pub struct Ready<'a> {
    pub dispatch: &'a Dispatch,
    pipeline: &'a wgpu::ComputePipeline,
    group: &'a wgpu::BindGroup,
    grid: [u32; 3],
}

impl Ready<'_> {
    pub fn start(&self, pass: &mut wgpu::ComputePass) {
        pass.set_pipeline(self.pipeline);
        pass.set_bind_group(0, self.group, &[]);
        pass.dispatch_workgroups(self.grid[0], self.grid[1], self.grid[2]);
    }
}
