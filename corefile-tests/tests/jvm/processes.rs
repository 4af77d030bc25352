//! Processes as they are deployed, and those that cannot be read.

use crate::cores::copy_of;
use crate::locks::{stuck_at_safepoint, trouble};
use crate::resting;
use corefile_tests::dump::{assert_same_entries, entry};
use corefile_tests::{
    Jdk, Launch, Ran, RunningJvm, compile_c, eventually, missing, on_each_jdk, rsa, rsa_command, rsa_path, run, source,
    with_natives,
};
use sa_core::target::procfs::{self, Status};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const NOBODY: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

/// Namespaces, other users and control groups need root.
pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root() || missing("root's rights").unwrap_or(false)
}

/// A child of the test's own control group, which is removed when this is dropped.
pub struct Group(PathBuf);

impl Group {
    /// In the v1 hierarchy of `controller`, or else in the unified one, which the empty name asks for.
    pub fn new(controller: &str) -> Option<Self> {
        let memberships = procfs::text("/proc/self/cgroup").unwrap();
        let own = |name: &str| {
            memberships.lines().find_map(|line| {
                line.split_once(':')?
                    .1
                    .split_once(":/")
                    .filter(|(names, _)| names.split(',').any(|known| known == name))
            })
        };
        let (mount, group) = match own(controller).filter(|_| !controller.is_empty()) {
            Some((names, group)) => (Path::new("/sys/fs/cgroup").join(names), group),
            None => (
                ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"]
                    .map(PathBuf::from)
                    .into_iter()
                    .find(|mount| mount.join("cgroup.controllers").exists())?,
                own("")?.1,
            ),
        };
        let folder = mount.join(group).join(format!("rsa-test-{}-{}", std::process::id(), fastrand::u32(..)));
        std::fs::create_dir(&folder)
            .ok()
            .map(|()| Self(folder))
            .or_else(|| missing("the right to make a control group"))
    }

    /// Writes those of the files that this version of control groups has.
    pub fn set(&self, values: &[(&str, &str)]) {
        let existing: Vec<_> = values.iter().filter(|(name, _)| self.0.join(name).exists()).collect();
        assert!(!existing.is_empty());
        existing.into_iter().for_each(|(name, value)| std::fs::write(self.0.join(name), value).unwrap());
    }

    pub fn add(&self, pid: i32) {
        self.set(&[("cgroup.procs", &pid.to_string())]);
    }

    pub fn launch(&self, launch: Launch) -> RunningJvm {
        launch.through(&["sh", "-c", "echo $$ > \"$0/cgroup.procs\" && exec \"$@\"", self.0.to_str().unwrap()]).start()
    }

    pub fn charged(&self) -> u64 {
        ["memory.current", "memory.usage_in_bytes"]
            .iter()
            .find_map(|name| procfs::text(self.0.join(name)).ok()?.trim().parse().ok())
            .unwrap()
    }

    fn freeze(&self, is_frozen: bool) {
        self.set(&[
            ("freezer.state", if is_frozen { "FROZEN" } else { "THAWED" }),
            ("cgroup.freeze", if is_frozen { "1" } else { "0" }),
        ]);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        for (name, thawed) in [("freezer.state", "THAWED"), ("cgroup.freeze", "0")] {
            std::fs::write(self.0.join(name), thawed).ok();
        }
        for pid in procfs::text(self.0.join("cgroup.procs")).unwrap_or_default().lines() {
            std::fs::write(self.0.with_file_name("cgroup.procs"), pid).ok();
        }
        std::fs::remove_dir(&self.0).ok();
    }
}

/// A folder that every user can read, with copies of the JDK, the test programs and rsa.
pub struct Shared(tempfile::TempDir, Jdk);

