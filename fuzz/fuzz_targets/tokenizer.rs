#![no_main]

use blueshift_fuzz::TOKENIZER;

libfuzzer_sys::fuzz_target!(init: TOKENIZER.samples(), |input: &[u8]| drop(TOKENIZER.run(input)));
