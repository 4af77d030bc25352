//! Findings from what the kernel knows: CPU use, the container's limits, and states that keep the JVM from running.

use super::observe::{Observation, Window};
use super::{Finding, Kind, megabytes, some_names, whereabouts};
use crate::analysis::threads::Thread;

/// A thread that wants the CPU for this share of the time burns it, whether or not it gets it.
const ALWAYS_RUNNABLE: f64 = 0.8;
/// A thread that serves requests blocks between them more often than this, however busy it is.
const FEW_SLEEPS: u64 = 10;
const MEMORY_FULL: f64 = 0.9;
const THROTTLED: f64 = 0.5;

pub(super) fn findings(seen: &Observation) -> Vec<Finding> {
    let limits = &seen.limits;
    let mut findings = Vec::new();
    if let Some((used, limit)) =
        limits.memory_used.zip(limits.memory_limit).filter(|&(used, limit)| used as f64 >= MEMORY_FULL * limit as f64)
    {
        let summary = format!(
            "The container uses {} of its {}, so the kernel may kill the JVM",
            megabytes(used),
            megabytes(limit)
        );
        let heap = seen
            .last
            .state
            .heap
            .as_ref()
            .ok()
            .map(|heap| format!("The heap has {} committed", megabytes(heap.heap.committed)));
        findings.push(
            Finding::new(Kind::ContainerMemory, summary, "rsa jmap -heap TARGET; lower -Xmx or raise the limit")
                .with_evidence(heap),
        );
    }
    let (periods_before, throttled_before) =
        seen.window().map_or((0, 0), |window| (window.limits_before.periods, window.limits_before.throttled_periods));
    let (periods, throttled) =
        (limits.periods.saturating_sub(periods_before), limits.throttled_periods.saturating_sub(throttled_before));
    if let Some(cores) = limits.cpu_quota.filter(|_| throttled >= 2 && throttled as f64 >= THROTTLED * periods as f64) {
        let summary = format!(
            "The container {} throttled: its quota of {cores:.2} cores ran out in {throttled} of {periods} periods",
            if seen.window().is_some() { "is" } else { "has been" }
        );
        findings.push(Finding::new(
            Kind::ContainerThrottled,
            summary,
            "raise the CPU limit, or find what uses it with rsa jstack TARGET",
        ));
    }
    findings.extend(limits.frozen.then(|| {
        Finding::new(
            Kind::Frozen,
            "The JVM's control group is frozen, as by `docker pause`".into(),
            "thaw it, as with `docker unpause`",
        )
    }));
    let Some(window) = seen.window() else { return findings };
    findings.extend(window.is_stopped.then(|| {
        Finding::new(
            Kind::Stopped,
            "The process is stopped by a signal, such as SIGSTOP or Ctrl-Z".into(),
            "kill -CONT TARGET",
        )
    }));
    findings.extend(window.tracer.map(|tracer| {
        Finding::new(
            Kind::Traced,
            format!("Process {tracer} traces the JVM, which can stop or slow it"),
            &format!("ps -p {tracer}"),
        )
    }));
    findings.extend(uninterruptible(seen, window));
    findings.extend(cpu_burn(seen, window));
    findings
}

fn uninterruptible(seen: &Observation, window: &Window) -> Option<Finding> {
    let dump = &seen.last.dump;
    let is_stuck = |thread: &&Thread| {
        thread.host_id.and_then(|tid| window.activity.get(&tid)).is_some_and(|activity| activity.is_uninterruptible)
    };
    // A frozen process has all its threads in that state.
    let stuck: Vec<&Thread> =
        dump.threads.iter().chain(&dump.vm_threads).filter(|_| !seen.limits.frozen).filter(is_stuck).collect();
    let first = stuck.first()?;
    let summary = format!(
        "{} in uninterruptible sleep in the kernel, called from {}",
        some_names(stuck.iter().map(|thread| &thread.name)),
        whereabouts(first)
    );
    let next = format!(
        "sudo cat /proc/{}/stack; look for a disk or a network file system that does not answer",
        first.host_id.unwrap_or(0)
    );
    Some(Finding::new(Kind::UninterruptibleSleep, summary, &next).caused_by(stuck.iter().copied()))
}

fn cpu_burn(seen: &Observation, window: &Window) -> Option<Finding> {
    let seconds = window.length.as_secs_f64();
    // Each pause of the collector puts even a spinning thread to sleep.
    let (unpaused, sleeps) = (seconds * (1.0 - window.collecting), FEW_SLEEPS + 4 * window.collections.unsigned_abs());
    let share = |thread: &Thread| {
        let activity = window.activity.get(&thread.host_id?)?;
        let is_burning = (activity.running + activity.queued).as_secs_f64() >= ALWAYS_RUNNABLE * unpaused
            && activity.sleeps <= sleeps
            && window.collecting < 0.5;
        (is_burning && !activity.running.is_zero() && !thread.frames.is_empty())
            .then(|| activity.running.as_secs_f64() / seconds)
    };
    let is_in_java = |thread: &&Thread| thread.frames.iter().any(|frame| frame.java().is_some());
    let mut burning: Vec<(&Thread, f64)> = seen
        .last
        .dump
        .threads
        .iter()
        .filter(is_in_java)
        .filter_map(|thread| Some((thread.mounted.as_deref().unwrap_or(thread), share(thread)?)))
        .collect();
    burning.sort_by(|a, b| b.1.total_cmp(&a.1));
    let summary = format!(
        "{} burning CPU without ever blocking, in {}",
        some_names(burning.iter().map(|(thread, _)| &thread.name)),
        whereabouts(burning.first()?.0)
    );
    let evidence = burning
        .iter()
        .map(|(thread, share)| format!("\"{}\" used {:.0}% of a core over {seconds:.1} s", thread.name, 100.0 * share));
    Some(
        Finding::new(
            Kind::CpuBurn,
            summary,
            "rsa jstack --locals TARGET, a few times, shows whether it makes progress",
        )
        .caused_by(burning.iter().map(|&(thread, _)| thread))
        .with_evidence(evidence),
    )
}
