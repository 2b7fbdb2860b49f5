//! Damaged presets give settings or a clean message, and never a panic.

use crate::{EXAMPLE, assert_refused, load};

const PIECES: [&[u8]; 14] = [
    b"null",
    b"{}",
    b"[]",
    b"\"",
    b"-1",
    b"1e99",
    b"9",
    b"\\u001b",
    b"\xff",
    b"\0",
    b"\r\n",
    b"\xc3\xa9",
    b"../",
    b"a://",
];

#[test]
fn mangled_bytes_never_panic() {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    let mut accepted = 0;
    for _ in 0..3000 {
        let mut bytes = match below(8) {
            0 => EXAMPLE.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => Vec::from(EXAMPLE),
        };
        for _ in 0..=below(2) {
            let start = below(bytes.len());
            let end = bytes.len().min(start + below(4));
            bytes.splice(start..end, PIECES[below(PIECES.len())].iter().copied());
        }
        match load("a", &[("a.json", bytes)]) {
            Ok(_) => accepted += 1,
            refused => assert_refused(refused, &["a.json:"]),
        }
    }
    assert!((1..1500).contains(&accepted), "{accepted} were accepted");
}
