//! Threads at rest: each entry is the JVM's own.

use crate::{HIGH_HEAP, with_natives};
use corefile_tests::dump::{assert_same_entries, entries, entry};
use corefile_tests::{Jdk, RunningJvm, eventually, on_each_jdk, rsa};

pub fn start(jdk: &Jdk, options: &str) -> RunningJvm {
    let jvm = with_natives(jdk, "Resting").options(options).start();
    // The attach listener's start would otherwise come between the two dumps.
    eventually("all threads rest", || !entry(&jvm.tool("jstack PID"), "t-awaits-initializer").contains(" runnable"));
    jvm
}

fn assert_same(jvm: &RunningJvm) -> String {
    jvm.until_idle();
    let ours = jvm.while_stopped(|| jvm.rsa("jstack -F -l").ok());
    let theirs = jvm.tool("jstack -l PID");
    for prefix in ["t-", "Finalizer", "Reference Handler"] {
        assert_same_entries(&ours, &theirs, prefix, jvm.jdk.release, false);
    }
    theirs
}

#[test]
fn entries_are_the_jvms_own_on_a_process_and_on_cores() {
    on_each_jdk(|jdk| {
        let mut jvm = start(jdk, &format!("-XX:+UseG1GC {HIGH_HEAP}"));
        let theirs = assert_same(&jvm);
        let ours = jvm.rsa("jstack").ok();
        let names = |dump: &str| {
            entries(dump)
                .into_keys()
                .filter(|name| !name.starts_with("odd") && !name.is_empty() && !name.contains("CompilerThread"))
                .collect::<Vec<_>>()
        };
        assert_eq!(names(&ours), names(&theirs));
        let line = |dump: &str, start: &str| dump.lines().find(|line| line.starts_with(start)).map(str::to_owned);
        for start in ["Full thread dump", "Threads class SMR", "_java_thread_list", "JNI global ref"] {
            assert_eq!(line(&ours, start), line(&theirs, start));
        }
        assert_same_entries(&ours, &theirs, "VM Periodic", jdk.release, false);
        assert!(
            entry(&ours, "t-awaits-initializer")
                .contains("- waiting on the Class initialization monitor for Resting$Slow\n")
        );
        // JDK 11's own jstack garbles this name.
        assert!(entry(&ours, "odd é世界").contains("Resting.pause"));
        assert!(entry(&ours, "t-deep").lines().count() > 10_000);
        assert!(ours.contains("\n\"odd\\n\\u001b[2J\\u009bname\" #") && !ours.contains(['\x1b', '\u{9b}']));

        for core in [jvm.gdb_core(), jvm.final_core()] {
            assert_same_entries(&rsa("jstack -l", core).ok(), &theirs, "t-", jdk.release, true);
        }
    });
}

#[test]
fn the_fixture_has_every_kind_of_frame() {
    on_each_jdk(|jdk| {
        let dump = start(jdk, "").rsa("jstack --json").exits(0).json();
        let frames = |name: &str| {
            dump["threads"].as_array().unwrap().iter().find(|thread| thread["name"] == name).unwrap()["frames"]
                .as_array()
                .unwrap()
                .clone()
        };
        assert!(
            frames("t-inlined")
                .iter()
                .any(|frame| frame["kind"] == "inlined" && frame["locks"][0]["state"] == "locked")
        );
        assert!(frames("t-deoptimized").iter().any(|frame| frame["deoptimized"] == true));
        assert!(frames("t-eliminated").iter().any(|frame| frame["locks"][0]["state"] == "eliminated"));
        assert_eq!(frames("t-reflection")[0]["found_by"], "anchor");
        assert!(
            frames("odd\n\x1b[2J\u{9b}name")
                .iter()
                .any(|frame| frame["kind"] == "interpreted" && frame["method"] == "pause")
        );
    });
}

#[test]
fn entries_are_the_jvms_own_under_each_compiler_and_locking_mode() {
    on_each_jdk(|jdk| {
        let mut modes = vec![
            "-Xint",
            "-XX:TieredStopAtLevel=1",
            "-XX:-TieredCompilation -XX:-UseCompressedOops",
            "-Xcomp -XX:TieredStopAtLevel=1",
        ];
        modes.extend((jdk.release <= 17).then_some("-XX:+UseBiasedLocking -XX:BiasedLockingStartupDelay=0"));
        modes.extend((21..=22).contains(&jdk.release).then_some("-XX:LockingMode=2"));
        modes.extend((jdk.release >= 23).then_some("-XX:LockingMode=1"));
        modes.extend((jdk.release >= 24).then_some("-XX:+UseCompactObjectHeaders"));
        for mode in modes {
            assert_same(&start(jdk, mode));
        }
    });
}

#[test]
fn names_and_locks_are_found_after_each_collector_has_moved_them() {
    on_each_jdk(|jdk| {
        for collector in jdk.collectors() {
            let jvm = start(jdk, collector);
            jvm.ask("gc");
            assert_same(&jvm);
        }
    });
}
