#![no_main]

use blueshift_fuzz::MANIFEST;

libfuzzer_sys::fuzz_target!(init: MANIFEST.samples(), |input: &[u8]| drop(MANIFEST.run(input)));
