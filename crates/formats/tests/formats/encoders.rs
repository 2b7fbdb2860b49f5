//! The encoders, judged through the decoders, which are tested against gguf-py's.

use std::collections::BTreeMap;

use blueshift_formats::{DType, DType::*, Unfit, fields::q4_k_scale_and_min};
use blueshift_testkit::{Rng, relative_l2};

const BLOCK_TYPES: [DType; 8] = [Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K];

fn encode(dtype: DType, values: &[f32]) -> Result<Vec<u8>, Unfit> {
    // Nothing may be left of what the buffer held.
    let (mut bytes, mut again) = (vec![0xff; dtype.bytes(values.len())], vec![0; dtype.bytes(values.len())]);
    dtype.encode(values, &mut bytes)?;
    dtype.encode(values, &mut again)?;
    assert_eq!(bytes, again, "{dtype}");
    Ok(bytes)
}

fn error(dtype: DType, values: &[f32]) -> f32 {
    let mut decoded = vec![0.0; values.len()];
    dtype.decode(&encode(dtype, values).unwrap(), &mut decoded);
    relative_l2(&decoded, values)
}

/// By sample and type, from `tools/record_quantizers.py`.
fn reference_errors() -> BTreeMap<String, BTreeMap<String, f32>> {
    serde_json::from_str(include_str!("quantizers.json")).unwrap()
}

#[test]
fn no_type_loses_more_than_with_llama_cpp() {
    let [a, b] = [1, 2].map(|seed| Rng::new(seed).normals(128 * 256));
    let sample = |weight: fn(f32, f32) -> f32| Vec::from_iter(a.iter().zip(&b).map(|(&a, &b)| weight(a, b)));
    let samples = [
        ("normal", sample(|a, _| a * 0.02)),
        ("tailed", sample(|a, b| a * b * 0.02)),
        ("positive", sample(|a, _| a * 0.125 + 1.0)),
        ("tiny", sample(|a, _| a * 0.0002)),
    ];
    let (references, mut worse) = (reference_errors(), Vec::new());
    for (name, values) in samples {
        for dtype in BLOCK_TYPES {
            let ratio = error(dtype, &values) / references[name][&dtype.to_string()];
            worse.extend((ratio > 1.002).then(|| format!("{name} {dtype}: {ratio}")));
        }
    }
    assert!(worse.is_empty(), "{worse:?}");
}

#[test]
fn floats_round_to_the_nearest_and_ties_to_even() {
    let bits = |dtype, value: f32| u16::from_le_bytes(encode(dtype, &[value]).unwrap().try_into().unwrap());
    for (dtype, one, step) in [(F16, 0x3c00, 2f32.powi(-10)), (BF16, 0x3f80, 2f32.powi(-7))] {
        let rounded = [0.49, 0.5, 0.51, 1.5].map(|steps| bits(dtype, 1.0 + steps * step) - one);
        assert_eq!(rounded, [0, 0, 1, 2], "{dtype}");
    }
    assert_eq!([65519.0, -2f32.powi(-24), 1e-9].map(|value| bits(F16, value)), [0x7bff, 0x8001, 0]);
    assert_eq!(encode(F32, &[f32::MAX, -0.1]).unwrap(), [f32::MAX, -0.1].map(f32::to_le_bytes).concat());
}

#[test]
fn what_a_type_cannot_hold_is_refused() {
    let with = |odd: f32| [vec![0.5; 300], vec![odd], vec![0.5; 211]].concat();
    for dtype in BLOCK_TYPES.into_iter().chain([F32, F16, BF16]) {
        for odd in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            assert_eq!(encode(dtype, &with(odd)), Err(Unfit::NotFinite), "{dtype}");
        }
    }
    for dtype in BLOCK_TYPES {
        for odd in [5e8, -5e8, f32::MAX] {
            assert_eq!(encode(dtype, &with(odd)), Err(Unfit::TooLarge), "{dtype} {odd}");
        }
    }
    assert_eq!(
        [encode(F16, &with(-65520.0)), encode(BF16, &with(f32::MAX))],
        [Err(Unfit::TooLarge), Err(Unfit::TooLarge)]
    );
}

#[test]
fn blocks_with_no_spread_come_back() {
    for dtype in BLOCK_TYPES {
        for value in [0.0, 0.37, -0.37, 3000.0] {
            assert!(error(dtype, &[value; 256]) < 2e-3, "{dtype} {value}");
        }
        let lone = [vec![0.0; 77], vec![-1.5], vec![0.0; 178]].concat();
        assert!(error(dtype, &lone) < 0.01, "{dtype}");
        let mut decoded = [1.0; 256];
        dtype.decode(&encode(dtype, &[1e-40, -1e-30].repeat(128)).unwrap(), &mut decoded);
        assert!(decoded.iter().all(|value| value.abs() < 1e-7), "{dtype}");
    }
}

#[test]
fn padding_does_not_count() {
    // Zeros beside these would make the steps forty times as wide.
    let far: Vec<_> = Rng::new(3).normals(256 + 40).iter().map(|x| x * 0.01 - 2.0).collect();
    for dtype in [Q4_1, Q5_1] {
        assert!(error(dtype, &far[..8]) < 1e-3, "{dtype}");
    }
    assert!(error(Q4_K, &far[..8]) < 1e-3);
    let bytes = encode(Q4_K, &far).unwrap();
    assert!((2..8).all(|group| q4_k_scale_and_min(&bytes[144..], group) == (0, 0)));
    let (used, unused) = bytes[144 + 16..].split_at(32);
    assert!(used[8..].iter().all(|byte| byte >> 4 == 0) && unused.iter().all(|&byte| byte == 0));

    let references = reference_errors();
    for (dtype, len) in BLOCK_TYPES.into_iter().flat_map(|dtype| [1, 17, 129, 255, 641].map(|len| (dtype, len))) {
        let bound = 1.3 * references["normal"][&dtype.to_string()];
        assert!(error(dtype, &Rng::new(4).normals(len)) < bound, "{dtype} {len}");
    }
}
