//! Threads that the host lends, since WebAssembly cannot start any.

use std::{
    cell::Cell,
    io,
    sync::{
        Arc, Condvar, Mutex,
        atomic::{Ordering::SeqCst, fence},
    },
};

use super::Shared;

/// How often a waiting thread looks before it sleeps. It cannot offer its core to others meanwhile, so this is kept to
/// what bridges the gap between two ops: under a millisecond.
pub const LOOKS: u32 = 20_000;

/// Places in a pool that no thread has taken yet.
static WAITING: Mutex<Vec<(Arc<Shared>, usize)>> = Mutex::new(Vec::new());
static POSTED: Condvar = Condvar::new();

thread_local! {
    static SERVING: Cell<Option<Arc<Shared>>> = const { Cell::new(None) };
}

/// Gives the calling thread to the CPU back end for good. It must be one that may block, such as a Web Worker.
///
/// A back end with `n` threads uses `n − 1` lent ones, which serve the next back end once it is dropped. They may come
/// at any time: until they do, the others do their share.
pub fn lend_thread() -> ! {
    loop {
        let (shared, index) =
            POSTED.wait_while(WAITING.lock().unwrap(), |waiting| waiting.is_empty()).unwrap().remove(0);
        SERVING.set(Some(shared.clone()));
        shared.serve(index);
    }
}

/// For a lent thread that has trapped. Nothing unwinds here, so its pool would wait for ever: this makes it panic instead.
pub fn abandon_thread() {
    if let Some(shared) = SERVING.take() {
        shared.panicked.store(true, SeqCst);
        shared.closed.store(true, SeqCst);
        shared.queues[0].wake();
    }
}

pub struct Worker;

impl Worker {
    pub(super) fn start(shared: Arc<Shared>, index: usize) -> io::Result<Self> {
        WAITING.lock().unwrap().push((shared, index));
        POSTED.notify_one();
        Ok(Self)
    }

    /// Does not wait for the work to end, because the host may have stopped the thread already.
    pub fn release(self) {}
}

/// Passes the time between two looks. There is no instruction for that, but a fence stalls this thread in much the same
/// way, and leaves a core's arithmetic to the thread that shares it.
#[inline]
pub fn pause(_: u32) {
    fence(SeqCst);
}
