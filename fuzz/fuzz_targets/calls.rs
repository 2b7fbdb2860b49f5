#![no_main]

use blueshift_fuzz::CALLS;

libfuzzer_sys::fuzz_target!(init: CALLS.samples(), |input: &[u8]| drop(CALLS.run(input)));