impl Shared {
    pub fn new(jdk: &Jdk) -> Self {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        run(Command::new("cp").arg("-r").arg(jdk.classes()).arg(folder.path().join("classes"))).ok();
        run(Command::new("sh")
            .args(["-c", "cp -al \"$0\" \"$1\" 2>/dev/null || cp -aT \"$0\" \"$1\""])
            .arg(&jdk.home)
            .arg(folder.path().join("jdk")))
        .ok();
        std::fs::copy(rsa_path(), folder.path().join("rsa")).unwrap();
        run(Command::new("chmod").arg("755").arg(folder.path())).ok();
        let copy = Jdk { home: folder.path().join("jdk"), ..jdk.clone() };
        Self(folder, copy)
    }

    /// An idle JVM, started through `wrapper`.
    pub fn start(&self, wrapper: &[&str]) -> RunningJvm {
        self.1.launch("Idle").class_path(self.0.path().join("classes")).through(wrapper).start()
    }

    pub fn rsa(&self, wrapper: &[&str], line: &str) -> Ran {
        run(Command::new(wrapper[0])
            .args(&wrapper[1..])
            .arg(self.0.path().join("rsa"))
            .args(line.split(' '))
            .current_dir("/"))
    }
}

#[test]
fn a_jvm_in_a_container_is_read_from_the_host_and_from_a_sidecar() {
    on_each_jdk(|jdk| {
        if !is_root() {
            return;
        }
        let shared = Shared::new(jdk);
        // It is PID 1, has a /tmp and a user namespace of its own, and belongs to another user.
        let mount = "mount -t tmpfs none /tmp && cd /tmp && exec \"$@\"";
        let container = [
            "unshare",
            "--user",
            "--map-root-user",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            mount,
            "-",
        ];
        let jvm = shared.start(&[&NOBODY[..], &container].concat());
        assert_eq!(Status::of(jvm.id).unwrap().inner_id(), Some(1));
        let theirs = rsa(&format!("attach {}", jvm.id), "threaddump").ok();
        let sidecar = ["nsenter", "--target", &jvm.pid(), "--pid", "unshare", "--mount-proc"];
        for ours in
            [jvm.rsa("jstack -F").ok(), shared.rsa(&sidecar, "jstack -F 1").ok(), rsa("jstack", jvm.rsa_core("")).ok()]
        {
            ["main", "Finalizer", "VM Periodic"]
                .iter()
                .for_each(|name| assert_same_entries(&ours, &theirs, name, jdk.release, false));
        }
        assert_same_entries(&rsa("jstack", jvm.gdb_core()).ok(), &theirs, "main", jdk.release, true);
        assert!(
            rsa("jps", "-l").ok().contains(&format!("{} Idle\n", jvm.id)) && jvm.rsa("jstat -gc").ok().contains("S0C")
        );
        assert_eq!(shared.rsa(&sidecar, "jps").ok(), "1 Idle\n");
        assert!(shared.rsa(&sidecar, "jcmd 1 GC.run").ok().starts_with("1:"));
        assert!(!Path::new(&format!("/proc/{}/root/tmp/.attach_pid1", jvm.id)).exists());
    });
}

#[test]
fn a_sidecar_sees_the_limits_of_the_jvms_container() {
    let Some((group, beside)) = is_root().then(|| Group::new("memory").zip(Group::new("memory"))).flatten() else {
        return;
    };
    // Each container has a namespace that starts at its own group, and that group mounted where the hierarchy was.
    let enter = "echo $$ > \"$0/cgroup.procs\" && exec unshare --cgroup --mount sh -c \
        'to=/sys/fs/cgroup/memory; [ -d $to ] || to=/sys/fs/cgroup; mount --bind \"$0\" $to && exec \"$@\"' \"$0\" \"$@\"";
    let launch = Jdk::newest().launch("Idle").options("-XX:+AlwaysPreTouch");
    let jvm = launch.through(&["sh", "-c", enter, group.0.to_str().unwrap()]).start();
    let limit = (group.charged() * 21 / 20).to_string();
    group.set(&[("memory.max", &limit), ("memory.limit_in_bytes", &limit)]);
    let ran =
        run(Command::new("sh").args(["-c", enter]).arg(&beside.0).arg(rsa_path()).args(["why", "--json", &jvm.pid()]));
    crate::why::assert_finding(&ran, "container-memory", &[]);
}

