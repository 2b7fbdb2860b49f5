//! Reading from memory in the ways that a host might.

use std::{
    io,
    pin::pin,
    sync::atomic::{AtomicU64, Ordering},
    task::{Context, Poll, Waker},
};

use blueshift_formats::{Pending, Source};

/// The result of a future that never has to wait, such as a read from memory.
#[track_caller]
pub fn ready<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => panic!("the future has to wait, so it needs an executor"),
    }
}

/// Bytes that can only be read in ranges, as in a browser.
#[derive(Debug)]
pub struct Unmapped {
    bytes: Vec<u8>,
    bytes_read: AtomicU64,
}

impl Unmapped {
    /// A source over `bytes`.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, bytes_read: AtomicU64::new(0) }
    }

    /// The sum of all reads so far.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }
}

impl Source for Unmapped {
    fn size(&self) -> u64 {
        self.bytes.size()
    }

    fn read<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> Pending<'a, io::Result<()>> {
        self.bytes_read.fetch_add(into.len() as u64, Ordering::Relaxed);
        self.bytes.read(offset, into)
    }
}
