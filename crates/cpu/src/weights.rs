//! The stored bytes of a graph's matrices: used where they lie if they are mapped, and else read into memory.

use std::{collections::HashMap, sync::Arc};

use blueshift_formats::Extent;
use blueshift_graph::{BackendError, Graph};

use crate::memory::Buffer;

/// The most that is read at once, since a host may have to hold a copy of it.
const PIECE_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub enum Data {
    Mapped(Extent),
    Read(Arc<Buffer<u8>>),
}

impl Data {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(extent) => extent.mapped().expect("a source stays mapped"),
            Self::Read(bytes) => bytes,
        }
    }
}

/// By name, so that a tied matrix is read once.
pub struct Weights<'a>(HashMap<&'a str, Data>);

impl<'a> Weights<'a> {
    /// `progress` is told how many bytes have been read.
    pub async fn load(graph: &'a Graph, progress: &mut dyn FnMut(u64)) -> Result<Self, BackendError> {
        let (mut weights, mut unread) = (HashMap::new(), Vec::new());
        // All is allocated first, so that a model that is too large fails before any of it is read.
        for segment in graph.nodes.iter().filter_map(|node| node.op.weight()).flat_map(|weight| &weight.segments) {
            let (name, extent) = (segment.name.as_str(), &segment.tensor.data);
            let is_new = weights.insert(name, Data::Mapped(extent.clone())).is_none();
            if is_new && extent.mapped().is_none() {
                let (mut buffer, purpose) = (Buffer::default(), format!("the weights of {name}"));
                let len = extent.size().try_into().map_err(|_| BackendError::OutOfMemory(purpose.clone()))?;
                buffer.reserve(len, &purpose)?;
                unread.push((name, extent, buffer));
            }
        }
        let mut done_bytes = 0;
        for (name, extent, mut buffer) in unread {
            for (offset, piece) in (0..).step_by(PIECE_BYTES).zip(buffer.chunks_mut(PIECE_BYTES)) {
                extent.read(offset, piece).await?;
                done_bytes += piece.len() as u64;
                progress(done_bytes);
            }
            weights.insert(name, Data::Read(buffer.into()));
        }
        Ok(Self(weights))
    }

    pub fn get(&self, name: &str) -> Data {
        self.0[name].clone()
    }
}