#[test]
fn the_static_binary_needs_only_proc() {
    let binary = Some(source("../dist/bin/rsa")).filter(|binary| binary.exists());
    let Some(binary) = binary.or_else(|| missing("the output of scripts/release")).filter(|_| is_root()) else {
        return;
    };
    let (jvm, root) = (trouble(Jdk::newest(), "", "deadlock"), tempfile::tempdir().unwrap());
    std::fs::copy(binary, root.path().join("rsa")).unwrap();
    std::fs::create_dir(root.path().join("proc")).unwrap();
    let inside = |line: &str| {
        let script = format!("mount --rbind /proc \"$0/proc\" && exec chroot \"$0\" /rsa {line}");
        run(Command::new("unshare").args(["--mount", "sh", "-c", &script]).arg(root.path())).ok()
    };
    assert!(inside(&format!("jstack -F {}", jvm.id)).contains("Found 3 deadlocks"));
    assert!(inside(&format!("attach {} properties", jvm.id)).contains("java.home="));
    inside(&format!("gcore -o /core {}", jvm.id));
    assert!(inside("jmap -histo:live /core").contains("ReentrantLock"));
}

#[test]
fn a_stripped_library_gets_its_names_from_a_debug_file() {
    let (jdk, folder) = (Jdk::newest(), tempfile::tempdir().unwrap());
    let (library, whole) = (folder.path().join("libnatives.so"), compile_c("natives", &jdk.home, "libnatives.so"));
    run(Command::new("strip").arg("-o").arg(&library).arg(&whole)).ok();
    let notes = run(Command::new("readelf").arg("-n").arg(&library)).ok();
    let (prefix, rest) = notes.split_once("Build ID: ").unwrap().1.lines().next().unwrap().split_at(2);
    let debug_file = folder.path().join(format!("usr/lib/debug/.build-id/{prefix}/{rest}.debug"));
    std::fs::create_dir_all(debug_file.parent().unwrap()).unwrap();
    // The new name can only come from this file.
    let renaming = "--redefine-sym=Java_Trouble_sleepUninterruptibly=only_in_the_debug_file";
    run(Command::new("objcopy").args(["--only-keep-debug", renaming]).arg(&whole).arg(&debug_file)).ok();
    let jvm = jdk.launch(&format!("Trouble {}", library.display())).start();
    let symbols = run(Command::new("nm").arg("-D").arg(&library)).ok();
    let offset =
        symbols.lines().find(|line| line.ends_with("sleepUninterruptibly")).unwrap().split(' ').next().unwrap();
    let maps = procfs::text(format!("/proc/{}/maps", jvm.id)).unwrap();
    let base = maps.lines().find(|line| line.ends_with("libnatives.so")).unwrap().split('-').next().unwrap();
    let address = format!("{:#x}", [base, offset].map(|hex| u64::from_str_radix(hex, 16).unwrap()).iter().sum::<u64>());
    let ran = run(&mut rsa_command("inspect --sysroot", &[&folder.path(), &jvm.rsa_core(""), &address]));
    assert!(ran.ok().contains("only_in_the_debug_file"));
}

#[test]
fn libjvm_may_be_stripped_deleted_or_replaced() {
    on_each_jdk(|jdk| {
        let folder = tempfile::tempdir().unwrap();
        let copy = copy_of(jdk, folder.path().join("jdk"));
        run(Command::new("strip").arg(copy.libjvm())).ok();
        let jvm = resting::start(&copy, "-Xshare:off");
        let theirs = jvm.tool("jstack PID");
        let stuck = stuck_at_safepoint(jdk, with_natives(&copy, "Trouble").options("-Xshare:off"));
        crate::why::assert_finding(&stuck.rsa("why --json"), "safepoint-blocked", &["t-loop"]);
        drop(stuck);
        let library = copy.libjvm();
        for change in ["true", "rm \"$0\"", "cp /bin/sh \"$0\""] {
            run(Command::new("sh").args(["-c", change]).arg(&library)).ok();
            ["t-", "VM "]
                .iter()
                .for_each(|prefix| assert_same_entries(&jvm.rsa("jstack").ok(), &theirs, prefix, jdk.release, false));
            assert!(entry(&jvm.rsa("jstack -m").ok(), "t-native-callback").contains("libjvm.so+0x"));
            assert!(jvm.rsa("jmap -histo:live").ok().contains("Resting$Shape"));
        }
    });
}

