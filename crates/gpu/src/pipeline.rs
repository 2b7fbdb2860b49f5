//! Compiles kernels.

use crate::{
    Device, Result,
    kernel::{Kernel, Resource},
    threads,
};

#[derive(Clone, Debug)]
pub struct Pipeline {
    pub layout: wgpu::BindGroupLayout,
    pub raw: wgpu::ComputePipeline,
}

/// A driver takes a tenth of a second for a kernel that is not in its cache, so the kernels are shared out among threads.
pub fn compile_all(device: &Device, kernels: &[Kernel], prelude: &str) -> Result<Vec<Pipeline>> {
    // Error scopes belong to a thread.
    let checked = |kernel| device.unawaited("the kernels", || Ok(compile(device, kernel, prelude)));
    threads::map(kernels.iter(), checked).into_iter().collect()
}

fn compile(device: &Device, kernel: &Kernel, prelude: &str) -> Pipeline {
    let source = kernel.source(prelude);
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

    // A counter in every loop keeps drivers from unrolling it. Bounds checks stay on, but for the matrix units,
    // where they cost a tenth.
    let checks = wgpu::ShaderRuntimeChecks {
        force_loop_bounding: false,
        int_div_checks: false,
        bounds_checks: !kernel.is_on_matrix_units,
        ..Default::default()
    };
    let shader = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
    // SAFETY: every loop in our shaders counts up to a finite bound, and no divisor is zero where it is used.
    // Only Vulkan has matrix units, and it guards buffers by itself. No input moves an index into their shared memory.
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
        cache: device.pipeline_cache.as_ref(),
    });
    Pipeline { layout, raw }
}
