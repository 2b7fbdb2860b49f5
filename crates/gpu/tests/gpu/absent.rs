//! The kernels that other GPUs get, on a device that has their limits, validates and runs nothing.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use blueshift_gpu::{Device, Gpu, Kind, MatrixUnits, Setup};
use blueshift_graph::{Backend, Graph, KvType};
use blueshift_testkit::{cases, conformance::everywhere, full};
use naga::{
    back::{hlsl, msl},
    valid::{Capabilities, ModuleInfo, ValidationFlags, Validator},
};
use pollster::block_on;

use crate::{
    relay::graph,
    shapes::{SHAPES, Shape, llama},
};

/// What the choice of kernels goes by.
#[derive(Clone, Copy, Debug)]
struct Profile {
    kind: Kind,
    shared_kib: u32,
    /// The smallest subgroup, or 1 with none.
    lanes: usize,
    integer_dots: bool,
    matrix_units: bool,
}

const NVIDIA: Profile =
    Profile { kind: Kind::Discrete, shared_kib: 48, lanes: 32, integer_dots: true, matrix_units: true };
const AMD: Profile = Profile { shared_kib: 64, matrix_units: false, ..NVIDIA };
const INTEL: Profile = Profile { kind: Kind::Integrated, shared_kib: 32, lanes: 8, ..AMD };
const APPLE: Profile = Profile { lanes: 4, integer_dots: false, ..INTEL };
/// Direct3D with the compiler that Windows brings, which knows no subgroups.
const DIRECT3D: Profile = Profile { shared_kib: 32, lanes: 1, ..AMD };

impl Profile {
    fn device(self) -> Device {
        let mut required_features = wgpu::Features::empty();
        required_features.set(wgpu::Features::SUBGROUP, self.lanes > 1);
        required_features.set(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX, self.matrix_units);
        required_features.set(wgpu::Features::SHADER_F16, self.matrix_units);
        let (device, queue) = wgpu::Device::noop(&wgpu::DeviceDescriptor {
            required_features,
            // SAFETY: nothing runs on this device.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            required_limits: wgpu::Limits {
                max_compute_workgroup_storage_size: self.shared_kib << 10,
                max_compute_invocations_per_workgroup: 1024,
                max_compute_workgroup_size_x: 1024,
                max_storage_buffers_per_shader_stage: 8 + u32::from(self.matrix_units),
                ..wgpu::Limits::defaults()
            },
            ..Default::default()
        });
        let mut device = Device::adopt(device, queue, false);
        device.retune(self.kind, self.integer_dots);
        device.tuning.lanes = self.lanes;
        device.tuning.matrix_units = self.matrix_units.then(|| crate::scaled_down(MatrixUnits::WARPS));
        // Only Vulkan has the matrix units.
        device.on_shader =
            Some(if self.matrix_units { |_, source| _ = validate(source, Capabilities::all()) } else { translate });
        device
    }

    /// Loads every family, real shapes, adapters and deterministic mode. Unless the slow tests are on, only some of each.
    fn load_all(self) {
        let device = self.device();
        let load = |what: &str, graph: &Graph, setup: Setup| {
            block_on(Gpu::load(&device, graph, setup, &mut |_| {})).unwrap_or_else(|error| panic!("{what}: {error}"))
        };
        let some = ["llama-quantized", "gemma2", "lfm2", "qwen35-moe", "mamba", "gpt-oss", "gpt2", "deepseek-v2"];
        let kv_types = [KvType::F16, KvType::Q8_0, KvType::F32].into_iter().cycle();
        for (case, kv_type) in cases().filter(|case| full() || some.contains(&case.name)).zip(kv_types) {
            load(case.name, &graph(case.name), kv_type.into());
        }
        for shape in SHAPES.into_iter().filter(|shape| full() || shape.name == "1b") {
            load(shape.name, &llama(Shape { vocab: 4096, ..shape }, 2), Setup::default());
        }
        for (name, deterministic) in
            [("llama-odd", false), ("llama-quantized", false), ("qwen3", true), ("gpt-oss", true)]
        {
            let graph = graph(name);
            let mut gpu = load(name, &graph, Setup { deterministic, ..Setup::default() });
            block_on(gpu.load_adapter(0, &everywhere(&graph, 4))).unwrap();
        }
    }
}

/// Unlike a device, this says what is wrong.
fn validate(source: &str, capabilities: Capabilities) -> (naga::Module, ModuleInfo) {
    let module =
        naga::front::wgsl::parse_str(source).unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    (module, info.unwrap_or_else(|error| panic!("{}", error.emit_to_string(source))))
}

/// Translates a shader to Metal and to HLSL.
fn translate(device: &Device, source: &str) {
    let capabilities = Capabilities::intersection(msl::supported_capabilities(), hlsl::supported_capabilities());
    let (module, info) = validate(source, capabilities);
    let options = msl::Options { lang_version: (2, 3), ..Default::default() };
    msl::write_string(&module, &info, &options, &Default::default()).unwrap();
    let shader_model = if device.tuning.lanes > 1 { hlsl::ShaderModel::V6_4 } else { hlsl::ShaderModel::V5_1 };
    let options = hlsl::Options { shader_model, ..Default::default() };
    hlsl::Writer::new(&mut String::new(), &options, &Default::default()).write(&module, &info, None).unwrap();
}

#[test]
fn nvidia_with_matrix_units() {
    NVIDIA.load_all();
}

/// Kernels are compiled before the weights have been seen.
#[test]
fn weights_that_turn_out_not_to_fit_f16_get_the_portable_product() {
    static PORTABLE: AtomicUsize = AtomicUsize::new(0);
    let mut device = NVIDIA.device();
    // The thin tile would take all the rows that a head has.
    device.tuning.thin.up_to = 8;
    device.on_shader = Some(|_, source| {
        let is_portable_tile = source.contains("x_tile") && !source.contains("coopLoad");
        PORTABLE.fetch_add(is_portable_tile.into(), Relaxed);
    });
    for (size, expected) in [(1.0, 0), (1e6, 1)] {
        crate::load(&device, &crate::lone_product(size), KvType::F16);
        assert_eq!(PORTABLE.load(Relaxed), expected);
    }
}

#[test]
fn amd() {
    AMD.load_all();
}

#[test]
fn intel() {
    INTEL.load_all();
}

#[test]
fn apple() {
    APPLE.load_all();
}

#[test]
fn direct3d_without_subgroups() {
    DIRECT3D.load_all();
}
