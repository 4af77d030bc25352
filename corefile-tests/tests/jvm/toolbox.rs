//! jps, jstat, jsnap, jinfo, jcmd and dynamic attach, against each JDK's own.

use crate::histogram;
use crate::locks::{stuck_at_safepoint, trouble};
use corefile_tests::{
    Jdk, RunningJvm, compile_c, eventually, on_each_jdk, rsa, rsa_command, rsa_path, run, with_natives,
};
use std::collections::BTreeSet;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

pub fn line(jvm: &RunningJvm, line: &str) -> corefile_tests::Ran {
    run(&mut rsa_command(&line.replace("PID", &jvm.pid()), &[]))
}

/// The lines, without their order and their padding.
fn lines(text: &str) -> BTreeSet<String> {
    text.lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect()
}

#[track_caller]
fn assert_same_lines(ours: &str, theirs: &str) {
    let (ours, theirs) = (lines(ours), lines(theirs));
    assert!(
        ours == theirs,
        "only rsa: {:#?}\nonly the JVM: {:#?}",
        ours.difference(&theirs).take(6).collect::<Vec<_>>(),
        theirs.difference(&ours).take(6).collect::<Vec<_>>()
    );
}

#[test]
fn jstat_prints_the_jdks_own_columns() {
    on_each_jdk(|jdk| {
        let options = rsa("jstat", "-options").ok();
        let newest = *jdk
            .collectors()
            .iter()
            .rfind(|collector| collector.contains("ZGC") || collector.contains("MarkSweep"))
            .unwrap();
        for (collector, options) in [
            ("-XX:+UseG1GC", options.lines().collect()),
            ("-XX:+UseParallelGC", vec!["-gcutil"]),
            (newest, vec!["-gc", "-gccause"]),
        ] {
            let jvm = histogram::start(jdk, collector);
            jvm.ask("gc");
            jvm.until_idle();
            jvm.while_stopped(|| {
                for option in &options {
                    assert_eq!(jvm.rsa(&format!("jstat {option}")).ok(), jvm.tool(&format!("jstat {option} PID")));
                }
                assert_eq!(line(&jvm, "jstat -class -h2 PID 1ms 5").ok(), jvm.tool("jstat -class -h2 PID 1ms 5"));
                let (ours, theirs) = (jvm.rsa("jstat -gcnew -t").ok(), jvm.tool("jstat -gcnew -t PID"));
                assert_eq!(ours.lines().next(), theirs.lines().next());
                let counters = |text: &str| {
                    text.lines()
                        .filter(|line| line.contains('=') && !line.contains("hrt.ticks"))
                        .collect::<Vec<_>>()
                        .join("\n")
                };
                assert_same_lines(&counters(&jvm.rsa("jsnap").ok()), &counters(&jvm.jcmd("PerfCounter.print")));
            });
        }
    });
}

#[test]
fn jvms_without_shared_counters_are_found_and_read() {
    on_each_jdk(|jdk| {
        let [plain, private, none] = ["-Dx=y", "-XX:+PerfDisableSharedMem", "-XX:-UsePerfData"]
            .map(|option| jdk.launch("Idle one two").options(option).start());
        let row = |text: &str, jvm: &RunningJvm| {
            text.lines().find(|row| row.starts_with(&format!("{} ", jvm.id))).map(str::to_owned)
        };
        for options in ["-m", "-mlv"] {
            assert_eq!(row(&rsa("jps", options).ok(), &plain), row(&plain.tool(&format!("jps {options}")), &plain));
        }
        let listed = rsa("jps", "-mv").ok();
        assert!(
            row(&listed, &private).unwrap().contains(" Idle one two -XX:")
                && row(&listed, &none).unwrap().ends_with("-XX:-UsePerfData")
        );
        private.ask("gc");
        assert!(line(&private, "jstat -gccause --json PID 1 2").exits(0).json()["samples"][1]["LGCC"] == "System.gc()");
        none.rsa("jstat -gc").fails_with(&["-XX:-UsePerfData"]);
        assert!(
            line(&none, "jcmd PID VM.uptime --json").exits(0).json()["uptime_seconds"]
                .as_f64()
                .is_some_and(|seconds| (0.0..60.0).contains(&seconds))
        );
        // A JVM that is killed leaves its file of counters behind.
        plain.signal(nix::sys::signal::Signal::SIGKILL);
        eventually("the stale file is ignored", || row(&rsa("jps", "-l").ok(), &plain).is_none());
    });
}

