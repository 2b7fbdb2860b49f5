//! Deterministic mode: the same bits in any step, and the right numbers.

use blueshift_gpu::Setup;
use blueshift_graph::CacheType;
use blueshift_testkit::conformance::Suite;

use crate::{conform_on, open};

fn conform(baseline: bool, cache_type: CacheType, check: fn(&Suite)) {
    let Some(device) = open(baseline) else { return };
    conform_on(device, &Setup { deterministic: true, ..cache_type.into() }, check);
}

#[test]
fn same_bits_when_tuned() {
    conform(false, CacheType::F16, |suite| suite.determinism());
}

#[test]
fn same_bits_on_the_baseline() {
    conform(true, CacheType::Q8_0, |suite| suite.determinism());
}

macro_rules! conformance {
    ($($check:ident)*) => { $(#[test] fn $check() { conform(true, CacheType::F32, |suite| suite.$check()) })* };
}
conformance!(deep_attention experts adapters);
