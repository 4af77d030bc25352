//! JVMs that are caught in the middle of a collection or of an allocation.

use crate::locks::trouble;
use corefile_tests::dump::entries;
use corefile_tests::histogram::{instances, parse};
use corefile_tests::{Ran, RunningJvm, eventually, on_each_jdk};
use sa_core::target::Target;
use sa_core::vm::{Collection, Jvm, Options};

/// The program keeps this many of one class, and makes no more of it.
const KEPT: u64 = 100_000;

fn kept(ran: &Ran) -> u64 {
    let report = ran.json();
    report["classes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["name"] == "Objects$Garbage")
        .map_or(0, |row| row["instances"].as_u64().unwrap())
}

#[test]
fn a_jvm_that_collects_all_the_time_gets_an_exact_answer() {
    on_each_jdk(|jdk| {
        for collector in jdk.collectors().into_iter().filter(|collector| !collector.contains("Epsilon")) {
            for scene in ["full-collections", "young-collections", "large-arrays"] {
                let jvm = trouble(jdk, &format!("{collector} -Xmx128m -Xms128m"), scene);
                for line in ["jmap -histo", "jmap -histo:live", "jmap -histo"] {
                    assert_eq!(instances(&parse(&jvm.rsa(line).ok()), "Objects$Garbage"), KEPT, "{line}");
                }
                assert!(entries(&jvm.rsa("jstack").ok()).contains_key("t-collector"));
            }
        }
    });
}

/// Stops the JVM again and again until it is in a collection of this kind, and runs `check` there.
fn caught_in(jvm: &RunningJvm, collection: Collection, check: impl Fn()) {
    let opened = Jvm::open(Target::process(jvm.id).unwrap()).unwrap();
    let is_there = || opened.glance(&Options::default()).unwrap().collection() == collection;
    eventually("the JVM is caught collecting", || {
        is_there() && jvm.while_stopped(|| is_there().then(&check).is_some())
    });
}

#[test]
fn a_jvm_that_is_stuck_in_a_collection_counts_nothing_twice_and_says_so() {
    on_each_jdk(|jdk| {
        let compact = (jdk.release >= 24).then_some("-XX:+UseG1GC -XX:+UseCompactObjectHeaders");
        for collector in jdk.collectors().into_iter().take(3).chain(compact) {
            let jvm = trouble(jdk, &format!("{collector} -Xmn24m"), "young-collections");
            for _ in 0..4 {
                caught_in(&jvm, Collection::Evacuating, || {
                    let ran = jvm.rsa("jmap -histo --json").exits(3);
                    assert!(
                        kept(&ran) == KEPT || (ran.json()["exactness"] == "partial" && kept(&ran) < KEPT),
                        "{} {}",
                        kept(&ran),
                        ran.err
                    );
                    assert!(entries(&jvm.rsa("jstack").ok()).contains_key("t-collector"));
                });
            }
            let jvm = trouble(jdk, collector, "full-collections");
            for _ in 0..4 {
                caught_in(&jvm, Collection::Compacting, || {
                    let ran = jvm.rsa("jmap -histo --json").exits(3);
                    assert!(
                        kept(&ran) <= KEPT
                            && ran.json()["exactness"] == "partial"
                            && ran.err.contains("full collection"),
                        "{} {}",
                        kept(&ran),
                        ran.err
                    );
                    assert!(jvm.rsa("jstack").exits(3).out.contains("\tat Trouble.lambda$collectAllTheTime"));
                });
            }
        }
    });
}