#[test]
fn diagnostic_commands_say_what_the_jvm_says() {
    on_each_jdk(|jdk| {
        let jvm = histogram::start(jdk, "-XX:+UseG1GC -Dodd=é:=#\\!");
        let core = jvm.rsa_core("");
        let mut commands = vec!["VM.version", "VM.command_line", "VM.flags", "VM.flags -all", "VM.system_properties"];
        commands.extend(
            (jdk.release >= 9)
                .then_some([
                    "VM.class_hierarchy",
                    "VM.class_hierarchy -i -s java.util.AbstractList",
                    "Compiler.codelist",
                ])
                .into_iter()
                .flatten(),
        );
        commands.extend((jdk.release >= 11).then_some("VM.classloaders"));
        // The first time, the JVM sets a property in order to print the date.
        jvm.jcmd("VM.system_properties");
        for command in commands {
            let theirs = jvm.jcmd(command);
            let ours = line(&jvm, &format!("jcmd -F PID {command}")).ok();
            // The order of siblings is the JVM's own affair, and so are hashes in names.
            let plain = |text: &str| {
                text.lines()
                    .filter(|line| jdk.release > 10 || !line.contains("Lambda"))
                    .map(|line| line.trim_start_matches(['|', ' ']))
                    .collect::<Vec<_>>()
                    .join("\n")
            };
            assert_same_lines(&plain(ours.strip_prefix(&format!("{}:\n", jvm.id)).unwrap()), &plain(&theirs));
            assert!(
                run(&mut rsa_command(&format!("jcmd --json {} {command}", core.display()), &[])).exits(0).json()["damage"]
                    == serde_json::json!([])
            );
        }
        let numbers = |text: &str, start: &str| {
            text.lines().filter(|line| line.contains(start)).map(str::to_owned).collect::<Vec<_>>()
        };
        for (command, start) in
            [("VM.dynlibs", "libjvm.so"), ("GC.heap_info", "region size"), ("Compiler.codecache", " bounds")]
                .into_iter()
                .take(if jdk.release >= 9 { 3 } else { 2 })
        {
            assert_eq!(
                numbers(&line(&jvm, &format!("jcmd PID {command}")).ok(), start),
                numbers(&jvm.jcmd(command), start)
            );
        }
        let help = line(&jvm, "jcmd PID help").ok();
        assert!(lines(&help).contains("GC.run through dynamic attach") && help.contains("Thread.print  "));
        line(&jvm, "jcmd -F PID GC.run").fails_with(&["-F"]);
        line(&jvm, "jcmd PID No.such").fails_with(&["Unknown diagnostic command"]);
    });
}

#[test]
fn flags_are_read_and_set() {
    on_each_jdk(|jdk| {
        let jvm = jdk.launch("Idle").start();
        for (change, flag) in [
            ("+HeapDumpOnOutOfMemoryError", "HeapDumpOnOutOfMemoryError"),
            ("-HeapDumpOnOutOfMemoryError", "HeapDumpOnOutOfMemoryError"),
            ("HeapDumpPath=/x/y", "HeapDumpPath"),
        ] {
            jvm.rsa(&format!("jinfo -flag {change}")).ok();
            assert_eq!(jvm.rsa(&format!("jinfo -F -flag {flag}")).ok(), jvm.tool(&format!("jinfo -flag {flag} PID")));
        }
        assert_eq!(jvm.rsa("jinfo -flag HeapDumpPath --json").json()["flags"][0]["origin"], "attach");
        jvm.rsa("jinfo -flag MaxHeapSize=1").fails_with(&["cannot be changed"]);
        jvm.rsa("jinfo -flag MaxHeapSiz").fails_with(&["did you mean MaxHeapSize"]);
        let all = jvm.rsa("jinfo --json").exits(0).json();
        assert_eq!((&all["command"], &all["properties"]["file.encoding"]), (&"Idle".into(), &"UTF-8".into()));
        if jdk.release >= 9 {
            assert_same_lines(&jvm.rsa("jinfo").ok(), &jvm.tool("jinfo PID"));
        }
    });
}

