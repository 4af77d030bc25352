//! A progress bar for long walks, on a terminal only.

use indicatif::{ProgressBar, ProgressStyle};
use sa_core::vm::Progress;
use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// A walk that is over sooner shows nothing.
const TICK: Duration = Duration::from_millis(150);

/// Runs `work` while another thread draws, so that a terminal that blocks cannot lengthen the JVM's pause.
pub fn while_showing<T>(progress: &Progress, work: impl FnOnce() -> T) -> T {
    if !std::io::stderr().is_terminal() {
        return work();
    }
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            let style = ProgressStyle::with_template("reading the heap {wide_bar} {bytes}/{total_bytes}");
            let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                if let (done, total @ 1..) = progress.position() {
                    bar.set_length(total);
                    bar.set_position(done.min(total));
                }
            }
            bar.finish_and_clear();
        });
        work()
    })
}
