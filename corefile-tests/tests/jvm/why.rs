//! `rsa why`: each kind of finding, and none for a healthy JVM.

use crate::locks::{stuck_at_safepoint, trouble};
use crate::processes::Group;
use corefile_tests::{Jdk, Ran, RunningJvm, eventually, missing, on_each_jdk, rsa, run, with_natives};
use serde_json::Value;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

fn kinds(ran: &Ran) -> Vec<String> {
    ran.json()["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["kind"].as_str().unwrap().to_owned())
        .collect()
}

/// Asserts that there is a finding of this kind with exactly these causes, and returns it.
#[track_caller]
pub fn assert_finding(ran: &Ran, kind: &str, threads: &[&str]) -> Value {
    let has_threads = |finding: &Value| {
        let mut names: Vec<&str> =
            finding["threads"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()).collect();
        names.sort_unstable();
        names == threads
    };
    let found = ran.json()["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["kind"] == kind && has_threads(finding))
        .cloned();
    found.unwrap_or_else(|| panic!("no {kind} of {threads:?} among {:?}\n{}\n{:.1500}", kinds(ran), ran.err, ran.out))
}

fn says(finding: &Value, words: &[&str]) {
    assert!(
        words.iter().all(|word| finding.to_string().contains(word)),
        "expected {words:?} in {:.1500}",
        finding.to_string()
    );
}

#[test]
fn troubles_with_locks_are_found_on_a_process_and_a_core() {
    on_each_jdk(|jdk| {
        let mut jvm = trouble(jdk, "", "deadlock");
        for command in ["class-init", "contention", "pool", "idle-pool"] {
            jvm.ask(command);
        }
        jvm.until_idle();
        let text = jvm.rsa("why").ok();
        assert!(
            text.lines().count() < 70
                && !text.contains('\x1b')
                && text.contains(&format!("Next: rsa jstack {}", jvm.id)),
            "{text}"
        );
        for ran in [
            jvm.rsa("why --json"),
            rsa("why --json", jvm.rsa_core("--threads-only")),
            rsa("why --json", jvm.final_core()),
        ]
        .map(|ran| ran.exits(0))
        {
            assert_eq!(
                kinds(&ran),
                ["deadlock", "deadlock", "deadlock", "class-init-deadlock", "pool-blocked", "lock-contention"]
            );
            assert_finding(&ran, "deadlock", &["t-mixed-0", "t-mixed-1", "t-mixed-2"]);
            assert_finding(&ran, "class-init-deadlock", &["t-left", "t-right"]);
            says(&assert_finding(&ran, "pool-blocked", &["t-owner"]), &["All 4 threads", "sleeping"]);
            assert_eq!(
                assert_finding(&ran, "lock-contention", &["t-owner"])["stacks"][1]["threads"].as_array().unwrap().len(),
                6
            );
        }
    });
}

#[test]
fn a_pool_is_a_finding_only_if_it_can_start_no_task() {
    on_each_jdk(|jdk| {
        let mut jvm = trouble(jdk, "", "slow-tasks");
        jvm.until_idle();
        let (text, place) = (jvm.rsa("why").ok(), "java.util.concurrent.Semaphore.acquire, called from Trouble.");
        assert!(text.contains("Nothing is wrong") && text.contains(place), "{text}");
        jvm.ask("starved-pool");
        jvm.until_idle();
        let threads_only = jvm.rsa_core("--threads-only");
        for ran in [jvm.rsa("why --json"), rsa("why --json", threads_only), rsa("why --json", jvm.final_core())] {
            assert_eq!(kinds(&ran), ["pool-blocked"]);
            says(&assert_finding(&ran, "pool-blocked", &[]), &["All 6 threads", place, "4 more tasks wait"]);
        }
    });
}

#[test]
fn a_safepoint_that_is_not_reached_names_the_thread_that_holds_it_up() {
    on_each_jdk(|jdk| {
        let mut jvm = stuck_at_safepoint(jdk, with_natives(jdk, "Trouble"));
        for ran in [jvm.rsa("why --json"), rsa("why --json", jvm.rsa_core("")), rsa("why --json", jvm.final_core())] {
            assert_eq!(kinds(&ran)[0], "safepoint-blocked");
            says(
                &assert_finding(&ran, "safepoint-blocked", &["t-loop"]),
                &["Trouble.countedLoop", "The VM operation "],
            );
        }
    });
}

#[test]
fn a_crash_has_its_signal_address_thread_and_frames() {
    on_each_jdk(|jdk| {
        if !RunningJvm::kernel_writes_cores() {
            return missing("a core_pattern that writes cores into the working folder").unwrap_or_default();
        }
        let mut jvm = with_natives(jdk, "Trouble").start();
        jvm.tell("crash");
        let core = jvm.core_left();
        says(
            &assert_finding(&rsa("why --json", &core).exits(0), "crash", &["t-crasher"]),
            &["SIGSEGV at address 0x1234", "Java_Trouble_crash", "\"method\":\"crash\""],
        );
        assert!(rsa("jstack -m", &core).ok().contains("<handler of SIGSEGV called>"));
        let log = jvm.path(&format!("hs_err_pid{}.log", jvm.id));
        rsa("why", log).fails_with(&["log of a crash"]);

        let mut jvm = with_natives(jdk, "Trouble").options("-Xmx32m -Xms32m -XX:+CrashOnOutOfMemoryError").start();
        jvm.tell("exhaust");
        let text = rsa("why", jvm.core_left()).ok();
        assert!(
            text.contains("\"t-hog\" crashed with \"OutOfMemory encountered") && text.contains("\tat Trouble.leak"),
            "{text}"
        );
    });
}

#[test]
fn troubles_with_cpu_and_memory_are_found() {
    on_each_jdk(|jdk| {
        says(
            &assert_finding(&trouble(jdk, "", "spin").rsa("why --json"), "cpu-burn", &["t-spinner"]),
            &["Trouble.spin"],
        );
        let full = trouble(jdk, "-XX:+UseG1GC -Xmx64m -Xms64m", "leak");
        says(
            &assert_finding(&full.rsa("why --json"), "heap-full", &[]),
            &["instances of Trouble$Leaked", "--path-to-root"],
        );
        let wasteful = trouble(jdk, "-XX:+UseG1GC -Xmx64m -Xms64m", "large-leak");
        says(&assert_finding(&wasteful.rsa("why --json"), "heap-full", &[]), &["takes whole regions"]);
        says(
            &assert_finding(
                &trouble(jdk, "-XX:MaxMetaspaceSize=24m", "metaspace").rsa("why --json"),
                "metaspace-full",
                &[],
            ),
            &["PluginLoader"],
        );
        let collecting = trouble(jdk, "-XX:+UseSerialGC", "full-collections");
        says(&assert_finding(&collecting.rsa("why --json"), "gc-thrashing", &[]), &["System.gc()", "Objects$Garbage"]);
        eventually("a collection is caught", || {
            collecting.while_stopped(|| kinds(&collecting.rsa("why --json")).contains(&"vm-operation".into()))
        });
    });
}

#[test]
fn states_of_the_process_and_its_container_are_found() {
    let jdk = Jdk::newest();
    let jvm = trouble(jdk, "", "uninterruptible");
    eventually("the thread sleeps", || jvm.thread_states().contains(&'D'));
    assert_finding(&jvm.rsa("why --json"), "uninterruptible-sleep", &["t-stuck"]);
    let jvm = trouble(jdk, "", "ping");
    assert_eq!(kinds(&jvm.while_stopped(|| jvm.rsa("why --json"))), ["stopped"]);

    if let Some(group) = Group::new("cpu") {
        group.set(&[("cpu.max", "10000 50000"), ("cpu.cfs_period_us", "50000"), ("cpu.cfs_quota_us", "10000")]);
        jvm.ask("spin");
        group.add(jvm.id);
        says(&assert_finding(&jvm.rsa("why --json"), "container-throttled", &[]), &["0.20 cores"]);
    }
    if let Some(group) = Group::new("memory") {
        let jvm = group.launch(jdk.launch("Idle").options("-XX:+AlwaysPreTouch"));
        let limit = (group.charged() * 21 / 20).to_string();
        group.set(&[("memory.max", &limit), ("memory.limit_in_bytes", &limit)]);
        assert_finding(&jvm.rsa("why --json"), "container-memory", &[]);
    }
}

#[test]
fn an_idle_jvm_has_no_finding() {
    on_each_jdk(|jdk| {
        let mut jvm = trouble(jdk, "", "idle-pool");
        assert!(jvm.rsa("why").ok().contains("Nothing is wrong"));
        assert_eq!(kinds(&rsa("why --json", jvm.final_core()).exits(0)), [""; 0]);
    });
}

/// Asserts that a server on `port` has no finding, idle or while four clients fetch its front page.
fn assert_healthy(jvm: &RunningJvm, port: u16) {
    let fetch = || {
        let mut socket = TcpStream::connect(("127.0.0.1", port)).ok()?;
        socket.write_all(b"GET / HTTP/1.0\r\nHost: localhost\r\nConnection: close\r\n\r\n").ok()?;
        let mut start = [0; 12];
        socket.read_exact(&mut start).ok().filter(|()| start.starts_with(b"HTTP/1."))
    };
    eventually("the server answers", || fetch().is_some());
    assert_eq!(kinds(&jvm.rsa("why --json").exits(0)), [""; 0]);
    let is_done = AtomicBool::new(false);
    let found: Vec<String> = std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (0..5000)
                    .take_while(|_| !is_done.load(Ordering::Relaxed))
                    .for_each(|_| std::thread::sleep(std::time::Duration::from_millis(fetch().map_or(10, |_| 2))))
            });
        }
        let found = (0..5).flat_map(|_| kinds(&jvm.rsa("why --json"))).collect();
        is_done.store(true, Ordering::Relaxed);
        found
    });
    assert_eq!(found, [""; 0]);
}

