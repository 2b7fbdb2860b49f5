//! Compiles kernels.

use crate::{
    Device, Result,
    kernel::{Kernel, Resource},
};

#[derive(Clone, Debug)]
pub struct Pipeline {
    pub layout: wgpu::BindGroupLayout,
    pub raw: wgpu::ComputePipeline,
}

/// A browser compiles in the background by itself.
#[cfg(target_family = "wasm")]
pub fn compile_all(device: &Device, kernels: &[&Kernel], prelude: &str) -> Result<Vec<Pipeline>> {
    Ok(kernels.iter().map(|kernel| compile(device, kernel, kernel.source(prelude))).collect())
}

/// A driver takes a tenth of a second for a kernel that is not in its cache, so the kernels are shared out among threads.
#[cfg(not(target_family = "wasm"))]
pub fn compile_all(device: &Device, kernels: &[&Kernel], prelude: &str) -> Result<Vec<Pipeline>> {
    use std::{panic::resume_unwind, thread};

    // Error scopes belong to a thread.
    let compile_share = |share: &[&Kernel]| {
        let compile = |kernel: &&Kernel| compile(device, kernel, kernel.source(prelude));
        device.unawaited("the kernels", || Ok(share.iter().map(compile).collect::<Vec<_>>()))
    };
    let shares = kernels.chunks(kernels.len().div_ceil(thread::available_parallelism().map_or(1, usize::from)).max(1));
    thread::scope(|scope| {
        let start = |share| (share, thread::Builder::new().spawn_scoped(scope, move || compile_share(share)));
        let mut pipelines = Vec::new();
        for (share, started) in shares.map(start).collect::<Vec<_>>() {
            pipelines.extend(match started {
                Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic))?,
                Err(_) => compile_share(share)?,
            });
        }
        Ok(pipelines)
    })
}

fn compile(device: &Device, kernel: &Kernel, source: String) -> Pipeline {
    device.on_shader.inspect(|show| show(device, &source));
    let label = Some(kernel.template);
    let entry = |(binding, (_, written)): (u32, &(Resource, bool))| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Storage { read_only: !written },
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..).zip(&kernel.bindings).map(entry).collect();
    let layout = device.raw.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
    let layouts = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };

    // A counter in every loop keeps drivers from unrolling it. Bounds checks stay on.
    let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, int_div_checks: false, ..Default::default() };
    let shader = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
    // SAFETY: every loop in our shaders counts up to a finite bound, and no divisor is zero where it is used.
    let module = unsafe { device.raw.create_shader_module_trusted(shader, checks) };
    let raw = device.creator().create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&device.raw.create_pipeline_layout(&layouts)),
        module: &module,
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    Pipeline { layout, raw }
}
