//! The scalar definitions of the weight types.

use blueshift_formats::DType;
use blueshift_testkit::{random_tensor, ready};
use serde::Deserialize;

#[derive(Deserialize)]
struct Recording {
    samples: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    dtype: String,
    hex: String,
    values: Vec<f32>,
}

#[test]
fn every_type_decodes_exactly_as_in_the_reference() {
    let Recording { samples } = serde_json::from_str(include_str!("blocks.json")).unwrap();
    for dtype in DType::ALL {
        let Sample { hex, values, .. } = samples.iter().find(|sample| sample.dtype == dtype.to_string()).unwrap();
        let bytes: Vec<_> =
            (0..hex.len()).step_by(2).map(|i| u8::from_str_radix(&hex[i..i + 2], 16).unwrap()).collect();
        let mut decoded = vec![0.0; values.len()];
        dtype.decode(&bytes, &mut decoded);
        assert_eq!(&decoded, values, "{dtype}");
    }
}

#[test]
fn fp8_has_two_codes_for_nan() {
    let mut decoded = [0.0; 32];
    DType::FP8.decode(&[&1f32.to_le_bytes()[..], &[0x7f, 0xff].repeat(16)].concat(), &mut decoded);
    assert!(decoded.iter().all(|value| value.is_nan()));
}

#[test]
fn random_tensors_have_rows_of_about_unit_length() {
    for dtype in DType::ALL {
        let values = ready(random_tensor(dtype, [32, 512], 1).to_f32()).unwrap();
        let squared_length = values.iter().map(|x| x * x).sum::<f32>() / 32.0;
        assert!((0.7..1.5).contains(&squared_length), "{dtype}: {squared_length}");
    }
}
