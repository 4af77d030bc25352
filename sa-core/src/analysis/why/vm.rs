//! Findings about the JVM itself: a crash, a safepoint that is not reached, and an operation that goes on.

use super::observe::Observation;
use super::{Finding, Kind, some_names, whereabouts};
use crate::analysis::threads::{Place, Thread};
use crate::native::NativeSymbol;
use crate::target::signal_name;
use crate::vm::{Collection, Jvm, Safepoint};
use std::collections::BTreeSet;

pub(super) fn findings(jvm: &Jvm, seen: &Observation) -> Vec<Finding> {
    crash(jvm, seen).or_else(|| safepoint(jvm, seen)).into_iter().chain(interpreter_only(seen)).collect()
}

fn interpreter_only(seen: &Observation) -> Option<Finding> {
    let held = Some(&seen.last.state.interpreted).filter(|held| !held.is_empty())?;
    let summary = format!(
        "A JVMTI agent keeps {} in the interpreter, which is many times slower than compiled code",
        some_names(held.iter().map(|thread| &thread.name))
    );
    let causes: BTreeSet<String> = held
        .iter()
        .filter(|thread| !thread.events.is_empty())
        .map(|thread| {
            format!(
                "{} is enabled for {}.",
                thread.events.join(", "),
                if thread.libraries.is_empty() { "an agent".into() } else { thread.libraries.join(", ") }
            )
        })
        .collect();
    let finding = Finding::new(
        Kind::AgentForcesInterpreter,
        summary,
        "rsa agents TARGET; detach the debugger, or turn the agent's tracing off",
    );
    Some(Finding { threads: held.iter().map(|thread| thread.name.clone()).collect(), ..finding }.with_evidence(causes))
}

fn crash(jvm: &Jvm, seen: &Observation) -> Option<Finding> {
    let (dump, reporting) = (&seen.last.dump, seen.last.state.crashed_thread);
    let fatal = jvm.target().as_core().and_then(|core| core.fatal_signal()).filter(|signal| signal.is_own);
    let all = || dump.threads.iter().chain(&dump.vm_threads);
    let found = all()
        .find(|thread| reporting.is_some() && thread.address == reporting)
        .or_else(|| all().find(|thread| fatal.is_some_and(|signal| thread.host_id == Some(signal.tid))));
    let mut thread: Thread = found.map(|thread| thread.mounted.as_deref().unwrap_or(thread).clone())?;
    // The JVM's handler reports the first signal and then aborts. The frames of that handler say nothing.
    let interrupted = thread.frames.iter().enumerate().find_map(|(index, frame)| {
        if let Place::Native { signal, .. } = *frame.place { Some((index, signal?)) } else { None }
    });
    let signal = interrupted
        .map(|(_, signal)| (signal.number, signal.address))
        .or(fatal.map(|signal| (signal.number, signal.address)));
    thread.frames.drain(..interrupted.map_or(0, |(index, _)| index));
    let place = thread.frames.iter().find_map(|frame| match &*frame.place {
        Place::Native { symbol, .. } => symbol.as_ref().filter(|_| interrupted.is_some()).map(ToString::to_string),
        Place::Java(place) => Some(place.text.clone()),
        _ => None,
    });
    let cause = signal.map_or("a fatal error".into(), |(number, address)| {
        signal_name(number) + &address.map(|address| format!(" at address {address:?}")).unwrap_or_default()
    });
    // JDK 8 keeps its message where only the reporting thread knows, but the function says as much.
    let is_out_of_memory = thread.frames.iter().any(|frame| {
matches!(&*frame.place, Place::Native { symbol: Some(NativeSymbol { symbol: Some(name), .. }), .. } if name.starts_with("report_java_out_of_memory"))
});
    let message = seen.last.state.crash_message.as_deref().or(is_out_of_memory.then_some("OutOfMemory encountered"));
    let cause = message.filter(|_| interrupted.is_none()).map_or(cause, |message| format!("\"{message}\""));
    let summary = format!(
        "Thread \"{}\" crashed with {cause}{}",
        thread.name,
        place.map(|place| format!(", in {place}")).unwrap_or_default()
    );
    Some(
        Finding::new(
            Kind::Crash,
            summary,
            "rsa jstack -m --locals TARGET, and read hs_err_pid*.log in the JVM's working folder",
        )
        .caused_by([&thread]),
    )
}

/// The JVM adds up the time between safepoints and in them, so the rest of its uptime is that of the current one.
fn safepoint_seconds(jvm: &Jvm, seen: &Observation) -> Option<f64> {
    let counters = &seen.last.counters;
    let start_up =
        (counters.number("sun.rt.vmInitDoneTime")?.checked_sub(counters.number("sun.rt.createVmBeginTime")?)?) as f64
            / 1e3;
    let seconds = crate::analysis::info::uptime(jvm)?
        - start_up
        - counters.seconds("sun.rt.applicationTime")?
        - counters.seconds("sun.rt.safepointTime")?;
    Some(seconds.max(seen.window().map_or(0.0, |window| window.length.as_secs_f64())))
}

fn safepoint(jvm: &Jvm, seen: &Observation) -> Option<Finding> {
    let (dump, state) = (&seen.last.dump, &seen.last.state);
    let is_collecting = state.collection != Collection::Idle;
    if (state.safepoint == Safepoint::None && !is_collecting) || !seen.is_same_safepoint() {
        return None;
    }
    let operation = state.operation.as_ref().map_or("A VM operation".into(), |name| format!("The VM operation {name}"));
    let duration = safepoint_seconds(jvm, seen).map(|seconds| format!(" for {seconds:.1} s")).unwrap_or_default();
    let culprits: Vec<&Thread> = dump
        .threads
        .iter()
        .filter(|thread| thread.address.is_some_and(|address| state.holding_up.contains(&address)))
        .map(|thread| thread.mounted.as_deref().unwrap_or(thread))
        .collect();
    if let Some(first) = culprits.first() {
        let summary = format!(
            "{operation} has waited{duration} for a safepoint, which {} holds up in {}",
            some_names(culprits.iter().map(|thread| &thread.name)),
            whereabouts(first)
        );
        let evidence = "Every other thread stops as it polls, and the JVM's own jstack and jcmd get no answer. A compiled counted loop has no poll.".to_owned();
        let next = "rsa jstack -F TARGET; restart with -XX:+UseCountedLoopSafepoints, or split the loop";
        return Some(
            Finding::new(Kind::SafepointBlocked, summary, next)
                .caused_by(culprits.iter().copied())
                .with_evidence([evidence]),
        );
    }
    let what = match state.collection {
        Collection::Idle => operation,
        Collection::Evacuating => "A collection".into(),
        Collection::Compacting => "A full collection".into(),
    };
    let cause = seen
        .last
        .counters
        .text("sun.gc.cause")
        .filter(|_| is_collecting)
        .map(|cause| format!("Its cause is \"{cause}\"."));
    let finding = Finding::new(
        Kind::VmOperation,
        format!("{what} has been in progress{duration}, and all Java threads wait for it"),
        "rsa jstack -m TARGET shows what the JVM's own threads are doing",
    );
    (state.safepoint != Safepoint::Synchronizing).then(|| finding.with_evidence(cause))
}
