//! The kernels that only a large GPU gets, on a device that validates them and runs nothing.

use blueshift_gpu::{Device, Gpu, Kind, MatrixUnits, Setup};
use blueshift_graph::{Backend, CacheType};
use blueshift_testkit::{cases, conformance::everywhere};
use pollster::block_on;

use crate::relay::graph;

fn large_gpu(matrix_units: MatrixUnits) -> Device {
    let (device, queue) = wgpu::Device::noop(&wgpu::DeviceDescriptor {
        required_features: wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX
            | wgpu::Features::SUBGROUP
            | wgpu::Features::SHADER_F16,
        // SAFETY: nothing runs on this device.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        required_limits: wgpu::Limits {
            max_compute_workgroup_storage_size: 48 << 10,
            max_compute_invocations_per_workgroup: 1024,
            max_compute_workgroup_size_x: 1024,
            max_storage_buffers_per_shader_stage: 9,
            ..wgpu::Limits::defaults()
        },
        ..Default::default()
    });
    let mut device = Device::adopt(device, queue, false);
    device.retune(Kind::Discrete, true);
    (device.tuning.matrix_units, device.tuning.lanes) = (Some(matrix_units), 32);
    device
}

#[test]
fn every_family_has_valid_kernels_for_matrix_units() {
    // Tiny models have weights on both sides of this size.
    let device = large_gpu(MatrixUnits { wide_from: 128, ..MatrixUnits::WARPS });
    for case in cases() {
        let (what, checkpoint) = case.checkpoints().into_iter().next().unwrap();
        let graph = blueshift_models::describe(&checkpoint).unwrap().optimized();
        let error = block_on(Gpu::load(&device, &graph, CacheType::F16, &mut |_| {})).err();
        assert!(error.is_none(), "{what}: {error:?}");
    }
}

#[test]
fn adapted_and_deterministic_kernels_are_valid() {
    let device = large_gpu(MatrixUnits { wide_from: 128, ..MatrixUnits::WARPS });
    for (name, deterministic) in [("llama-odd", false), ("llama-quantized", false), ("qwen3", true), ("gpt-oss", true)]
    {
        let (graph, setup) = (graph(name), Setup { deterministic, ..Setup::default() });
        let mut gpu = block_on(Gpu::load(&device, &graph, setup, &mut |_| {})).unwrap();
        block_on(gpu.load_adapter(0, &everywhere(&graph, 4))).unwrap();
    }
}
