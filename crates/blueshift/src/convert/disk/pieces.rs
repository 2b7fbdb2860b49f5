//! Reads an extent on many threads, and hands it over in order, in memory that does not depend on its size.

use std::{sync::mpsc, thread};

use blueshift_formats::{Advice, Extent};

use crate::{Error, ErrorKind, Result};

/// Beyond this many, the disk sets the pace. Each holds two pieces, and up to about a megabyte of what it encodes.
const MOST_THREADS: usize = 128;
/// One piece of each thread, together.
const ROUND_BYTES: u64 = 32 << 20;
const MOST_PIECE_BYTES: u64 = 1 << 20;

pub fn read(extent: &Extent, threads: usize, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let threads = threads.min(MOST_THREADS);
    let piece_bytes = (ROUND_BYTES / threads as u64).min(MOST_PIECE_BYTES);
    let count = extent.size().div_ceil(piece_bytes);
    let piece = |number: u64| {
        let offset = number * piece_bytes;
        let piece = extent.slice(offset, piece_bytes.min(extent.size() - offset)).expect("it is within the extent");
        let bytes = pollster::block_on(piece.bytes()).map(Vec::from);
        piece.advise(Advice::Done);
        bytes
    };
    thread::scope(|scope| {
        // The threads take turns, and end when their pieces are no longer wanted.
        let start = |first: u64| {
            let (sender, receiver) = mpsc::sync_channel(1);
            let work = move || _ = (first..count).step_by(threads).try_for_each(|number| sender.send(piece(number)));
            thread::Builder::new().spawn_scoped(scope, work).map(|_| receiver)
        };
        let receivers = (0..count.min(threads as u64)).map(start).collect::<Result<Vec<_>, _>>();
        let receivers = receivers
            .map_err(|cause| Error::new(ErrorKind::Device, format!("cannot start a thread: {cause}; use fewer")))?;
        for (_, receiver) in (0..count).zip(receivers.iter().cycle()) {
            take(&receiver.recv().expect("a thread sends each of its pieces").map_err(|error| Error::read(&error))?)?;
        }
        Ok(())
    })
}
