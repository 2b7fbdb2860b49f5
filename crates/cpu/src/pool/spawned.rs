//! Threads that the system starts.

use std::{
    io,
    sync::Arc,
    thread::{self, JoinHandle},
};

use super::Shared;

/// How often a waiting thread looks before it starts to offer its core to others: some tens of microseconds.
const SPINS: u32 = 500;
/// How often it looks before it sleeps: a few milliseconds, which bridges the gap between two steps.
pub const LOOKS: u32 = 4500;

pub struct Worker(JoinHandle<()>);

impl Worker {
    pub(super) fn start(shared: Arc<Shared>, index: usize) -> io::Result<Self> {
        thread::Builder::new().name(format!("blueshift-{index}")).spawn(move || shared.serve(index)).map(Self)
    }

    /// Waits for the work to end.
    pub fn release(self) {
        // Workers catch the panics of their tasks, so there is no error to pass on.
        self.0.join().ok();
    }
}

/// Passes the time between two looks.
#[inline]
pub fn pause(look: u32) {
    if look < SPINS { std::hint::spin_loop() } else { thread::yield_now() }
}
