//! Threads that run, stopped at random instants.

use corefile_tests::busy::{Verdict, judge, launch};
use corefile_tests::{RunningJvm, on_each_jdk, on_jdks};
use sa_core::analysis::threads::{FoundBy, FrameKind};
use sa_core::analysis::threads::{Request, Thread, ThreadDump};
use sa_core::target::Target;
use sa_core::vm::{Jvm, Options, ThreadState};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// Each instant gives the stacks of the threads that have moved since the one before.
fn instants() -> usize {
    std::env::var("RSA_INSTANTS").map_or(500, |count| count.parse().unwrap())
}

fn verdict(thread: &Thread) -> Verdict {
    let methods: Vec<_> = thread
        .frames
        .iter()
        .filter_map(|frame| frame.java())
        .map(|place| (&*place.class, place.method.as_str()))
        .collect();
    let Some(top) = thread.frames.first() else { return Verdict::Rootless };
    let is_leaf_call = thread.running == Some(ThreadState::InJava)
        && top.approximate
        && top.kind != FrameKind::Interpreted
        && matches!(top.found_by, FoundBy::UnwindTables | FoundBy::Instructions);
    match judge(&thread.name, &methods) {
        // The caller of the stub has been dropped.
        Verdict::Whole(0) if thread.name.starts_with("b-leaf") && is_leaf_call => Verdict::Impossible,
        verdict => verdict,
    }
}

/// Takes single snapshots, so that no second attempt can hide a failure.
fn sample(running: &RunningJvm, lost_per_thousand: usize) {
    let jvm = Jvm::open(Target::process(running.id).unwrap()).unwrap();
    let (identity, mut random) = (jvm.identity().unwrap(), fastrand::Rng::with_seed(1));
    let (mut stacks, mut rootless, mut impossible, mut ways, mut last_seen) =
        (0, 0, 0, BTreeMap::new(), HashMap::new());
    for _ in 0..instants() {
        std::thread::sleep(Duration::from_micros(random.u64(200..3000)));
        let snapshot = jvm.snapshot(&Options::default()).unwrap();
        let dump =
            ThreadDump::read(&snapshot, identity.clone(), Request { virtual_threads: true, ..Request::default() })
                .unwrap();
        for carrier in &dump.threads {
            // A virtual thread that is being mounted has no frames on its carrier yet.
            let thread = carrier.mounted.as_deref().filter(|mounted| !mounted.frames.is_empty()).unwrap_or(carrier);
            let Some(now) = carrier.host_id.and_then(|tid| snapshot.registers(tid)) else { continue };
            let has_gap = carrier.frames.iter().chain(&thread.frames).any(|frame| frame.kind == FrameKind::Gap);
            if !(thread.name.starts_with("b-") || has_gap) || last_seen.insert(carrier.host_id, now) == Some(now) {
                continue;
            }
            // What is above a gap is missing by definition, and the callers below it must still be possible.
            let verdict = Some(verdict(thread))
                .filter(|&verdict| !has_gap || verdict == Verdict::Impossible)
                .unwrap_or(Verdict::Rootless);
            stacks += 1;
            rootless += usize::from(verdict == Verdict::Rootless);
            impossible += usize::from(verdict == Verdict::Impossible);
            *ways.entry(thread.frames.first().map(|frame| frame.found_by)).or_insert(0) += 1;
            if !matches!(verdict, Verdict::Whole(_)) {
                let lines = thread.frames.iter().take(5).map(|frame| {
                    frame
                        .java()
                        .map_or(format!("{:?}", frame.place), |place| format!("{} {:?}", place.method, frame.found_by))
                });
                eprintln!(
                    "{verdict:?} {} {:?} {}: {:?}",
                    thread.name,
                    thread.running,
                    sa_core::analysis::inspect::Whereabouts::of(&snapshot, now.pc()).unwrap().description,
                    lines.collect::<Vec<_>>()
                );
            }
        }
    }
    eprintln!("{stacks} stacks, {rootless} without their root, {impossible} impossible; top frames found by {ways:?}");
    assert!(stacks >= instants() / 2 && impossible == 0);
    assert!(rootless * 1000 <= lost_per_thousand * stacks.max(1000));
}

#[test]
fn busy_stacks_reach_their_roots() {
    on_each_jdk(|jdk| {
        let mixed = "-XX:CompileCommand=exclude,Busy*::*2 -XX:CompileCommand=exclude,Busy*::*4 -XX:CompileCommand=exclude,Busy::leafCopy0 -XX:+UseParallelGC";
        let has_z = jdk.collectors().iter().any(|collector| collector.contains("ZGC"));
        let concurrent = if has_z { "-XX:+UseZGC" } else { "-XX:+UseConcMarkSweepGC" };
        for mode in
            ["-XX:+UseG1GC", "-XX:TieredStopAtLevel=1 -XX:+UseG1GC", "-Xint -XX:+UseSerialGC", mixed, concurrent]
        {
            sample(&launch(jdk, "Busy").options(mode).start(), 1);
        }
    });
}

#[test]
fn virtual_threads_that_yield_all_the_time_show_no_impossible_chain() {
    on_jdks(21.., |jdk| {
        for mode in ["", "-Xint"] {
            // While frames are copied between a chunk and a carrier they are whole in neither, and a gap says so.
            sample(&launch(jdk, "Virtual busy").options(mode).start(), 50);
        }
    });
}

#[test]
fn stacks_through_foreign_calls_reach_their_roots() {
    on_jdks(22.., |jdk| sample(&launch(jdk, "Foreign sort2").start(), 1));
}
