//! Whatever happens to rsa, the JVM runs on as if nothing had.

use corefile_tests::{Jdk, RunningJvm, eventually, rsa_command, with_natives};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sa_core::target::procfs::Status;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

const TIMES: usize = 1000;

fn checked() -> RunningJvm {
    with_natives(Jdk::newest(), "Checked").options("-XX:TieredStopAtLevel=1").start()
}

#[test]
fn the_jvm_runs_on_whenever_rsa_is_killed_or_suspended() {
    let (jvm, mut random) = (checked(), fastrand::Rng::with_seed(1));
    let start = Instant::now();
    jvm.rsa("jmap -histo").ok();
    let (duration, mut caught) = (start.elapsed().as_micros() as u64, 0);
    for signal in [Signal::SIGKILL, Signal::SIGINT, Signal::SIGTERM, Signal::SIGTSTP].into_iter().cycle().take(TIMES) {
        // The kernel ignores Ctrl-Z for a group that no shell could continue.
        let mut child =
            rsa_command("jmap -histo", &[&jvm.pid()]).process_group(0).stdout(Stdio::null()).spawn().unwrap();
        let (id, pid) = (child.id() as i32, Pid::from_raw(child.id() as i32));
        std::thread::sleep(Duration::from_micros(random.u64(..duration)));
        caught += usize::from(Status::of(jvm.id).unwrap().tracer().is_some());
        kill(pid, signal).unwrap();
        eventually("rsa has stopped or ended", || matches!(Status::of(id).unwrap().state(), 'T' | 'Z'));
        eventually("the JVM runs", || jvm.runs());
        kill(pid, Signal::SIGCONT).unwrap();
        assert!(child.wait().unwrap().success() || signal != Signal::SIGTSTP);
    }
    assert!(caught > TIMES / 20, "only {caught} signals came during a pause");
    assert_eq!(jvm.ask("errors"), "0");
}

#[test]
fn dumps_change_no_result_and_lose_no_signal() {
    let (mut jvm, mut sent) = (checked(), 0);
    for round in 0..TIMES {
        let mut child = rsa_command("jstack", &[&jvm.pid()]).stdout(Stdio::null()).spawn().unwrap();
        while child.try_wait().unwrap().is_none() {
            // Real-time signals are queued, so each must be counted exactly once.
            // SAFETY: the call takes no pointer.
            sent += usize::from(unsafe { libc::kill(jvm.id, libc::SIGRTMIN() + 3) } == 0);
            std::thread::sleep(Duration::from_micros(300));
            if round % 4 == 0 && Status::of(jvm.id).unwrap().tracer().is_some() {
                child.kill().unwrap();
            }
        }
    }
    eventually("all signals are delivered", || jvm.ask("signals").parse::<usize>().unwrap() >= sent);
    assert_eq!([jvm.ask("signals"), jvm.ask("errors")], [sent.to_string(), "0".into()]);

    let opened = sa_core::vm::Jvm::open(sa_core::target::Target::process(jvm.id).unwrap()).unwrap();
    let snapshot = opened.snapshot(&sa_core::vm::Options::default()).unwrap();
    jvm.signal(Signal::SIGTERM);
    drop(snapshot);
    assert_eq!(jvm.wait().code(), Some(143));
}

#[test]
fn a_reader_that_never_reads_or_has_gone_does_not_hold_the_jvm() {
    let jvm = Jdk::newest().launch("Workload collections 0 200").start();
    let mut child = rsa_command("jstack", &[&jvm.pid()]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let writes =
        || sa_core::target::procfs::text(format!("/proc/{}/wchan", child.id())).unwrap().contains("pipe_write");
    eventually("rsa waits for its reader", writes);
    assert!(jvm.runs());
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_limit_on_the_pause_gives_a_partial_answer() {
    let jvm = Jdk::newest().launch("Workload collections 25000000 10").options("-Xmx2g").start();
    let is_partial = |line: &str| {
        // A busy machine can use up a short limit before anything is read.
        let ran = [10, 20, 40, 80]
            .into_iter()
            .map(|millis| jvm.rsa(&format!("{line} --max-pause {millis}ms")))
            .find(|ran| ran.status != Some(1))
            .unwrap();
        ran.status == Some(3) && ran.err.contains("the pause limit ran out") && ran.json()["exactness"] == "partial"
    };
    assert!(is_partial("jmap -histo --json") && is_partial("jmap -histo:live --json") && jvm.runs());
    jvm.rsa(&format!("jmap --max-pause 10ms -dump:file={}", jvm.path("dump").display())).fails_with(&["--max-pause"]);
    assert!(!jvm.path("dump").exists());
    jvm.rsa("jstack --max-pause 10s").ok();
}
