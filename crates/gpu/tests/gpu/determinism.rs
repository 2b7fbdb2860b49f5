//! Deterministic mode: the same bits in any step, and the right numbers.

use blueshift_gpu::Setup;
use blueshift_graph::KvType;
use blueshift_testkit::conformance::{Share, Suite};

use crate::{EVEN, ODD, conform_on, open};

fn conform(baseline: bool, kv_type: KvType, share: Share, check: fn(&Suite)) {
    let Some(device) = open(baseline) else { return };
    conform_on(device, &Setup { deterministic: true, ..kv_type.into() }, share, check);
}

#[test]
fn same_bits_when_tuned() {
    conform(false, KvType::F16, ODD, |suite| suite.determinism());
}

#[test]
fn same_bits_on_the_baseline() {
    conform(true, KvType::Q8_0, EVEN, |suite| suite.determinism());
}

macro_rules! conformance {
    ($($check:ident)*) => { $(#[test] fn $check() { conform(true, KvType::F32, ODD, |suite| suite.$check()) })* };
}
conformance!(deep_attention experts adapters);
