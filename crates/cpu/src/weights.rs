//! The stored bytes of a graph's matrices: used where they lie if they are mapped, and else read into memory.

use std::{collections::HashMap, sync::Arc};

use blueshift_formats::{Advice, Extent};
use blueshift_graph::{BackendError, Graph, Held, Meter, Segment};

use crate::memory::Buffer;

/// The most that is read at once, since a host may have to hold a copy of it.
const PIECE_BYTES: usize = 16 << 20;

#[derive(Clone, Default)]
pub enum Data {
    /// A seat with no expert.
    #[default]
    Vacant,
    Mapped(Extent),
    Read(Arc<Buffer<u8>>),
}

impl Data {
    pub async fn of(segment: &Segment) -> Result<Self, BackendError> {
        Self::read(&segment.tensor.data, room_for(segment)?, &mut |_| {}).await
    }

    /// `progress` is told the size of each piece that is read.
    async fn read(
        extent: &Extent,
        room: Option<Buffer<u8>>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, BackendError> {
        let Some(mut buffer) = room else { return Ok(Self::Mapped(extent.clone())) };
        for (offset, piece) in (0..).step_by(PIECE_BYTES).zip(buffer.chunks_mut(PIECE_BYTES)) {
            extent.read(offset, piece).await?;
            progress(piece.len() as u64);
        }
        extent.advise(Advice::Done);
        Ok(Self::Read(buffer.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Vacant => &[],
            Self::Mapped(extent) => extent.mapped().expect("a source stays mapped"),
            Self::Read(bytes) => bytes,
        }
    }

    /// Gives the memory back to the system.
    pub fn release(&mut self) {
        if let Self::Mapped(extent) = std::mem::take(self) {
            extent.advise(Advice::Done);
        }
    }
}

/// Memory for a segment, unless it is mapped.
fn room_for(Segment { name, tensor, .. }: &Segment) -> Result<Option<Buffer<u8>>, BackendError> {
    if tensor.data.mapped().is_some() {
        return Ok(None);
    }
    let (mut buffer, purpose) = (Buffer::default(), format!("the weights of {name}"));
    let len = tensor.data.size().try_into().map_err(|_| BackendError::OutOfMemory(purpose.clone()))?;
    buffer.reserve(len, &purpose).map(|()| Some(buffer))
}

/// By name, so that a tied matrix is read once.
pub struct Weights<'a>(HashMap<&'a str, Data>);

impl<'a> Weights<'a> {
    /// `progress` is told how many bytes have been read.
    pub async fn load(graph: &'a Graph, meter: &Meter, progress: &mut dyn FnMut(u64)) -> Result<Self, BackendError> {
        let (mut weights, mut rooms) = (HashMap::new(), Vec::new());
        // All is allocated first, so that a model that is too large fails before any of it is read.
        let resident = graph.nodes.iter().filter(|node| !graph.is_seated(&node.op));
        for segment in resident.filter_map(|node| node.op.weight()).flat_map(|weight| &weight.segments) {
            if weights.insert(segment.name.as_str(), Data::Vacant).is_none() {
                rooms.push((segment, room_for(segment)?));
            }
        }
        let (mut read_bytes, mut held_bytes) = (0, 0);
        for (Segment { name, tensor, .. }, room) in rooms {
            held_bytes += tensor.data.size();
            meter.set(Held::Weights, held_bytes);
            let mut progress = |bytes| {
                read_bytes += bytes;
                progress(read_bytes);
            };
            weights.insert(name, Data::read(&tensor.data, room, &mut progress).await?);
        }
        Ok(Self(weights))
    }

    pub fn get(&self, name: &str) -> Data {
        self.0.get(name).cloned().unwrap_or_default()
    }
}