#[test]
fn a_jvm_that_a_c_program_embeds_is_read() {
    on_each_jdk(|jdk| {
        let mut host = Command::new(compile_c("embedder", &jdk.home, "embedder"));
        host.arg(jdk.libjvm())
            .arg(format!("-Djava.class.path={}", jdk.classes().display()))
            .env("LD_LIBRARY_PATH", jdk.home.join("lib"));
        let jvm = RunningJvm::spawn(jdk, host);
        jvm.expect("loaded");
        rsa(&format!("attach {}", jvm.id), "properties").fails_with(&["could kill"]);
        jvm.rsa("jstack").fails_with(&["still starting", "try again"]);
        jvm.tell("");
        jvm.expect("ready");
        // The program's first thread has ended by now.
        eventually("the first thread has ended", || Status::of(jvm.id).unwrap().is_dead());
        assert!(entry(&jvm.rsa("jstack").ok(), "main").contains("Idle.main"));
        assert!(entry(&rsa("jstack -m", jvm.rsa_core("")).ok(), "main").contains("run_java+"));
        assert!(rsa("jps", "-q").ok().contains(&format!("{}\n", jvm.id)));
    });
}

#[test]
fn a_frozen_jvm_is_read_and_stays_frozen() {
    for controller in ["freezer", ""] {
        let Some(group) = Group::new(controller) else { continue };
        let jvm = trouble(Jdk::newest(), "", "spin");
        group.add(jvm.id);
        group.freeze(true);
        eventually("the JVM is frozen", || !jvm.thread_states().contains(&'R'));
        let [dump, histogram, why] = ["jstack", "jmap -histo", "why --json"].map(|line| jvm.rsa(line));
        let attached = rsa(&format!("attach {}", jvm.id), "properties");
        let is_still_frozen = !jvm.thread_states().contains(&'R');
        group.freeze(false);
        assert!(
            entry(&dump.ok(), "t-spinner").contains("Trouble.spin")
                && histogram.ok().contains("Total")
                && is_still_frozen
        );
        crate::why::assert_finding(&why, "frozen", &[]);
        attached.fails_with(&["frozen"]);
        jvm.ask("ping");
    }
}

#[test]
fn a_thread_in_uninterruptible_sleep_neither_hangs_rsa_nor_stays_stopped() {
    let jvm = trouble(Jdk::newest(), "", "uninterruptible");
    eventually("the thread sleeps", || jvm.thread_states().contains(&'D'));
    let ran = jvm.rsa("jstack").exits(0);
    assert!(
        jvm.thread_states().contains(&'D')
            && entry(&ran.out, "t-stuck").contains("sleepUninterruptibly")
            && ran.err.contains("uninterruptible")
    );
    eventually("the thread has ended", || !jvm.rsa("jstack").out.contains("t-stuck"));
    assert!(jvm.runs());
}

#[test]
fn a_jvm_that_a_debugger_holds_is_read_without_a_stop() {
    let jvm = trouble(Jdk::newest(), "", "spin");
    let mut gdb = Command::new("gdb")
        .args(["-nx", "-q", "--readnever", "-p", &jvm.pid()])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("gdb holds the JVM", || jvm.thread_states().iter().all(|&state| state == 't'));
    let ran = jvm.rsa("jstack").exits(0);
    assert!(
        entry(&ran.out, "t-spinner").contains("Trouble.spin")
            && ran.err.contains(&format!("process {} is already tracing", gdb.id()))
    );
    crate::why::assert_finding(&jvm.rsa("why --json"), "traced", &[]);
    drop(gdb.stdin.take());
    gdb.wait().unwrap();
    jvm.ask("ping");
}

