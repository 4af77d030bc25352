//! Deadlocks, native frames, and the cases that defeat the JDK's own tools.

use crate::resting;
use corefile_tests::dump::{assert_same_entries, corrected, entries, entry, tail};
use corefile_tests::{Jdk, RunningJvm, eventually, on_each_jdk, on_jdks, rsa, with_natives};
use serde_json::Value;
use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;

pub fn trouble(jdk: &Jdk, options: &str, command: &str) -> RunningJvm {
    let jvm = with_natives(jdk, "Trouble").options(options).start();
    jvm.ask(command);
    jvm
}

pub fn thread<'d>(dump: &'d Value, name: &str) -> &'d Value {
    let mut threads = ["threads", "virtual_threads"].into_iter().flat_map(|list| dump[list].as_array().unwrap());
    threads.find(|thread| thread["name"] == name).unwrap_or_else(|| panic!("no thread {name}"))
}

pub fn cycles(dump: &Value) -> Vec<String> {
    let names = |cycle: &Value| {
        cycle["threads"]
            .as_array()
            .unwrap()
            .iter()
            .map(|thread| thread["name"].as_str().unwrap().to_owned())
            .collect::<BTreeSet<_>>()
    };
    dump["deadlocks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|cycle| Vec::from_iter(names(cycle)).join(" "))
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

/// A JVM that a counted loop keeps from its safepoint.
pub fn stuck_at_safepoint(jdk: &Jdk, launch: corefile_tests::Launch) -> RunningJvm {
    let jvm = launch
        .options("-XX:+UseSerialGC -XX:-TieredCompilation")
        .options(if jdk.release > 8 { "-XX:-UseCountedLoopSafepoints" } else { "" })
        .start();
    jvm.ask("loop");
    eventually("the loop runs", || jvm.rsa("jstack").out.contains("countedLoop"));
    jvm.tell("gc");
    eventually("the collection waits", || jvm.rsa("why --json").out.contains("safepoint-blocked"));
    jvm
}

#[test]
fn deadlocks_are_reported_as_the_jvm_reports_them() {
    on_each_jdk(|jdk| {
        let mut jvm = trouble(jdk, "", "deadlock");
        let ours = jvm.while_stopped(|| jvm.rsa("jstack -l").ok());
        let theirs = jvm.tool("jstack -l PID");
        assert_same_entries(&ours, &theirs, "t-", jdk.release, false);
        // Some JDKs start a cycle with its newest member, and JDK 8 adds hashes to the names of lambdas.
        let lines = |dump: &str| {
            let mut lines: Vec<String> =
                tail(dump).lines().filter(|line| !line.contains("$$Lambda")).map(str::to_owned).collect();
            lines.sort();
            lines
        };
        assert_eq!(lines(&ours), lines(&corrected(&theirs, jdk.release)));
        let shape = |dump: &str| {
            tail(dump).lines().filter(|line| !line.starts_with(['\t', ' ', '"'])).map(str::to_owned).collect::<Vec<_>>()
        };
        assert_eq!(shape(&ours).len(), shape(&theirs).len());
        let expected = ["t-lock-0 t-lock-1", "t-mixed-0 t-mixed-1 t-mixed-2", "t-monitor-0 t-monitor-1"];
        assert_eq!(cycles(&rsa("jstack --json", jvm.final_core()).exits(0).json()), expected);
    });
}

#[test]
fn a_cycle_through_class_initialisation_is_a_deadlock() {
    on_each_jdk(|jdk| {
        let jvm = trouble(jdk, "", "class-init");
        jvm.until_idle();
        assert_eq!(cycles(&jvm.rsa("jstack --json").exits(0).json()), ["t-left t-right"]);
        assert!(tail(&jvm.rsa("jstack").ok()).contains("\"t-left\":\n  waiting on the Class initialization monitor for Trouble$Right,\n  which is held by \"t-right\""));
    });
}

#[test]
fn a_loop_that_keeps_the_jvm_from_its_safepoint_is_the_top_frame() {
    on_each_jdk(|jdk| {
        let mut jvm = stuck_at_safepoint(jdk, with_natives(jdk, "Trouble"));
        for dump in [jvm.rsa("jstack --json"), rsa("jstack --json", jvm.final_core())].map(|ran| ran.exits(0).json()) {
            let top = &thread(&dump, "t-loop")["frames"][0];
            assert_eq!(
                (&top["method"], &top["found_by"], &top["approximate"]),
                (&"countedLoop".into(), &"registers".into(), &true.into())
            );
        }
    });
}

#[test]
fn native_frames_are_interleaved() {
    on_each_jdk(|jdk| {
        let mut jvm = resting::start(jdk, "");
        for dump in [jvm.rsa("jstack -m").ok(), rsa("jstack -m", jvm.final_core()).ok()] {
            let (callback, mut from) = (entry(&dump, "t-native-callback"), 0);
            for part in [
                "(libc.so",
                "(libjvm.so)",
                "at Resting.pause",
                "<call_stub>",
                "JavaCalls::call_helper(",
                "Java_Resting_00024Callbacks_callBack+",
                "at Resting$Callbacks.callBack(Native",
                "at java.lang.Thread.run",
                "JavaThread::",
            ] {
                from += callback[from..].find(part).unwrap_or_else(|| panic!("no {part} after {from} in\n{callback}"));
            }
            assert!(entry(&dump, "VM Thread").contains("VMThread::run()+0x"));
        }
    });
}

#[test]
fn a_thread_in_a_comparator_of_qsort_shows_its_callers() {
    on_jdks(22.., |jdk| {
        let jvm = with_natives(jdk, "Foreign asleep").start();
        assert_same_entries(&jvm.rsa("jstack").ok(), &jvm.tool("jstack PID"), "t-qsort", jdk.release, false);
        let mixed = entry(&jvm.rsa("jstack -m").ok(), "t-qsort");
        let place = |part: &str| mixed.find(part).unwrap_or_else(|| panic!("no {part} in\n{mixed}"));
        assert!(place("Foreign.asleep") < place("qsort_r+") && place("qsort_r+") < place("Foreign.sort1"));
    });
}

#[test]
fn a_method_of_a_redefined_class_keeps_its_old_lines() {
    on_each_jdk(|jdk| {
        let jvm = jdk.launch("Redefined").options(&format!("-javaagent:{}", crate::java_agent(jdk).display())).start();
        let ours = jvm.rsa("jstack").ok();
        assert_same_entries(&ours, &jvm.tool("jstack PID"), "t-", jdk.release, false);
        assert!(
            entry(&ours, "t-before").contains("Redefined$Old.sleep(")
                && entry(&ours, "t-after").contains("Redefined$Old.sleep(")
        );
        assert_ne!(
            entry(&ours, "t-before").lines().find(|line| line.contains("Old.sleep")),
            entry(&ours, "t-after").lines().find(|line| line.contains("Old.sleep"))
        );
    });
}

#[test]
fn threads_that_start_and_end_all_the_time_lose_nothing() {
    on_each_jdk(|jdk| {
        let jvm = trouble(jdk, "", "churn-threads");
        for _ in 0..60 {
            assert!(entry(&jvm.rsa("jstack").ok(), "t-starter").contains("java.lang.Thread.run"));
        }
    });
}

#[test]
fn one_corrupt_thread_does_not_hide_the_others() {
    on_each_jdk(|jdk| {
        let jvm = resting::start(jdk, "");
        let before = jvm.rsa("jstack --json").exits(0).json();
        let address = u64::from_str_radix(&thread(&before, "t-inlined")["address"].as_str().unwrap()[2..], 16).unwrap();
        let core = jvm.rsa_core("");
        let offset = crate::cores::file_offset(&core, address);
        // JDK 8 and 11 link their threads, and a list cannot be followed through a thread whose link is lost.
        let structure = rsa(&format!("inspect --json {}", core.display()), format!("JavaThread@{address:#x}")).json();
        let link = structure["members"]
            .as_array()
            .unwrap()
            .iter()
            .find(|member| member["name"] == "_next")
            .and_then(|member| member["offset"].as_u64());
        let file = std::fs::OpenOptions::new().write(true).open(&core).unwrap();
        let overwrite = |byte: u8| {
            (0..1200)
                .step_by(8)
                .filter(|&at| Some(at) != link)
                .for_each(|at| file.write_all_at(&[byte; 8], offset + at).unwrap())
        };
        overwrite(0);
        rsa("jstack", &core).exits(3);
        overwrite(0x5a);
        let damaged = rsa("jstack", &core).exits(3);
        assert!(damaged.out.contains("\t<frames are missing here: ") && damaged.err.contains("the answer is partial"));
        let mut others = entries(&jvm.rsa("jstack").ok());
        others.retain(|name, _| name.starts_with("t-") && name != "t-inlined");
        assert_same_entries(
            &damaged.out,
            &format!("\n{}", others.into_values().collect::<Vec<_>>().join("\n")),
            "t-",
            99,
            true,
        );
    });
}
