//! Progress bars on standard error. `indicatif` draws them only if that is a terminal.

use std::time::{Duration, Instant};

use blueshift::{Phase, Progress};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::output::harmless;

/// Work that ends sooner gets no bar, which would only flicker.
const PATIENCE: Duration = Duration::from_millis(200);

/// Shows one piece of work at a time, and clears it when it is done or this is dropped.
#[derive(Default)]
pub struct Bar {
    work: Option<(String, Instant)>,
    bar: Option<ProgressBar>,
}

impl Bar {
    pub fn report(&mut self, progress: Progress) {
        let label = match progress.phase {
            Phase::Download => "downloading",
            Phase::Verify => "checking the hashes",
            Phase::Convert => "converting",
            Phase::Prefill => "reading the prompt",
            _ => "loading",
        };
        self.show(label, progress.done, progress.total, progress.phase != Phase::Prefill);
    }

    pub fn show(&mut self, label: &str, done: u64, total: Option<u64>, in_bytes: bool) {
        if total == Some(done) || self.work.as_ref().is_some_and(|(shown, _)| shown != label) {
            self.clear();
        }
        let (_, started) = self.work.get_or_insert_with(|| (label.into(), Instant::now()));
        if started.elapsed() < PATIENCE {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(match total {
                Some(_) if in_bytes => "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
                Some(_) => "{msg} {wide_bar} {pos} of {len}, {eta} left",
                None if in_bytes => "{msg} {bytes}, {bytes_per_sec}",
                None => "{msg} {pos}",
            });
            let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::stderr())
                .with_style(style.expect("the template is valid"))
                .with_message(harmless(label))
                .with_position(done);
            // What was done before the bar appeared says nothing of the speed. The tick has the estimate take note of it.
            bar.tick();
            bar.reset_eta();
            bar
        });
        total.inspect(|&total| bar.set_length(total));
        bar.set_position(done);
    }

    pub fn clear(&mut self) {
        self.work = None;
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.clear();
    }
}
