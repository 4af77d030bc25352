//! Heap dumps and the smaller reports on the heap.

use crate::histogram::{settled, start};
use crate::locks::trouble;
use crate::{header_modes, virtual_threads};
use corefile_tests::histogram::instances;
use corefile_tests::hprof::Hprof;
use corefile_tests::{
    Jdk, RunningJvm, built, eventually, missing, on_each_jdk, on_jdks, rsa_command, rsa_path, run, source,
};
use nix::sys::signal::{Signal, kill};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn dump(jvm: &RunningJvm, options: &str, name: &str) -> PathBuf {
    jvm.rsa(&format!("jmap -dump:{options}file={}", jvm.path(name).display())).ok();
    jvm.path(name)
}

pub fn parsed(path: &Path) -> Hprof {
    let dump = Hprof::parse(&std::fs::read(path).unwrap());
    dump.assert_closed();
    dump
}

#[test]
fn values_are_those_of_the_jvms_own_dump() {
    on_each_jdk(|jdk| {
        for (collector, mode) in jdk.collectors().into_iter().zip(header_modes(jdk).into_iter().rev().cycle()) {
            let jvm = start(jdk, &format!("{collector} {mode}"));
            for command in ["gc", "drop", "churn"] {
                jvm.ask(command);
            }
            let (histogram, all) = (settled(&jvm, "jmap -histo"), parsed(&dump(&jvm, "format=b,", "all")));
            assert_eq!(all.instances_of("Objects$Garbage").len() as u64, instances(&histogram, "Objects$Garbage"));
            assert!(all.class_names().iter().any(|name| name.starts_with("Objects$Data$$Lambda")));
            run(Command::new("gunzip").arg(dump(&jvm, "gz=1,live,", "live.gz"))).ok();
            let live = parsed(&jvm.path("live"));
            assert_eq!([live.instances_of("Objects$Garbage").len(), live.instances_of("Objects$ByWeak").len()], [0, 0]);
            for (class, tag) in [("Local", 3), ("CompiledLocal", 3), ("JniGlobal", 1), ("JniLocal", 2)] {
                assert!(live.roots.contains(&(tag, live.instances_of(&format!("Objects$By{class}"))[0])), "{class}");
            }
            jvm.jcmd(&format!("GC.heap_dump -all {}", jvm.path("theirs").display()));
            let theirs = Hprof::parse(&std::fs::read(jvm.path("theirs")).unwrap());
            assert!(all.assert_same_graph(&theirs, "Objects$Data") > 200_000);
            assert!(live.assert_same_graph(&theirs, "Objects$Data") > 200_000);
        }
    });
}

/// Asserts what VisualVM's heap library and JDK 8's jhat make of a dump of `Objects`.
fn assert_others_read(file: &Path) {
    let library = Path::new("/usr/share/visualvm/visualvm/modules/org-graalvm-visualvm-lib-jfluid-heap.jar");
    if let Some(library) =
        Some(library).filter(|library| library.exists()).or_else(|| missing("VisualVM's heap library"))
    {
        let (jdk, reader) = (Jdk::newest(), source("readers/VisualVm.java"));
        let classes = built(&format!("visualvm-{}", jdk.name), std::slice::from_ref(&reader), |folder| {
            drop(run(jdk.tool("javac").arg("-cp").arg(library).arg("-d").arg(folder).arg(&reader)).ok())
        });
        let said = run(jdk
            .tool("java")
            .arg("-cp")
            .arg(std::env::join_paths([library, &classes]).unwrap())
            .arg("VisualVm")
            .arg(file))
        .ok();
        assert_eq!(
            said,
            "40000 nodes, sum 799980000, count -5, local held by Java frame, 1 thread in pause with its local\n"
        );
    }
    if let Some(jdk) = Jdk::find("8").or_else(|| missing("JDK 8's jhat")) {
        let ran = run(jdk.tool("jhat").args(["-parseonly", "true"]).arg(file)).exits(0);
        assert!(
            ran.out.contains("Snapshot resolved") && !format!("{}{}", ran.out, ran.err).contains("WARNING"),
            "{:.2000}{:.2000}",
            ran.out,
            ran.err
        );
    }
}

#[test]
fn readers_that_others_wrote_accept_the_dump_of_a_core() {
    on_each_jdk(|jdk| {
        let mut jvm = start(jdk, "");
        let (core, file) = (jvm.final_core(), jvm.path("heap dump.hprof"));
        run(&mut rsa_command("jmap", &[&format!("-dump:file={}", file.display()), &core])).ok();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_others_read(&file);
    });
}

#[test]
fn locals_of_a_parked_virtual_thread_are_roots() {
    on_jdks(21.., |jdk| {
        let jvm = virtual_threads::start(jdk, "states", crate::HIGH_HEAP);
        for name in ["fresh", "collected"] {
            let dump = parsed(&dump(&jvm, "live,", name));
            let held = dump.instances_of("Virtual$OnlyInChunk");
            assert!(held.len() == 58 && held.iter().all(|&object| dump.roots.contains(&(3, object))));
            jvm.ask("gc");
        }
    });
}