#[test]
fn all_ten_operations_of_dynamic_attach_work() {
    on_each_jdk(|jdk| {
        let jvm = jdk.launch("Idle").start();
        let attach = |operation: &str| line(&jvm, &format!("attach PID {operation}"));
        let (library, jar, dump) =
            (compile_c("natives", &jdk.home, "libnatives.so"), crate::java_agent(jdk), jvm.path("dump"));
        let operations = [
            ("agentProperties", "sun.java.command=Idle"),
            ("properties", "java.version="),
            ("threaddump -l", "Locked ownable"),
            ("inspectheap -all", "Total"),
            ("datadump", ""),
            ("setflag MaxHeapFreeRatio 77", ""),
            ("printflag MaxHeapFreeRatio", "=77"),
            ("jcmd VM.flags -all", "[Global flags]"),
            (&format!("dumpheap {}", dump.display()), "created"),
        ];
        for (operation, words) in operations {
            assert!(attach(operation).ok().contains(words), "{operation}");
        }
        attach(&format!("load {} true a b", library.display())).ok();
        assert_eq!(jvm.expect("agent"), "a b");
        attach(&format!("load instrument false {}=c", jar.display())).ok();
        assert_eq!(jvm.expect("agent"), "c");
        for failing in [
            &format!("load {} true fail", library.display()),
            "load /no/such.so true",
            &format!("dumpheap {}", dump.display()),
            "setflag NoSuch 1",
            "printflag NoSuch",
        ] {
            attach(failing).fails_with(&["could not do that"]);
        }
        assert!(!Path::new(&format!("/tmp/.attach_pid{}", jvm.id)).exists());
    });
}

#[test]
fn the_handshake_is_never_sent_where_it_would_kill() {
    on_each_jdk(|jdk| {
        let reduced = jdk.launch("Idle").options("-Xrs").start();
        // With -Xrs the JVM listens from the start, until something cleans /tmp.
        eventually("the socket is removed", || std::fs::remove_file(format!("/tmp/.java_pid{}", reduced.id)).is_ok());
        let disabled = jdk.launch("Idle").options("-XX:+DisableAttachMechanism").start();
        for (jvm, words) in [
            (&reduced, "would kill it"),
            (&trouble(jdk, "", "reset-quit"), "would kill it"),
            (&disabled, "DisableAttachMechanism"),
        ] {
            line(jvm, "attach PID properties").fails_with(&[words, "-F"]);
            jvm.ask("ping");
        }
    });
}

#[test]
fn a_jvm_that_does_not_answer_and_a_socket_of_another_process_are_refused() {
    let jdk = Jdk::newest();
    let stuck = stuck_at_safepoint(jdk, with_natives(jdk, "Trouble"));
    line(&stuck, "attach --wait 300ms PID threaddump").fails_with(&["rsa jstack -F"]);
    assert!(!Path::new(&format!("/tmp/.attach_pid{}", stuck.id)).exists());
    // These fill the backlog of its socket.
    for _ in 0..10 {
        line(&stuck, "attach --wait 10ms PID threaddump").fails_with(&["rsa jstack -F"]);
    }
    assert!(line(&stuck, "jcmd PID Thread.print").ok().contains("countedLoop"));

    let jvm = jdk.launch("Idle").start();
    let _stand_in = UnixListener::bind(format!("/tmp/.java_pid{}", jvm.id)).unwrap();
    line(&jvm, "attach PID properties").fails_with(&["served by another process"]);
}

#[test]
fn links_take_the_arguments_of_the_tools_that_they_are_named_after() {
    let jvm = Jdk::newest().launch("Redefined$Unique").start();
    let lines = [
        ("jstack -l PID", "Locked ownable"),
        ("jmap -J-Xmx1g -histo:live PID", "Total"),
        ("jinfo -sysprops PID", "java.home="),
        ("jps -l", "Redefined$Unique"),
        ("jstat -gcutil PID", "YGCT"),
        ("jcmd Redefined$Uniq VM.version", "JDK "),
        ("jcmd -l", "Redefined$Unique"),
        ("jattach PID printflag UseTLAB", "+UseTLAB"),
        ("jhsdb jstack --mixed --locks --pid PID", "(libjvm.so)"),
        ("jhsdb jmap --heap --pid PID", "Heap Usage"),
        ("jhsdb jmap --histo --pid PID", "Total"),
        ("jhsdb jmap --binaryheap --dumpfile x.bin --pid PID", "created"),
        ("jhsdb jinfo --flags --pid PID", "-XX:"),
        ("jhsdb jsnap --all --pid PID", "sun.gc."),
    ];
    for (line, words) in lines {
        let (tool, arguments) = line.split_once(' ').unwrap();
        std::os::unix::fs::symlink(rsa_path(), jvm.path(tool)).ok();
        assert!(
            run(Command::new(jvm.path(tool))
                .args(arguments.replace("PID", &jvm.pid()).split(' '))
                .current_dir(jvm.path("")))
            .ok()
            .contains(words),
            "{line}"
        );
    }
}
