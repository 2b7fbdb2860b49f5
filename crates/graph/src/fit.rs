//! From an adapter's pairs, which name stored matrices, to updates of the products that those have become.

use std::{collections::BTreeMap, ops::Range};

use blueshift_formats::{
    Error, Quoted, Result,
    adapter::{Fingerprint, Pair},
};

use crate::{Adapter, Graph, Linear, Op, Update};

/// Where each matrix that an adapter can change is used. It holds no tensor.
#[derive(Debug, Default)]
pub struct Targets(BTreeMap<String, Target>);

#[derive(Debug, Default)]
struct Target {
    /// `[out, in]`.
    shape: [usize; 2],
    /// In order of node and then of rows.
    pieces: Vec<Piece>,
}

/// Some rows of a matrix, as one segment of a product.
#[derive(Debug)]
struct Piece {
    rows: Range<usize>,
    node: usize,
    /// Where they start in the product's weight.
    place: usize,
}

impl Targets {
    /// Those of a graph as it is given to a back end.
    pub fn of(graph: &Graph) -> Self {
        let tables = graph.nodes.iter().filter_map(|node| match &node.op {
            Op::Embed { table, .. } => Some(table.segments[0].origin().0),
            _ => None,
        });
        let (tables, mut targets) = (Vec::from_iter(tables), BTreeMap::<String, Target>::new());
        for (index, node) in graph.nodes.iter().enumerate() {
            let Op::Linear(Linear { weight, bank: None, .. }) = &node.op else { continue };
            let mut place = 0;
            for segment in &weight.segments {
                let (matrix, rows) = segment.origin();
                // A head that is the embedding is changed apart from it, under its own name.
                let name = if tables.contains(&matrix) { &node.name } else { matrix };
                let target = targets.entry(name.into()).or_default();
                target.shape = [target.shape[0].max(rows.end), weight.cols()];
                target.pieces.push(Piece { rows, node: index, place });
                place += segment.rows();
            }
        }
        Self(targets)
    }

    /// Reads the pairs, once all are seen to fit. Also gives their fingerprint.
    pub async fn fit(&self, pairs: &[Pair]) -> Result<(Adapter, [u8; 32])> {
        // By matrix and first row, so that the fingerprint does not depend on the order in a file.
        let mut placed = BTreeMap::<_, (&Pair, _)>::new();
        for pair in pairs {
            let (matrix, (rows, pieces)) = (pair.matrix.as_str(), self.pieces(pair)?);
            let before = placed.range((matrix, 0)..(matrix, rows.end)).next_back();
            if before.is_some_and(|((_, first_row), (other, _))| first_row + other.shape()[0] > rows.start) {
                let problem = format!("it has two pairs for {}", Quoted(matrix));
                return Err(Error::Invalid { file: "the adapter".into(), problem });
            }
            placed.insert((matrix, rows.start), (pair, pieces));
        }

        let (mut updates, mut fingerprint) = (Vec::new(), Fingerprint::default());
        for ((_, first_row), (pair, pieces)) in placed {
            let ([a, b], rank) = (pair.read(&mut fingerprint).await?, pair.rank());
            // Neighbours in a product share one update, and so one product with `A`.
            for run in pieces.chunk_by(|one, next| (one.node, one.place + one.rows.len()) == (next.node, next.place)) {
                let rows_of_b = |piece: &&Piece| &b[(piece.rows.start - first_row) * rank..][..piece.rows.len() * rank];
                let b = Vec::from_iter(run.iter().map(rows_of_b)).concat();
                let rows = run[0].place..run[0].place + b.len() / rank;
                updates.push(Update { node: run[0].node, rows, rank, a: a.clone(), b });
            }
        }
        updates.sort_unstable_by_key(|update| (update.node, update.rows.start));
        Ok((Adapter { updates }, fingerprint.finish()))
    }

    /// The rows of its matrix that a pair changes, and where they are used.
    fn pieces(&self, pair: &Pair) -> Result<(Range<usize>, Vec<&Piece>)> {
        let target = self.0.get(&pair.matrix).ok_or_else(|| pair.homeless())?;
        let rows = pair.part.clone().unwrap_or(0..target.shape[0]);
        pair.require_shape([rows.len(), target.shape[1]])?;
        let pieces = Vec::from_iter(target.pieces.iter().filter(|piece| rows.contains(&piece.rows.start)));
        assert!(pieces.iter().all(|piece| piece.rows.end <= rows.end), "a part is made of whole segments");
        Ok((rows, pieces))
    }
}
