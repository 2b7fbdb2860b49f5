//! Kernels: WGSL templates with their parameters. A kernel's bindings are listed once, here in Rust, which gives both
//! their declarations in the shader and their bind group.

use std::{fmt::Write, sync::LazyLock};

use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context};

use crate::state::Growing;

macro_rules! shaders {
    ($($name:literal)*) => {
        [$((concat!($name, ".wgsl"), include_str!(concat!(env!("OUT_DIR"), "/", $name, ".wgsl")))),*]
    };
}

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_auto_escape_callback(|_| AutoEscape::None);
    let sources = shaders!(
        "adjust" "combine" "conv" "decode" "delta" "dots" "draw" "elementwise" "embed" "epilogue" "formats" "heads"
        "join" "macros" "mail" "mask" "matmul" "matmul_thin" "matmul_units" "matvec" "mix" "norm" "peaks" "planes"
        "post" "prefill" "prefill_units" "ranks" "reduce" "route" "scan" "shelf" "sort" "spans" "step" "store"
        "supply" "units"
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
    /// The adapters of a product, by the number of its site. A kernel is not compiled until its shelf exists.
    Shelf(usize),
    /// What `reduce.wgsl` leaves for a tiled product.
    Reduced,
    /// The same for a product that streams, as `mail.wgsl` passes it on.
    Mail,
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
    /// How many of the operand's rows lie in one row of the buffer, and how far apart.
    pub pieces: (usize, usize),
}

impl Operand {
    /// A whole buffer.
    pub fn packed(buffer: wgpu::Buffer, width: usize) -> Self {
        Self { buffer, stride: width, start: 0, width, pieces: (1, 0) }
    }

    /// Takes each row as `count` rows of `width` columns, which start `apart` columns from each other.
    pub fn in_pieces(&self, count: usize, width: usize, apart: usize) -> Self {
        Self { width, pieces: (count, apart), ..self.clone() }
    }
}

/// An f32 as a WGSL literal.
pub fn float(value: f32) -> String {
    format!("{value:e}f")
}

/// A template with its parameters and bindings.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub template: &'static str,
    params: Vec<Value>,
    pub is_on_matrix_units: bool,
    /// For a profile: what tells it from others of its template, and why a step takes it.
    pub choice: (String, &'static str),
    declarations: String,
    /// Each with whether it is written.
    pub bindings: Vec<(Resource, bool)>,
}

impl Kernel {
    pub fn new(template: &'static str) -> Self {
        let kernel = Self {
            template,
            params: Vec::new(),
            is_on_matrix_units: false,
            choice: Default::default(),
            declarations: String::new(),
            bindings: Vec::new(),
        };
        kernel.bind("step", "Step", Growing::Step.into(), false)
    }

    pub fn with(mut self, params: Value) -> Self {
        self.params.push(params);
        self
    }

    pub fn chosen(self, variant: impl Into<String>, why: &'static str) -> Self {
        Self { choice: (variant.into(), why), ..self }
    }

    /// For a template that includes `units.wgsl`.
    pub fn on_matrix_units(self) -> Self {
        Self { is_on_matrix_units: true, ..self }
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
        operand
            .into()
            .iter()
            .fold(self, |kernel, x| kernel.describe(name, name, x, false).reads(name, "f32", &x.buffer))
    }

    /// Names an operand in the buffer that is already bound as `binding`.
    pub fn input_within(self, name: &'static str, binding: &str, operand: &Operand) -> Self {
        self.describe(name, binding, operand, false)
    }

    /// Binds the operand `x`, for the macro `quads`.
    pub fn input_quads(self, x: &Operand) -> Self {
        let aligned = [x.stride, x.start, x.width, x.pieces.1].iter().all(|n| n.is_multiple_of(4));
        self.describe("x", "x", x, aligned).reads("x", if aligned { "vec4f" } else { "f32" }, &x.buffer)
    }

    /// Binds the operand `out`.
    pub fn output(self, out: &Operand) -> Self {
        self.describe("out", "out", out, false).writes("out", "f32", &out.buffer)
    }

    fn describe(self, name: &'static str, binding: &str, operand: &Operand, aligned: bool) -> Self {
        let Operand { stride, start, width, pieces: (pieces, apart), .. } = *operand;
        self.with(Value::from_pairs([(
            name,
            context! { name => binding, stride, start, width, pieces, apart, aligned },
        )]))
    }

    fn bind(mut self, name: &str, ty: &str, resource: Resource, written: bool) -> Self {
        let (index, access) = (self.bindings.len(), if written { "read_write" } else { "read" });
        _ = writeln!(self.declarations, "@group(0) @binding({index}) var<storage, {access}> {name}: {ty};");
        self.bindings.push((resource, written));
        self
    }

    /// Equal for kernels that differ only in their buffers, as those of two layers do.
    pub fn key(&self) -> String {
        format!("{}{:?}{}", self.template, self.params, self.declarations)
    }

    /// The whole shader. `prelude` is `step.wgsl`, rendered.
    pub fn source(&self, prelude: &str) -> String {
        let body = render(&format!("{}.wgsl", self.template), minijinja::value::merge_maps(self.params.clone()));
        let enables = if self.is_on_matrix_units { "enable f16; enable wgpu_cooperative_matrix;" } else { "" };
        [enables, prelude, &self.declarations, &body].join("\n")
    }
}

pub fn render(template: &str, params: Value) -> String {
    TEMPLATES.get_template(template).and_then(|t| t.render(params)).unwrap_or_else(|error| panic!("{error:#}"))
}