#[test]
fn denied_ptrace_names_its_cause_and_falls_back_where_that_is_harmless() {
    let jdk = Jdk::newest();
    let (jvm, filter) = (jdk.launch("Idle").start(), compile_c("no_ptrace", &jdk.home, "no_ptrace"));
    let denied =
        |line: &str| run(Command::new(&filter).arg(rsa_path()).args(line.replace("PID", &jvm.pid()).split(' ')));
    for (line, words) in [
        ("jstack -l PID", "Idle.main"),
        ("jmap -histo PID", "Total"),
        ("jinfo PID", "java_command: Idle"),
        ("jcmd PID VM.version", "JDK "),
    ] {
        let ran = denied(line).exits(0);
        assert!(ran.out.contains(words) && ran.err.contains("dynamic attach"), "{line}");
    }
    for line in [
        "jstack -F PID",
        "jstack -m PID",
        "jstack --json PID",
        "jstack --virtual PID",
        "jmap -histo:live PID",
        "jmap -dump:file=/dev/shm/rsa-none PID",
        "jcmd PID GC.class_histogram",
        "why PID",
    ] {
        denied(line).fails_with(&["cannot read process", "help: sudo "]);
    }
    assert!(
        denied("jstat -gcutil PID")
            .ok()
            .lines()
            .nth(1)
            .unwrap()
            .split_whitespace()
            .skip(6)
            .step_by(2)
            .take(2)
            .all(|count| count == "0")
    );
    if is_root() {
        let shared = Shared::new(jdk);
        shared.rsa(&NOBODY, &format!("jstack {}", jvm.id)).fails_with(&["another user", "help: sudo "]);
        let other = shared.start(&NOBODY);
        shared
            .rsa(&["setpriv", "--bounding-set=-sys_ptrace"], &format!("jstack -F {}", other.id))
            .fails_with(&["CAP_SYS_PTRACE"]);
        assert!(shared.rsa(&NOBODY, &format!("jstack -F {}", other.id)).ok().contains("Idle.main"));
    }
}

#[test]
fn what_is_no_hotspot_jvm_is_refused_and_not_signalled() {
    let jdk = Jdk::newest();
    rsa("jstack", "4194999").fails_with(&["no process 4194999", "rsa jps"]);
    for (name, words) in
        [("libother.so", "not a HotSpot JVM"), ("libj9vm29.so", "OpenJ9"), ("libnative-image.so", "native image")]
    {
        let mut cat = Command::new("cat");
        cat.env(
            "LD_PRELOAD",
            compile_c(if name.contains("image") { "native_image" } else { "natives" }, &jdk.home, name),
        );
        let process = RunningJvm::spawn(jdk, cat);
        process.tell("ready");
        process.expect("ready");
        process.rsa("jmap -histo").fails_with(&[words, "help: "]);
        rsa("jstack", process.gdb_core()).fails_with(&[words]);
        rsa(&format!("attach {}", process.id), "properties").fails_with(&["help: "]);
        assert!(process.runs());
    }
}

#[test]
fn a_jvm_that_starts_or_exits_meanwhile_gets_an_answer_or_one_message() {
    let mut random = fastrand::Rng::with_seed(1);
    on_each_jdk(|jdk| {
        let jvm = jdk.launch("Idle").spawn();
        eventually("the JVM can be read", || {
            let ran = jvm.rsa("jstack");
            assert!(
                matches!(ran.status, Some(0 | 3))
                    || ["still starting", "just been started"].iter().any(|words| ran.err.contains(words)),
                "{}",
                ran.err
            );
            ran.out.contains("Idle.main")
        });
    });
    for _ in 0..10 {
        let jvm = Jdk::newest().launch("Idle").start();
        let child = rsa_command("jmap -histo:live", &[&jvm.pid()])
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..20_000)));
        jvm.signal(nix::sys::signal::Signal::SIGKILL);
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.success()
                || (output.status.code() == Some(1)
                    && output.stderr.starts_with(format!("rsa: process {} has exited", jvm.id).as_bytes())),
            "{output:?}"
        );
    }
}