#[test]
fn real_servers_under_ordinary_load_have_no_finding() {
    let (jdk, free_port) = (Jdk::newest(), || TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    if let Some(jar) = Some("/usr/share/java/h2.jar").filter(|jar| Path::new(jar).exists()).or_else(|| missing("H2")) {
        let (port, mut java) = (free_port(), jdk.tool("java"));
        java.args([
            "-Dh2.bindAddress=127.0.0.1",
            "-Duser.home=.",
            "-cp",
            jar,
            "org.h2.tools.Server",
            "-web",
            "-webPort",
            &port.to_string(),
        ]);
        assert_healthy(&RunningJvm::spawn(jdk, java), port);
    }
    if let Some(home) =
        Some("/usr/share/tomcat10").filter(|home| Path::new(home).exists()).or_else(|| missing("Tomcat"))
    {
        let (port, base, mut java) = (free_port(), tempfile::tempdir().unwrap(), jdk.tool("java"));
        run(std::process::Command::new("mkdir").args(["-p", "conf", "webapps/ROOT"]).current_dir(&base)).ok();
        let connector = format!(
            "<Connector address='127.0.0.1' port='{port}'/><Engine name='e' defaultHost='localhost'><Host name='localhost' appBase='webapps'/></Engine>"
        );
        std::fs::write(
            base.path().join("conf/server.xml"),
            format!("<Server port='-1'><Service name='s'>{connector}</Service></Server>"),
        )
        .unwrap();
        java.arg(format!("-Dcatalina.home={home}"))
            .arg(format!("-Dcatalina.base={}", base.path().display()))
            .arg("-Djava.util.logging.config.file=/dev/null");
        java.args([
            "-cp",
            &format!("{home}/bin/bootstrap.jar:{home}/bin/tomcat-juli.jar"),
            "org.apache.catalina.startup.Bootstrap",
            "start",
        ]);
        assert_healthy(&RunningJvm::spawn(jdk, java), port);
    }
}
