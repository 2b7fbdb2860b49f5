//! What goes wrong on a device comes back as an error.

use blueshift_gpu::{Adapter, Device, Gpu, wgpu};
use blueshift_graph::{Backend, BackendError, KvType, sampling::Rules};
use blueshift_testkit::drawing_step;
use pollster::block_on;

use crate::{SMALL, load, open, run, shapes};

/// A device opened as an application would, which keeps wgpu's panicking error handler.
fn callers_device(required_limits: wgpu::Limits) -> Option<(wgpu::Device, Device)> {
    open(true)?;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = block_on(instance.request_adapter(&Default::default())).unwrap();
    let (raw, queue) =
        block_on(adapter.request_device(&wgpu::DeviceDescriptor { required_limits, ..Default::default() })).unwrap();
    Some((raw.clone(), Device::adopt(raw, queue, false)))
}

#[test]
fn a_lost_device_fails_calls_and_a_new_one_works() {
    let Some((raw, device)) = callers_device(wgpu::Limits::defaults()) else { return };
    let graph = shapes::llama(SMALL, 1);
    let step = drawing_step(&graph, 0, 1, Rules::GREEDY);
    let mut gpu = load(&device, &graph, KvType::F16);
    let before = run(&mut gpu, &step);
    raw.destroy();
    let after = gpu.submit(&step).and_then(|ticket| block_on(gpu.finish(ticket)));
    assert!(after.unwrap_err().to_string().contains("load the model again"));
    assert!(block_on(Gpu::load(&device, &graph, KvType::F16, &mut |_| {})).is_err());

    let again = block_on(block_on(Adapter::all())[0].open(false)).unwrap();
    assert_eq!(run(&mut load(&again, &graph, KvType::F16), &step), before);
}

#[test]
fn a_device_below_the_default_limits_is_refused() {
    let Some((_, device)) = callers_device(wgpu::Limits::downlevel_defaults()) else { return };
    let error = block_on(Gpu::load(&device, &shapes::llama(SMALL, 1), KvType::F16, &mut |_| {})).err().unwrap();
    assert!(error.to_string().contains("default limits"), "{error}");
}

#[test]
fn a_cache_that_cannot_grow_leaves_the_model_usable() {
    let Some(mut device) = open(true) else { return };
    device.tuning.binding_bytes = 400_000;
    let graph = shapes::llama(SMALL, 1);
    let mut gpu = load(&device, &graph, KvType::F16);
    let first = run(&mut gpu, &drawing_step(&graph, 0, 5, Rules::GREEDY));
    let beyond = drawing_step(&graph, gpu.limits().pages * blueshift_graph::PAGE_TOKENS, 1, Rules::GREEDY);
    assert!(matches!(gpu.submit(&beyond), Err(BackendError::OutOfMemory(_))));
    assert_eq!(run(&mut gpu, &drawing_step(&graph, 4, 1, Rules::GREEDY)), first);
}
