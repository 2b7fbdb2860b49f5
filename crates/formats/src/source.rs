//! Where bytes come from. Offsets are `u64` on every platform, since files outgrow a 32-bit address space.

use std::{borrow::Cow, fmt, future::Future, io, ops::Range, pin::Pin, sync::Arc};

use crate::{DType, view::decoded};

/// A boxed future with no `Send` bound, because a browser's are not `Send`.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// The bytes of one file, supplied by the host.
pub trait Source: Send + Sync {
    /// The length of the file in bytes.
    fn size(&self) -> u64;

    /// Fills `into` from `offset`. Callers stay within [`size`](Self::size).
    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> Pending<'a, io::Result<()>>;

    /// The whole file, if it is in memory or mapped, so that it can be used without a copy.
    fn mapped(&self) -> Option<&[u8]> {
        None
    }

    /// A hint about some of the bytes. It changes no result.
    fn advise(&self, _range: Range<u64>, _advice: Advice) {}
}

/// What is about to happen to some bytes of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// They will be read, and may be fetched in the background.
    Soon,
    /// They need not stay in the process's memory.
    Done,
}

impl Source for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> Pending<'a, io::Result<()>> {
        into.copy_from_slice(&self[offset as usize..][..into.len()]);
        Box::pin(async { Ok(()) })
    }

    fn mapped(&self) -> Option<&[u8]> {
        Some(self)
    }
}

/// A range of bytes that lies within its source.
#[derive(Clone)]
pub struct Extent {
    source: Arc<dyn Source>,
    offset: u64,
    size: u64,
}

impl Extent {
    /// All of `source`.
    pub fn whole(source: Arc<dyn Source>) -> Self {
        Self { offset: 0, size: source.size(), source }
    }

    /// Several ranges, one after the other. Only a lone one stays mapped.
    pub fn joined(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts: Vec<_> = parts.into_iter().filter(|part| part.size > 0).collect();
        if let [lone] = &parts[..] {
            return lone.clone();
        }
        let ends = parts.iter().scan(0, |end, part| {
            *end += part.size;
            Some(*end)
        });
        Self::whole(Arc::new(Joined { ends: ends.collect(), parts }))
    }

    /// A part of this range, or `None` if it would reach past the end.
    pub fn slice(&self, offset: u64, size: u64) -> Option<Self> {
        let fits = offset.checked_add(size)? <= self.size;
        fits.then(|| Self { source: self.source.clone(), offset: self.offset + offset, size })
    }

    /// The length in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The bytes, if the source is mapped. They have no particular alignment.
    pub fn mapped(&self) -> Option<&[u8]> {
        Some(&self.source.mapped()?[self.offset as usize..][..self.size as usize])
    }

    /// Passes a hint on to the source.
    pub fn advise(&self, advice: Advice) {
        self.source.advise(self.offset..self.offset + self.size, advice);
    }

    /// Fills `into` from `offset` on. It must end within the range.
    pub async fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        assert!(offset + into.len() as u64 <= self.size);
        self.source.read(self.offset + offset, into).await
    }

    /// The bytes: borrowed if the source is mapped, else read.
    pub async fn bytes(&self) -> io::Result<Cow<'_, [u8]>> {
        if let Some(bytes) = self.mapped() {
            return Ok(Cow::Borrowed(bytes));
        }
        let size = usize::try_from(self.size).map_err(|_| io::ErrorKind::OutOfMemory)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size)?;
        bytes.resize(size, 0);
        self.read(0, &mut bytes).await?;
        Ok(Cow::Owned(bytes))
    }
}

struct Joined {
    parts: Vec<Extent>,
    /// Where each part ends in the whole.
    ends: Vec<u64>,
}

