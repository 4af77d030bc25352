//! Virtual threads, mounted and unmounted.

use crate::HIGH_HEAP;
use crate::locks::{cycles, thread};
use corefile_tests::dump::{assert_same_entries, entry};
use corefile_tests::histogram::{instances, parse};
use corefile_tests::{Jdk, RunningJvm, on_jdks, rsa, with_natives};
use serde_json::Value;
use std::collections::BTreeMap;

pub fn start(jdk: &Jdk, scene: &str, options: &str) -> RunningJvm {
    let jvm = with_natives(jdk, &format!("Virtual {scene}"))
        .options("-Djdk.virtualThreadScheduler.parallelism=4")
        .options(options)
        .start();
    jvm.until_idle();
    jvm
}

/// The stack of each virtual thread in a file of `Thread.dump_to_file`.
fn stacks(file: &std::path::Path) -> BTreeMap<String, Value> {
    let dump: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let threads = dump["threadDump"]["threadContainers"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|container| container["threads"].as_array().unwrap());
    threads
        .map(|thread| (thread["name"].as_str().unwrap().to_owned(), thread["stack"].clone()))
        .filter(|(name, _)| name.starts_with("v-"))
        .collect()
}

fn assert_same_stacks(jvm: &RunningJvm, target: &str) {
    let [ours, theirs] = ["ours.json", "theirs.json"].map(|name| jvm.path(name));
    rsa(&format!("jcmd -F {target} Thread.dump_to_file -overwrite -format=json"), &ours).ok();
    jvm.jcmd(&format!("Thread.dump_to_file -overwrite -format=json {}", theirs.display()));
    let (ours, theirs) = (stacks(&ours), stacks(&theirs));
    assert!(ours.keys().eq(theirs.keys()) && ours.len() == 46, "{:?}", ours.keys());
    for (name, stack) in theirs {
        // The JVM leaves out the frames by which a thread yields.
        let lines = |stack: &Value| {
            stack
                .as_array()
                .unwrap()
                .iter()
                .map(Value::to_string)
                .filter(|line| !line.contains("Continuation.") && !line.contains("yieldContinuation"))
                .collect::<Vec<_>>()
        };
        assert_eq!(lines(&ours[&name]), lines(&stack), "{name}");
    }
}

#[test]
fn every_virtual_thread_has_the_jvms_own_frames_before_and_after_a_collection() {
    on_jdks(21.., |jdk| {
        let newest_z = if jdk.release < 23 { "-XX:+UseZGC -XX:+ZGenerational" } else { "-XX:+UseZGC" };
        for options in [
            &format!("-XX:+UseG1GC {HIGH_HEAP}"),
            "-XX:+UseParallelGC -XX:-UseCompressedOops",
            newest_z,
            "-XX:+UseShenandoahGC -XX:TieredStopAtLevel=1",
        ] {
            let jvm = start(jdk, "states", options);
            for _ in 0..2 {
                let live = parse(&jvm.rsa("jmap -histo:live").ok());
                assert_eq!(instances(&live, "Virtual$OnlyInChunk"), 6 + 21 + 31);
                let dump = jvm.rsa("jstack --virtual --locals").ok();
                let lock = |name: &str, words: &str| {
                    entry(&dump, name)
                        .lines()
                        .find_map(|line| line.strip_prefix(words).map(str::to_owned))
                        .unwrap_or_else(|| panic!("{}", entry(&dump, name)))
                };
                assert_eq!(lock("v-owner", "\t- locked "), lock("v-blocked", "\t- waiting to lock "));
                assert!(lock("v-waiting", "\t- waiting on ").ends_with("(a [I)"));
                for (name, depth) in [("v-interpreted", 6), ("v-compiled", 21), ("v-resumed", 31)] {
                    assert_eq!(
                        entry(&dump, name).matches("held = Virtual$OnlyInChunk@").count(),
                        depth,
                        "{}",
                        entry(&dump, name)
                    );
                }
                assert!(entry(&dump, "v-resumed").contains(" virtual pinned to ForkJoinPool"));
                assert_same_stacks(&jvm, &jvm.pid());
                jvm.ask("gc");
                jvm.until_idle();
            }
            assert_same_stacks(&jvm, jvm.rsa_core("--threads-only").to_str().unwrap());
        }
    });
}

#[test]
fn a_carrier_has_the_jvms_own_entry() {
    on_jdks(24.., |jdk| {
        let jvm = start(jdk, "states", "");
        let ours = jvm.rsa("jstack").ok();
        assert!(ours.contains("   Mounted virtual thread #"));
        assert_same_entries(&ours, &jvm.tool("jstack PID"), "ForkJoinPool", jdk.release, false);
    });
}

#[test]
fn untracked_virtual_threads_are_found_in_the_heap() {
    on_jdks(21.., |jdk| {
        let dump = start(jdk, "states", "-Djdk.trackAllThreads=false").rsa("jstack --virtual --json").exits(0).json();
        assert_eq!(dump["virtual_threads"].as_array().unwrap().len(), 46);
    });
}

#[test]
fn deadlocks_of_virtual_threads_are_found_without_being_asked_for() {
    on_jdks(21.., |jdk| {
        let mut jvm = start(jdk, "deadlocks", HIGH_HEAP);
        jvm.ask("gc");
        for ran in [jvm.rsa("jstack --json"), rsa("jstack --json", jvm.final_core())] {
            assert_eq!(cycles(&ran.exits(0).json()), ["v-lock-0 v-lock-1", "v-monitor-0 v-monitor-1"]);
        }
    });
}

#[test]
fn pinned_threads_name_the_unmounted_owner_that_they_wait_for() {
    on_jdks(21.., |jdk| {
        let jvm = start(jdk, "pinned", "");
        let dump = jvm.rsa("jstack --virtual --json").exits(0).json();
        let (pinned, owner) = (thread(&dump, "v-pinned-3"), thread(&dump, "v-owner"));
        assert_eq!((&pinned["pinned"], &pinned["waits_for"]["owner"]), (&true.into(), &"v-owner".into()));
        assert_eq!((&owner["state"], &owner["carrier"]), (&"RUNNABLE".into(), &Value::Null));
        crate::why::assert_finding(
            &jvm.rsa("why --json"),
            "carriers-pinned",
            &["v-pinned-0", "v-pinned-1", "v-pinned-2", "v-pinned-3"],
        );
    });
}

/// So many are shared out among the workers.
#[test]
fn thousands_of_virtual_threads_come_once_each_and_in_order() {
    on_jdks(21.., |jdk| {
        let dump = start(jdk, "3000", "").rsa("jstack --virtual --json").exits(0).json();
        let threads = dump["virtual_threads"].as_array().unwrap();
        assert!(threads.len() == 3000 && threads.is_sorted_by(|a, b| a["id"].as_i64() < b["id"].as_i64()));
        let has_frame =
            |thread: &Value| thread["frames"].as_array().unwrap().iter().any(|frame| frame["method"] == "parkForEver");
        assert!(threads.iter().all(has_frame));
    });
}
