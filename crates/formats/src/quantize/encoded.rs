//! A tensor in another type, encoded as it is read.

use std::{io, ops::Range};

use blueshift_dtypes::{Unfit, widen};

use crate::{
    Advice, DType, Tensor,
    error::Quoted,
    view::{Recipe, view},
};

/// The weights that a thread takes at a time. Starting one costs about a tenth of encoding so many.
const SHARE: usize = 1 << 17;
/// The most that is read at once of a tensor that is not mapped.
const MOST_STORED_BYTES: usize = 16 << 20;

/// `tensor` as `dtype`. A large read is spread over up to `threads` threads.
pub(super) fn encoded(name: &str, tensor: Tensor, dtype: DType, threads: usize) -> Tensor {
    let (shape, len) = (tensor.shape.clone(), tensor.shape.iter().product::<usize>());
    let cols = shape.last().copied().unwrap_or(1);
    let rows = Rows { from: tensor.dtype, to: dtype, cols };
    let stored = Tensor { shape: vec![len / cols, cols], ..tensor };
    Tensor { shape, ..view(dtype, stored.shape.clone(), Encoded { name: name.into(), stored, rows, threads }) }
}

struct Encoded {
    name: String,
    stored: Tensor,
    rows: Rows,
    threads: usize,
}

impl Recipe for Encoded {
    async fn fill(&self, rows: Range<usize>, into: &mut [u8]) -> io::Result<()> {
        let Rows { from, to, cols } = self.rows;
        let batch = match self.stored.data.mapped() {
            Some(_) => rows.len(),
            None => (self.threads * SHARE / cols).min(MOST_STORED_BYTES / from.bytes(cols)).max(1),
        };
        for (first, into) in rows.clone().step_by(batch).zip(into.chunks_mut(batch * to.bytes(cols))) {
            let stored = self.stored.rows(first..rows.end.min(first + batch));
            self.rows.spread(&stored.data.bytes().await?, into, self.threads).map_err(|unfit| self.refusal(unfit))?;
            stored.data.advise(Advice::Done);
        }
        Ok(())
    }
}

impl Encoded {
    fn refusal(&self, unfit: Unfit) -> io::Error {
        let problem = match unfit {
            Unfit::NotFinite => "a weight that is not finite; the checkpoint is damaged".into(),
            Unfit::TooLarge => format!("a weight beyond the range of {}; use f32, or keep the tensor", self.rows.to),
        };
        io::Error::new(io::ErrorKind::InvalidData, format!("the tensor {} has {problem}", Quoted(&self.name)))
    }
}

/// Turns rows of one type into rows of another.
#[derive(Clone, Copy)]
struct Rows {
    from: DType,
    to: DType,
    cols: usize,
}

impl Rows {
    fn recode(self, stored: &[u8], into: &mut [u8]) -> Result<(), Unfit> {
        let Self { from, to, cols } = self;
        // Where there is no padding, rows are taken together, so that narrow ones fill the lanes too.
        let is_padded = !cols.is_multiple_of(from.block_len()) || !cols.is_multiple_of(to.block_len());
        let mut values = vec![0.0; if is_padded { cols } else { 4096 }];
        let run = values.len();
        for (stored, into) in stored.chunks(from.bytes(run)).zip(into.chunks_mut(to.bytes(run))) {
            let values = &mut values[..run.min(into.len() / to.block_bytes() * to.block_len())];
            widen(from, stored, values);
            to.encode(values, into)?;
        }
        Ok(())
    }

    #[cfg(target_family = "wasm")]
    fn spread(self, stored: &[u8], into: &mut [u8], _threads: usize) -> Result<(), Unfit> {
        self.recode(stored, into)
    }

    #[cfg(not(target_family = "wasm"))]
    fn spread(self, stored: &[u8], into: &mut [u8], threads: usize) -> Result<(), Unfit> {
        use std::{panic, sync::Mutex, thread};

        let rows = SHARE.div_ceil(self.cols);
        let shares = stored.chunks(rows * self.from.bytes(self.cols));
        let helpers = threads.min(shares.len()) - 1;
        let shares = Mutex::new(shares.zip(into.chunks_mut(rows * self.to.bytes(self.cols))));
        let work =
            || std::iter::from_fn(|| shares.lock().ok()?.next()).try_for_each(|(from, to)| self.recode(from, to));
        thread::scope(|scope| {
            // If no more threads can be had, those that there are do the work.
            let helpers: Vec<_> =
                (0..helpers).map_while(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
            work()?;
            helpers.into_iter().try_for_each(|helper| helper.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
        })
    }
}
