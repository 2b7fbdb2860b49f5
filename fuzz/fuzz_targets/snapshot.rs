#![no_main]

use blueshift_fuzz::SNAPSHOT;

libfuzzer_sys::fuzz_target!(init: SNAPSHOT.samples(), |input: &[u8]| drop(SNAPSHOT.run(input)));
