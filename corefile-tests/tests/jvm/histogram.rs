//! Class histograms: each row is the JVM's own.

use crate::{HIGH_HEAP, header_modes, with_natives};
use corefile_tests::histogram::{Histogram, assert_same, differences, instances, parse, total_bytes};
use corefile_tests::{Jdk, RunningJvm, on_each_jdk, rsa};

pub fn start(jdk: &Jdk, options: &str) -> RunningJvm {
    let jvm = with_natives(jdk, "Objects").options("-XX:SoftRefLRUPolicyMSPerMB=1000000").options(options).start();
    // Starting the attach listener allocates objects.
    jvm.jcmd("VM.version");
    jvm
}

pub fn is_traced(options: &str) -> bool {
    options.contains("ZGC") || options.contains("Shenandoah")
}

fn is_application(name: &str) -> bool {
    name.contains("Objects$")
}

pub fn settled(jvm: &RunningJvm, line: &str) -> Histogram {
    jvm.until_idle();
    parse(&jvm.while_stopped(|| jvm.rsa(line).ok()))
}

fn assert_close(ours: &Histogram, theirs: &Histogram) {
    assert_eq!(differences(ours, theirs, is_application), [""; 0]);
    // A collector may leave fillers in place of garbage that is not worth moving.
    let real = |histogram: &Histogram| {
        total_bytes(
            &histogram
                .iter()
                .filter(|(name, _)| !name.contains("vm.Filler"))
                .map(|(name, row)| (name.clone(), *row))
                .collect(),
        )
    };
    assert!(real(ours).abs_diff(real(theirs)) * 100 < real(theirs), "{:#?}", differences(ours, theirs, |_| true));
}

fn assert_all_objects(jvm: &RunningJvm, options: &str) -> Histogram {
    let ours = settled(jvm, "jmap -F -histo");
    let theirs = parse(&jvm.jcmd("GC.class_histogram -all"));
    if is_traced(options) {
        assert_close(&ours, &theirs)
    } else {
        assert_same(&ours, &theirs, jvm.thread_states().len() as u64)
    }
    theirs
}

#[test]
fn rows_are_the_jvms_own_under_each_collector_on_a_process_and_a_core() {
    on_each_jdk(|jdk| {
        for collector in jdk.collectors() {
            let mut jvm = start(jdk, &format!("{collector} {HIGH_HEAP}"));
            assert_all_objects(&jvm, collector);
            jvm.ask("gc");
            jvm.ask("churn");
            assert_all_objects(&jvm, collector);
            let of_process = settled(&jvm, "jmap -histo");
            assert_eq!(differences(&parse(&rsa("jmap -histo", jvm.final_core()).ok()), &of_process, |_| true), [""; 0]);
        }
    });
}

#[test]
fn rows_are_the_jvms_own_with_each_kind_of_header() {
    on_each_jdk(|jdk| {
        let collectors = jdk.collectors();
        for (mode, collector) in header_modes(jdk).into_iter().chain(["-Xint", "-XX:-UseTLAB"]).flat_map(|mode| {
            collectors.iter().take(if jdk.release <= 13 { 4 } else { 3 }).map(move |collector| (mode, collector))
        }) {
            let jvm = start(jdk, &format!("{collector} {mode}"));
            jvm.ask("age");
            assert_all_objects(&jvm, collector);
        }
    });
}

#[test]
fn dead_objects_of_unloaded_classes_are_left_out() {
    on_each_jdk(|jdk| {
        let jvm = start(
            jdk,
            "-XX:+UseG1GC -XX:+ExplicitGCInvokesConcurrent -XX:MaxTenuringThreshold=0 -XX:G1MixedGCLiveThresholdPercent=0",
        );
        for command in ["gc", "drop", "gc", "gc", "gc"] {
            jvm.ask(command);
            assert_all_objects(&jvm, "");
        }
        assert_eq!(instances(&settled(&jvm, "jmap -histo"), "Objects$Plugin"), 501);
    });
}

#[test]
fn live_objects_are_those_that_survive_a_collection() {
    on_each_jdk(|jdk| {
        let modes = header_modes(jdk).into_iter().cycle();
        for (collector, mode) in
            jdk.collectors().into_iter().filter(|collector| !collector.contains("Epsilon")).zip(modes)
        {
            // Without this a full collection leaves dead objects where moving the others is not worth it.
            let jvm = start(jdk, &format!("{collector} {mode} -XX:MarkSweepDeadRatio=0"));
            for command in ["gc", "drop", "churn"] {
                jvm.ask(command);
            }
            let ours = settled(&jvm, "jmap -histo:live");
            jvm.jcmd("GC.run");
            let mut theirs = parse(&jvm.jcmd("GC.class_histogram"));
            for root in ["Local", "CompiledLocal", "Monitor", "Argument", "ThreadLocal", "JniGlobal", "JniLocal"] {
                assert_eq!(instances(&ours, &format!("Objects$By{root}")), 1, "{root}");
            }
            // Shenandoah clears soft references at every explicit collection.
            assert_eq!(instances(&ours, "Objects$BySoft"), u64::from(!collector.contains("Shenandoah")));
            // JDK 8 does not clear a phantom reference.
            theirs.remove("Objects$ByPhantom");
            // The first ZGC unloads no class, so the static field of each keeps one more.
            assert_eq!(
                instances(&ours, "Objects$Plugin"),
                if jdk.release == 11 && collector.contains("ZGC") { 503 } else { 501 }
            );
            assert_close(&ours, &theirs);
        }
    });
}

/// So many are shared out among the workers.
#[test]
fn thousands_of_class_loaders_are_counted_and_dumped() {
    on_each_jdk(|jdk| {
        let jvm = jdk.launch("Workload classes 3000 0").options("-XX:+UseG1GC").start();
        let theirs = parse(&jvm.jcmd("GC.class_histogram"));
        for line in ["jmap -histo", "jmap -histo:live"] {
            let ours = parse(&jvm.rsa(line).ok());
            assert_eq!(differences(&ours, &theirs, is_application), [""; 0]);
            assert_eq!(instances(&ours, "Objects$Plugin"), 6000);
        }
        let dump = crate::heap_dump::parsed(&crate::heap_dump::dump(&jvm, "live,", "heap"));
        assert_eq!(dump.instances_of("Objects$Plugin").len(), 6000);
    });
}
