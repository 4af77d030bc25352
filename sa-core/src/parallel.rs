//! Work on all cores.

use std::sync::LazyLock;

/// More workers than this gain little, since memory is the limit, and each has its own buffers.
const MAX_WORKERS: usize = 16;

/// How many threads share a job.
pub fn worker_count() -> usize {
    // Finding out reads the files of the control group.
    static COUNT: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    MAX_WORKERS.min(*COUNT)
}

/// Runs `work` once with each state, side by side. A thread that cannot be started leaves its share to the others.
pub fn in_parallel<S: Send>(states: &mut [S], work: impl Fn(&mut S) + Sync) {
    let Some((own, others)) = states.split_first_mut() else { return };
    std::thread::scope(|scope| {
        for state in others {
            std::thread::Builder::new().spawn_scoped(scope, || work(state)).ok();
        }
        work(own);
    });
}
