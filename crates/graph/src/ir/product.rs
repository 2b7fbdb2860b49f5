//! Weight matrices, and the product with them.

use std::ops::Range;

use blueshift_formats::Tensor;

use crate::{Activation, Norm, Value};

/// A matrix `[out, in]`, as runs of rows that each keep their stored type.
#[derive(Clone, Debug)]
pub struct Weight {
    /// The runs, top to bottom. There is at least one, and all are equally wide.
    #[doc(hidden)]
    pub segments: Vec<Segment>,
}

impl Weight {
    /// Rows.
    pub fn rows(&self) -> usize {
        self.segments.iter().map(Segment::rows).sum()
    }

    /// Columns.
    pub fn cols(&self) -> usize {
        self.segments[0].tensor.shape[1]
    }

    /// Some runs of rows, one after the other, with no copy. It takes a fused matrix apart, or reorders one.
    pub fn select(&self, runs: impl IntoIterator<Item = Range<usize>>) -> Self {
        let mut segments = Vec::new();
        for run in runs {
            assert!(!run.is_empty() && run.end <= self.rows(), "the rows {run:?} are not among {}", self.rows());
            let mut first = 0;
            for segment in &self.segments {
                let within = run.start.saturating_sub(first)..run.end.saturating_sub(first).min(segment.rows());
                segments.extend((!within.is_empty()).then(|| segment.part(within)));
                first += segment.rows();
            }
        }
        Self { segments }
    }
}

/// One stored matrix.
#[derive(Clone, Debug)]
pub struct Segment {
    /// The tensor's name. Two segments with one name are the same data.
    pub name: String,
    /// `[rows, cols]`.
    pub tensor: Tensor,
    /// `[rows]`, added to the product.
    pub bias: Option<Tensor>,
}

impl Segment {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.tensor.shape[0]
    }

    /// The name of the stored matrix, and the rows of it that this is.
    pub(crate) fn origin(&self) -> (&str, Range<usize>) {
        let mut cuts = self.name.split('[');
        let matrix = cuts.next().unwrap_or_default();
        let first: usize = cuts.filter_map(|cut| cut.split_once("..")?.0.parse::<usize>().ok()).sum();
        (matrix, first..first + self.rows())
    }

    fn part(&self, rows: Range<usize>) -> Self {
        let cut = |tensor: &Tensor| tensor.rows(rows.clone());
        Self { name: format!("{}[{rows:?}]", self.name), tensor: cut(&self.tensor), bias: self.bias.as_ref().map(cut) }
    }
}

/// `epilogue(norm(x) · weightᵀ + bias)`.
#[derive(Clone, Debug)]
pub struct Linear {
    /// `[rows, in]`.
    pub x: Value,
    /// Applied to `x` first.
    pub norm: Option<Norm>,
    /// `[out, in]`.
    pub weight: Weight,
    /// If set, the weight is a stack of matrices, of which each row uses several.
    pub bank: Option<Bank>,
    /// Applied to the product.
    pub epilogue: Epilogue,
}

/// Equal matrices, each made of equally many segments: the experts of a layer, or a matrix for each head.
///
/// A row is multiplied once for each of its *picks*, and the result is `[rows, picks, out]`. Nothing is added to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bank {
    /// How many there are.
    pub matrices: usize,
    /// `[rows, picks]`, the number of each pick's matrix. Without it, a row picks all of them in order.
    pub routes: Option<Value>,
    /// Columns from one pick's input to the next: 0 if they share it.
    pub stride: usize,
}

impl Bank {
    /// The matrices that one row uses.
    pub fn picks(&self) -> usize {
        self.routes.map_or(self.matrices, |routes| routes.width)
    }
}

/// What happens to a product before it is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Epilogue {
    /// Nothing.
    None,
    /// The value is added.
    Add(Value),
    /// [`Op::Gate`](crate::Op::Gate), where each matrix is two segments of one type and shape: gate, then up.
    Gated(Activation),
}
