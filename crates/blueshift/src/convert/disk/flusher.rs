//! Waits for the disk on a thread of its own, so that the next bytes are computed meanwhile.

use std::{
    fs::File,
    io,
    sync::mpsc::{self, SyncSender},
    thread::{self, JoinHandle},
};

pub struct Flusher {
    /// Short, since each file in it is open.
    queue: SyncSender<File>,
    thread: JoinHandle<io::Result<()>>,
}

impl Flusher {
    pub fn new() -> io::Result<Self> {
        let (queue, files) = mpsc::sync_channel::<File>(4);
        let thread = thread::Builder::new().spawn(move || files.into_iter().try_for_each(|file| file.sync_data()))?;
        Ok(Self { queue, thread })
    }

    /// Asks for what has been written to `file` to be made durable. An error is kept for [`finish`](Self::finish).
    pub fn flush(&self, file: File) {
        _ = self.queue.send(file);
    }

    pub fn finish(self) -> io::Result<()> {
        drop(self.queue);
        self.thread.join().expect("syncing does not panic")
    }
}
