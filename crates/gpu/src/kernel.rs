//! From a WGSL template to a dispatch. A kernel's bindings are listed once, here in Rust, which gives both their
//! declarations in the shader and their bind group.

use std::{collections::HashMap, fmt::Write, sync::LazyLock};

use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context};

use crate::{
    Device,
    state::{Growing, State},
    step::Shape,
};

macro_rules! shaders {
    ($($name:literal)*) => { [$((concat!($name, ".wgsl"), include_str!(concat!("shaders/", $name, ".wgsl")))),*] };
}

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_auto_escape_callback(|_| AutoEscape::None);
    let sources = shaders!(
        "adjust" "combine" "conv" "decode" "draw" "elementwise" "embed" "epilogue" "formats" "heads" "macros" "matmul"
        "matmul_units" "matvec" "norm" "peaks" "prefill" "ranks" "step" "store"
    );
    for (name, source) in sources {
        templates.add_template(name, source).unwrap_or_else(|error| panic!("{error:#}"));
    }
    templates
});

/// What a binding refers to.
#[derive(Clone, Debug)]
pub enum Resource {
    Fixed(wgpu::Buffer),
    Growing(Growing),
}

impl From<&wgpu::Buffer> for Resource {
    fn from(buffer: &wgpu::Buffer) -> Self {
        Self::Fixed(buffer.clone())
    }
}

impl From<Growing> for Resource {
    fn from(id: Growing) -> Self {
        Self::Growing(id)
    }
}

/// Some columns of a matrix of activations.
#[derive(Clone, Debug)]
pub struct Operand {
    pub buffer: wgpu::Buffer,
    pub stride: usize,
    pub start: usize,
    pub width: usize,
}

/// An f32 as a WGSL literal.
pub fn float(value: f32) -> String {
    format!("{value:e}f")
}

/// A template with its parameters and bindings.
#[derive(Clone, Debug)]
pub struct Kernel {
    template: &'static str,
    params: Vec<Value>,
    /// Directives, which must open the shader.
    enables: &'static str,
    declarations: String,
    /// Each with whether it is written.
    bindings: Vec<(Resource, bool)>,
}

impl Kernel {
    pub fn new(template: &'static str) -> Self {
        let kernel =
            Self { template, params: Vec::new(), enables: "", declarations: String::new(), bindings: Vec::new() };
        kernel.bind("step", "Step", Growing::Step.into(), false)
    }

    pub fn with(mut self, params: Value) -> Self {
        self.params.push(params);
        self
    }

    pub fn enabling(self, enables: &'static str) -> Self {
        Self { enables, ..self }
    }

    /// Binds an array of `element`, to read.
    pub fn reads(self, name: &str, element: &str, resource: impl Into<Resource>) -> Self {
        self.bind(name, &format!("array<{element}>"), resource.into(), false)
    }

    /// [`reads`](Self::reads), if there is a buffer.
    pub fn may_read(self, name: &str, element: &str, buffer: Option<&wgpu::Buffer>) -> Self {
        buffer.into_iter().fold(self, |kernel, buffer| kernel.reads(name, element, buffer))
    }

    /// Binds an array of `element`, to read and write.
    pub fn writes(self, name: &str, element: &str, resource: impl Into<Resource>) -> Self {
        self.bind(name, &format!("array<{element}>"), resource.into(), true)
    }

    /// Binds an operand, if there is one, for the macro `at`.
    pub fn input(self, name: &'static str, operand: impl Into<Option<Operand>>) -> Self {
        operand.into().iter().fold(self, |kernel, x| kernel.describe(name, x, false).reads(name, "f32", &x.buffer))
    }

    /// Binds the operand `x`, for the macro `quads`.
    pub fn input_quads(self, x: &Operand) -> Self {
        let aligned = [x.stride, x.start, x.width].iter().all(|n| n.is_multiple_of(4));
        self.describe("x", x, aligned).reads("x", if aligned { "vec4f" } else { "f32" }, &x.buffer)
    }

    /// Binds the operand `out`.
    pub fn output(self, out: &Operand) -> Self {
        self.describe("out", out, false).writes("out", "f32", &out.buffer)
    }

