#![no_main]

use blueshift_fuzz::GGUF;

libfuzzer_sys::fuzz_target!(init: GGUF.samples(), |input: &[u8]| drop(GGUF.run(input)));
