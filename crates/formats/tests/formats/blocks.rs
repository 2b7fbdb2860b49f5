//! The scalar definitions of the weight types.

use blueshift_formats::{DType, Tensor};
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

/// Some whole blocks, and what the reference decodes them to.
fn recorded(dtype: DType) -> (Vec<u8>, Vec<f32>) {
    let Recording { samples } = serde_json::from_str(include_str!("blocks.json")).unwrap();
    let Sample { hex, values, .. } = samples.into_iter().find(|sample| sample.dtype == dtype.to_string()).unwrap();
    ((0..hex.len()).step_by(2).map(|i| u8::from_str_radix(&hex[i..i + 2], 16).unwrap()).collect(), values)
}

#[test]
fn every_type_decodes_exactly_as_in_the_reference() {
    for dtype in DType::ALL {
        let (bytes, values) = recorded(dtype);
        let mut decoded = vec![0.0; values.len()];
        dtype.decode(&bytes, &mut decoded);
        assert_eq!(decoded, values, "{dtype}");
    }
}

#[test]
fn the_padding_of_each_row_is_left_out() {
    for dtype in DType::ALL.into_iter().filter(|dtype| dtype.block_len() > 1) {
        let (bytes, values) = recorded(dtype);
        let cols = values.len() - 13;
        let stack = Tensor::from_bytes(dtype, &[3, 2, cols], bytes.repeat(6));
        assert_eq!(ready(stack.to_f32()).unwrap(), values[..cols].repeat(6), "{dtype}");
        let matrix = stack.rows(1..2).with_shape(&[2, cols]).unwrap();
        assert_eq!((matrix.dtype, ready(matrix.to_f32()).unwrap()), (dtype, values[..cols].repeat(2)));
    }
}

#[test]
fn blocks_that_are_no_rows_of_a_matrix_become_floats() {
    let (bytes, values) = recorded(DType::Q4_K);
    let len = values.len() - 13;
    let row = Tensor::from_bytes(DType::Q4_K, &[1, len], bytes.clone());
    for shape in [&[len][..], &[len, 1]] {
        assert_eq!(ready(row.with_shape(shape).unwrap().rows(37..len - 2).to_f32()).unwrap(), values[37..len - 2]);
    }
    let column = Tensor::from_bytes(DType::Q4_K, &[5, 1], bytes[..144].repeat(5));
    assert_eq!(ready(column.with_shape(&[5]).unwrap().rows(1..4).to_f32()).unwrap(), [values[0]; 3]);
    assert!(row.with_shape(&[1, values.len()]).is_none());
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