#[test]
fn a_dump_that_fails_leaves_no_file_and_a_running_jvm() {
    let jvm = Jdk::newest().launch("Workload collections 4000000 1").start();
    let folder = jvm.path("out");
    std::fs::create_dir(&folder).unwrap();
    let line = format!("jmap -dump:gz=9,file={}/heap {}", folder.display(), jvm.id);
    let assert_clean = || {
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
        eventually("the JVM runs", || jvm.runs());
    };
    // A limit on the size of files fails a write as a full disk does.
    run(Command::new("sh").arg("-c").arg(format!("ulimit -f 1000; exec \"$0\" {line}")).arg(rsa_path()))
        .fails_with(&["cannot write", "heap"]);
    assert_clean();
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut child = rsa_command(&line, &[]).spawn().unwrap();
        eventually("rsa has stopped the JVM", || !jvm.runs());
        kill(nix::unistd::Pid::from_raw(child.id() as i32), signal).unwrap();
        assert!(!child.wait().unwrap().success());
        assert_clean();
    }
    std::fs::write(folder.join("heap"), "precious").unwrap();
    run(&mut rsa_command(&line, &[])).fails_with(&["exists"]);
    assert_eq!(std::fs::read(folder.join("heap")).unwrap(), b"precious");
    run(&mut rsa_command(&format!("jcmd {} GC.heap_dump -overwrite", jvm.id), &[&folder.join("heap")])).ok();
    assert!(folder.join("heap").metadata().unwrap().len() > 100_000_000);
}

#[test]
fn rows_are_split_into_generations() {
    on_each_jdk(|jdk| {
        for collector in jdk.collectors() {
            let jvm = start(jdk, &format!("{collector} -XX:MaxTenuringThreshold=0"));
            jvm.ask("gc");
            jvm.ask("churn");
            let (report, summary) = (
                jvm.rsa("jmap -histo --generations --json").exits(0).json(),
                jvm.rsa("jmap -heap --json").exits(0).json(),
            );
            let row = |name: &str| {
                report["classes"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .find(|row| row["name"] == name)
                    .cloned()
                    .unwrap_or_default()
            };
            let is_generational = !["Epsilon", "ZGC", "Shenandoah"].iter().any(|name| collector.contains(name))
                || collector.contains("+ZGen")
                || collector.contains("=gen")
                || (collector == "-XX:+UseZGC" && jdk.release >= 23);
            assert_eq!(!report["generations"].is_null(), is_generational);
            assert_eq!(summary["heap"]["max"], 256 << 20);
            assert!(summary["heap"]["used"].as_u64() >= report["total"]["bytes"].as_u64());
            if is_generational && !collector.contains("Shenandoah") {
                assert_eq!(row("Objects$Node")["generations"]["old"]["instances"], 40_000);
                assert!(
                    collector.contains("ZGC") || row("Objects$Garbage")["generations"]["eden"]["instances"] == 20_000
                );
                assert!(jvm.rsa("jmap -histo --generations").ok().contains("#survivor"));
            }
        }
    });
}

#[test]
fn survivors_are_counted_apart() {
    on_each_jdk(|jdk| {
        let jvm = trouble(jdk, "-XX:+UseSerialGC -Xmn64m", "survivors");
        let report = jvm.rsa("jmap -histo --generations --json").exits(0).json();
        let row = report["classes"].as_array().unwrap().iter().find(|row| row["name"] == "Trouble$Leaked").unwrap();
        assert_eq!(["eden", "survivor", "old"].map(|part| row["generations"][part]["instances"].clone()), [0, 100, 0]);
    });
}

#[test]
fn loaders_and_finalizers_are_counted_as_the_jvm_counts_them() {
    on_each_jdk(|jdk| {
        let jvm = trouble(jdk, "", "finalizers");
        jvm.until_idle();
        assert_eq!(
            jvm.rsa("jmap -finalizerinfo").ok().replace("\n\n", "\n").trim(),
            jvm.jcmd("GC.finalizer_info").trim()
        );
        assert_eq!(
            jvm.rsa("jmap -finalizerinfo --json").json()["classes"][0],
            serde_json::json!({"name": "Trouble$Finalizable", "instances": 7})
        );

        let jvm = start(jdk, "");
        let rows = |table: &str| {
            let rows = table
                .lines()
                .map(|line| line.split_whitespace().collect::<Vec<_>>())
                .filter(|row| row.len() > 6 && row[0].starts_with("0x"));
            rows.map(|row| [&row[..4], &row[6..]].concat().join(" ")).collect::<std::collections::BTreeSet<_>>()
        };
        let theirs = rows(&jvm.jcmd("VM.classloader_stats"));
        for line in ["jmap -clstats PID", "jcmd PID VM.classloader_stats"] {
            assert_eq!(rows(&crate::toolbox::line(&jvm, line).ok()), theirs);
        }
        assert!(jvm.rsa("jmap -clstats --json").json()["loaders"].as_array().unwrap().len() >= theirs.len());
    });
}
