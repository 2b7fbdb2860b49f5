#![no_main]

use blueshift_fuzz::CONFIGS;

libfuzzer_sys::fuzz_target!(init: CONFIGS.samples(), |input: &[u8]| drop(CONFIGS.run(input)));