    fn describe(self, name: &'static str, operand: &Operand, aligned: bool) -> Self {
        let Operand { stride, start, width, .. } = *operand;
        self.with(Value::from_pairs([(name, context! { name, stride, start, width, aligned })]))
    }

    fn bind(mut self, name: &str, ty: &str, resource: Resource, written: bool) -> Self {
        let (index, access) = (self.bindings.len(), if written { "read_write" } else { "read" });
        _ = writeln!(self.declarations, "@group(0) @binding({index}) var<storage, {access}> {name}: {ty};");
        self.bindings.push((resource, written));
        self
    }
}

#[derive(Clone, Debug)]
struct Pipeline {
    layout: wgpu::BindGroupLayout,
    raw: wgpu::ComputePipeline,
}

/// Compiles kernels. Layers of one shape share their pipelines.
pub struct Compiler {
    prelude: String,
    pipelines: HashMap<String, Pipeline>,
}

impl Compiler {
    pub fn new(step_params: Value) -> Self {
        Self { prelude: render("step.wgsl", step_params), pipelines: HashMap::new() }
    }

    fn pipeline(&mut self, device: &Device, kernel: &Kernel) -> Pipeline {
        let key = format!("{}{:?}{}", kernel.template, kernel.params, kernel.declarations);
        let compile = || {
            let body =
                render(&format!("{}.wgsl", kernel.template), minijinja::value::merge_maps(kernel.params.clone()));
            compile(device, kernel, [kernel.enables, &self.prelude, &kernel.declarations, &body].join("\n"))
        };
        self.pipelines.entry(key).or_insert_with(compile).clone()
    }
}

fn render(template: &str, params: Value) -> String {
    TEMPLATES.get_template(template).and_then(|t| t.render(params)).unwrap_or_else(|error| panic!("{error:#}"))
}

fn compile(device: &Device, kernel: &Kernel, source: String) -> Pipeline {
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

/// The workgroups that a step needs along each axis. Zero along any axis leaves the dispatch out.
pub trait Grid: Fn(&Shape) -> [usize; 3] + Send + 'static {}
impl<T: Fn(&Shape) -> [usize; 3] + Send + 'static> Grid for T {}

/// An entry of the replay list.
pub struct Dispatch {
    /// The node's name and the template's.
    pub label: String,
    pipeline: Pipeline,
    resources: Vec<Resource>,
    grid: Box<dyn Grid>,
}

impl Dispatch {
    pub fn new(device: &Device, compiler: &mut Compiler, name: &str, kernel: Kernel, grid: impl Grid) -> Self {
        Self {
            label: format!("{name} {}", kernel.template),
            pipeline: compiler.pipeline(device, &kernel),
            resources: kernel.bindings.into_iter().map(|(resource, _)| resource).collect(),
            grid: Box::new(grid),
        }
    }

    pub fn bind(&self, device: &Device, state: &State) -> wgpu::BindGroup {
        let buffers = self.resources.iter().map(|resource| match resource {
            Resource::Fixed(buffer) => buffer,
            Resource::Growing(id) => state.buffer(*id),
        });
        let entries =
            (0..).zip(buffers).map(|(binding, b)| wgpu::BindGroupEntry { binding, resource: b.as_entire_binding() });
        device.creator().create_bind_group(&wgpu::BindGroupDescriptor {
            label: Some(&self.label),
            layout: &self.pipeline.layout,
            entries: &entries.collect::<Vec<_>>(),
        })
    }

    /// Says whether the step needed it.
    pub fn record(&self, pass: &mut wgpu::ComputePass, bind_group: &wgpu::BindGroup, shape: &Shape) -> bool {
        let [x, y, z] = (self.grid)(shape).map(|count| count as u32);
        let needed = x > 0 && y > 0 && z > 0;
        if needed {
            pass.set_pipeline(&self.pipeline.raw);
            pass.set_bind_group(0, bind_group, &[]);
            pass.dispatch_workgroups(x, y, z);
        }
        needed
    }
}