impl Source for Joined {
    fn size(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    fn read<'a>(&'a self, mut offset: u64, mut into: &'a mut [u8]) -> Pending<'a, io::Result<()>> {
        Box::pin(async move {
            while !into.is_empty() {
                let index = self.ends.partition_point(|&end| end <= offset);
                let (part, left) = (&self.parts[index], self.ends[index] - offset);
                let piece;
                (piece, into) = into.split_at_mut(left.min(into.len() as u64) as usize);
                part.read(part.size - left, piece).await?;
                offset += piece.len() as u64;
            }
            Ok(())
        })
    }

    fn advise(&self, range: Range<u64>, advice: Advice) {
        let parts = self.parts.iter().zip(&self.ends).skip(self.ends.partition_point(|&end| end <= range.start));
        for (part, start) in parts.map(|(part, end)| (part, end - part.size)).take_while(|part| part.1 < range.end) {
            let within = range.start.saturating_sub(start)..part.size.min(range.end - start);
            part.source.advise(part.offset + within.start..part.offset + within.end, advice);
        }
    }
}

impl fmt::Debug for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {}", self.size, self.offset)
    }
}

/// A tensor as it is stored, still unread.
#[derive(Clone, Debug)]
pub struct Tensor<Type = DType> {
    /// The stored type.
    #[doc(hidden)]
    pub dtype: Type,
    /// Outermost axis first, as in PyTorch: a weight is `[out, in]`.
    #[doc(hidden)]
    pub shape: Vec<usize>,
    /// Exactly the bytes that `dtype` and `shape` imply.
    #[doc(hidden)]
    pub data: Extent,
}

impl<Type: Copy> Tensor<Type> {
    /// A run of the outermost axis, with no copy. It must be within the tensor, which is no vector of blocks.
    #[doc(hidden)]
    pub fn rows(&self, rows: Range<usize>) -> Self {
        let row_bytes = self.data.size() / self.shape[0] as u64;
        let data = self.data.slice(rows.start as u64 * row_bytes, rows.len() as u64 * row_bytes);
        let shape = [&[rows.len()], &self.shape[1..]].concat();
        Self { dtype: self.dtype, shape, data: data.expect("the rows are within the tensor") }
    }

    /// What lies at one index of the outermost axis, with no copy.
    pub(crate) fn at(&self, index: usize) -> Self {
        Self { shape: self.shape[1..].to_vec(), ..self.rows(index..index + 1) }
    }
}

#[doc(hidden)]
impl Tensor {
    /// A tensor over bytes in memory.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Self {
        assert_eq!(bytes.len() as u64, dtype.tensor_bytes(shape));
        Self { dtype, shape: shape.to_vec(), data: Extent::whole(Arc::new(bytes)) }
    }

    /// The tensor with this shape, if its own differs only in axes of length one, about which formats disagree.
    ///
    /// Blocks are kept only as the rows of a matrix or a stack. In a vector, or along another axis, they become F32.
    pub fn with_shape(&self, shape: &[usize]) -> Option<Self> {
        if !self.shape.iter().filter(|&&axis| axis != 1).eq(shape.iter().filter(|&&axis| axis != 1)) {
            return None;
        }
        let keeps_rows = shape.len() > 1 && shape.last() == self.shape.last();
        Some(if self.dtype.block_len() == 1 || keeps_rows {
            Self { shape: shape.to_vec(), ..self.clone() }
        } else {
            decoded(self.clone(), shape)
        })
    }

    /// Reads and decodes every element.
    pub async fn to_f32(&self) -> io::Result<Vec<f32>> {
        self.elements(0..self.shape.iter().product()).await
    }

    /// Decodes some elements, counted in the whole tensor, and reads only the blocks that hold them.
    pub(crate) async fn elements(&self, range: Range<usize>) -> io::Result<Vec<f32>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let (dtype, cols) = (self.dtype, self.shape.last().copied().unwrap_or(1));
        let offset = |index: usize| (index / cols) as u64 * dtype.bytes(cols) as u64 + dtype.bytes(index % cols) as u64;
        let first = range.start - range.start % cols % dtype.block_len();
        let blocks = self.data.slice(offset(first), offset(range.end) - offset(first));
        let blocks = blocks.expect("the elements are within the tensor");
        let (bytes, mut values) = (blocks.bytes().await?, vec![0.0; range.end - first]);
        let (head, rest) = values.split_at_mut((cols - first % cols).min(range.end - first));
        let mut unread = &bytes[..];
        for row in [head].into_iter().chain(rest.chunks_mut(cols)) {
            let stored;
            (stored, unread) = unread.split_at(dtype.bytes(row.len()));
            dtype.decode(stored, row);
        }
        values.drain(..range.start - first);
        Ok(values)
    }
}
