//! How the process is told to stop.

use std::{future, io, process};

/// Waits for SIGTERM or Ctrl-C, as the `stop` of [`serve`](crate::serve). A second one ends the process at once.
pub async fn termination() {
    // With no handler, a signal ends the process by itself.
    let Ok(mut signals) = Signals::new() else { return future::pending().await };
    signals.next().await;
    tokio::spawn(async move {
        signals.next().await;
        tracing::warn!("stopping with replies unfinished");
        process::exit(1);
    });
}

#[cfg(unix)]
struct Signals(tokio::signal::unix::Signal, tokio::signal::unix::Signal);

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlBreak, tokio::signal::windows::CtrlC);

impl Signals {
    #[cfg(unix)]
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    #[cfg(windows)]
    fn new() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        Ok(Self(ctrl_break()?, ctrl_c()?))
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
