//! Makes sure that no signal to rsa leaves the JVM stopped or a file half written.
//!
//! The kernel releases the JVM when rsa ends, but not when rsa is only stopped, as by Ctrl-Z.

use nix::sys::signal::{SigSet, Signal, raise};

/// Starts the thread that takes these signals. Call it before any other thread exists, so that all inherit the mask.
pub fn install() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(start);
}

fn start() {
    // A signal that the caller has set to be ignored, as nohup does, stays so.
    let ignored = sa_core::target::procfs::Status::read("/proc/self/status").map_or(0, |status| status.mask("SigIgn"));
    let signals = [Signal::SIGTSTP, Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];
    let taken: SigSet = signals.into_iter().filter(|&signal| ignored >> (signal as i32 - 1) & 1 == 0).collect();
    // While they are blocked, a write to the terminal from the background goes through, and one beyond the limit on
    // file sizes fails.
    let blocked = taken | Signal::SIGTTOU | Signal::SIGXFSZ;
    let take = move || {
        while let Ok(signal) = taken.wait() {
            let _no_new_pause = sa_core::target::release_all();
            if signal != Signal::SIGTSTP {
                sa_core::output::discard_unfinished();
            }
            // Now it does what it would have done: stop rsa or end it.
            let only = SigSet::from(signal);
            only.thread_unblock().and_then(|()| raise(signal)).and_then(|()| only.thread_block()).ok();
        }
    };
    if blocked.thread_block().is_ok() && std::thread::Builder::new().spawn(take).is_err() {
        blocked.thread_unblock().ok();
    }
}
