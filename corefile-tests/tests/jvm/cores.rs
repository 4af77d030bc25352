//! Cores as they reach people, and those that rsa writes.

use crate::resting;
use corefile_tests::dump::{assert_same_entries, entry};
use corefile_tests::histogram::parse;
use corefile_tests::{Jdk, RunningJvm, on_each_jdk, rsa, rsa_command, run};
use sa_core::target::procfs::Status;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The offset, address and size in the file of each segment.
pub fn segments(core: &Path) -> Vec<[u64; 3]> {
    let file = File::open(core).unwrap();
    let number = |at: u64, len: usize| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes[..len], at).map(|()| u64::from_le_bytes(bytes)).unwrap()
    };
    (0..number(56, 2)).map(|index| [8, 16, 32].map(|field| number(number(32, 8) + 56 * index + field, 8))).collect()
}

pub fn file_offset(core: &Path, address: u64) -> u64 {
    segments(core)
        .into_iter()
        .find_map(|[offset, start, size]| (start..start + size).contains(&address).then(|| offset + address - start))
        .unwrap()
}

/// A copy of a JDK that shares its files, except for libjvm, which the test may change.
pub fn copy_of(jdk: &Jdk, home: PathBuf) -> Jdk {
    run(Command::new("cp").args(["-as", "--remove-destination"]).arg(&jdk.home).arg(&home)).ok();
    let copy = Jdk { home, ..jdk.clone() };
    // These find the JDK's home from their own paths.
    let real = run(Command::new("find").arg(&copy.home).args([
        "-name",
        "libjvm.so",
        "-o",
        "-name",
        "libjli.so",
        "-o",
        "-name",
        "java",
        "-o",
        "-name",
        "libjava.so",
        "-o",
        "-name",
        "*.jsa",
    ]))
    .ok();
    for file in real.lines().map(Path::new).filter(|file| file.is_file()) {
        let original = file.canonicalize().unwrap();
        std::fs::remove_file(file).and_then(|()| std::fs::copy(original, file)).unwrap();
    }
    copy
}

/// Without what depends on the file's time or on the kernel.
fn stacks(dump: &str) -> Vec<&str> {
    dump.lines().filter(|line| line.starts_with('\t')).collect()
}

#[test]
fn a_core_of_rsa_needs_no_other_file_and_gdb_opens_it() {
    on_each_jdk(|jdk| {
        let folder = tempfile::tempdir().unwrap();
        let copy = copy_of(jdk, folder.path().join("a jdk"));
        let jvm = resting::start(&copy, "-XX:+UseG1GC -Xmx2g -Xms2g");
        let (theirs, histogram) = (jvm.tool("jstack PID"), jvm.while_stopped(|| parse(&jvm.rsa("jmap -histo").ok())));
        let (full, small) = (jvm.rsa_core(""), jvm.rsa_core("--threads-only"));
        let threads = run(Command::new("gdb")
            .args(["-batch", "-nx", "-ex", "thread apply all bt 12"])
            .arg(copy.home.join("bin/java"))
            .arg(&full))
        .ok();
        assert!(
            threads.contains("Java_Resting_sleepInNative")
                && threads.matches("\nThread ").count() == jvm.thread_states().len(),
            "{threads:.3000}"
        );
        let resident = 1024 * Status::of(jvm.id).unwrap().value::<u64>("VmRSS", 0).unwrap();
        assert!(full.metadata().unwrap().len() < resident + (50 << 20));
        drop(folder);

        for core in [&full, &small] {
            let ours = rsa("jstack", core).ok();
            assert_same_entries(&ours, &theirs, "t-", jdk.release, false);
            assert_eq!(ours.contains(" elapsed="), jdk.release >= 11);
            assert!(
                rsa("jstat -gcutil", core).ok().contains("YGC")
                    && rsa("jinfo", core).ok().contains("java_command: Resting")
            );
        }
        assert_eq!(parse(&rsa("jmap -histo", &full).ok()), histogram);
        rsa("jmap -histo", &small).fails_with(&["--threads-only"]);
    });
}

#[test]
fn a_moved_core_asks_for_its_jdk_only_if_it_needs_it() {
    on_each_jdk(|jdk| {
        let folder = tempfile::tempdir().unwrap();
        let (home, root) = (folder.path().join("jdk"), folder.path().join("root"));
        let copy = copy_of(jdk, home.clone());
        let lean = if jdk.release >= 11 {
            "-XX:+IgnoreUnrecognizedVMOptions -XX:-DumpPrivateMappingsInCore -XX:-DumpSharedMappingsInCore"
        } else {
            ""
        };
        let (mut whole, mut needy) = (copy.launch("Idle").start(), copy.launch("Idle").options(lean).start());
        std::fs::write(format!("/proc/{}/coredump_filter", whole.id), "0x3f").unwrap();
        let (whole_core, needy_core) = (whole.final_core(), needy.final_core());
        let expected = rsa("jstack", &needy_core).ok();
        let moved = root.join(home.strip_prefix("/").unwrap());
        std::fs::create_dir_all(moved.parent().unwrap()).and_then(|()| std::fs::rename(&home, &moved)).unwrap();

        assert!(entry(&rsa("jstack", &whole_core).ok(), "main").contains("Idle.main"));
        rsa("jstack", &needy_core).fails_with(&["libjvm.so (build id ", "not here", "--java-home", "--sysroot"]);
        for (option, folder) in [("--java-home", &moved), ("--sysroot", &root)] {
            assert_eq!(run(&mut rsa_command("jstack", &[&option, folder, &needy_core])).ok(), expected);
        }
        if let Some(other) = Jdk::matrix().iter().find(|other| other.release != jdk.release) {
            std::fs::copy(other.libjvm(), Jdk { home: moved.clone(), ..copy }.libjvm()).unwrap();
            run(&mut rsa_command("jstack --java-home", &[&moved, &needy_core])).fails_with(&["is of another build"]);
        }
    });
}

#[test]
fn compressed_cores_and_odd_paths_give_the_same_answer() {
    let jvm = Jdk::newest().launch("Idle").start();
    let core = jvm.rsa_core("--threads-only");
    let expected = rsa("jstack", &core).ok();
    let shell = |script: &str| run(Command::new("sh").args(["-ec", script]).arg(&core).current_dir(jvm.path(""))).ok();
    for packer in ["gzip -1", "zstd --long=31", "lz4", "xz -0", "pzstd"] {
        // Some writers make several frames.
        shell(&format!("(head -c 9000000 \"$0\" | {packer} -c; tail -c +9000001 \"$0\" | {packer} -c) > packed"));
        assert_eq!(rsa("jstack", jvm.path("packed")).ok(), expected, "{packer}");
    }
    shell("lz4 -l -c \"$0\" > packed");
    assert_eq!(rsa("jstack", jvm.path("packed")).ok(), expected, "the legacy format of lz4");
    assert_eq!(shell(&format!("cat \"$0\" | {} jstack /dev/stdin", corefile_tests::rsa_path().display())), expected);
    let odd = jvm.path("").join(OsStr::from_bytes(b"a \xff core"));
    std::fs::rename(&core, &odd).unwrap();
    for arguments in [&[&odd as &dyn AsRef<OsStr>][..], &[&"/no/java", &odd], &[&"--exe", &"java", &"--core", &odd]] {
        assert_eq!(run(&mut rsa_command("jstack", arguments)).ok(), expected);
    }
    std::fs::rename(&odd, jvm.path("1")).unwrap();
    assert_eq!(run(rsa_command("jstack ./1", &[]).current_dir(jvm.path(""))).ok(), expected);
}

#[test]
fn a_truncated_core_gives_what_it_holds() {
    on_each_jdk(|jdk| {
        let mut jvm = jdk.launch("Idle").start();
        let is_kernels = RunningJvm::kernel_writes_cores();
        let core = if is_kernels { jvm.final_core() } else { jvm.rsa_core("") };
        let (expected, file) = (rsa("jstack", &core).ok(), File::options().write(true).open(&core).unwrap());
        let length = file.metadata().unwrap().len();
        assert!(file.metadata().unwrap().blocks() * 512 < length);
        file.set_len(length - 5000).unwrap();
        let cut = rsa("jstack", &core).exits(3);
        assert!(
            stacks(&cut.out) == stacks(&expected) && cut.err.contains(&format!("the last 5000 of its {length} bytes")),
            "{}",
            cut.err
        );
        assert_eq!(rsa("jinfo -flags", &core).status, Some(3));
        for left in [length / 100, 1000] {
            file.set_len(left).unwrap();
            rsa("jmap -histo", &core).fails_with(&["truncated"]);
        }
    });
}

#[test]
fn more_segments_than_the_header_can_count_are_written_and_read() {
    let jvm = corefile_tests::with_natives(Jdk::newest(), "Trouble").start();
    // Touched pages far apart each get a segment, as do the gaps between them.
    jvm.ask("scatter");
    let core = jvm.rsa_core("");
    assert_eq!(segments(&core).len(), 65_535);
    assert!(entry(&rsa("jstack", &core).ok(), "main").contains("Trouble.main"));
    let listed = run(Command::new("readelf").arg("-lW").arg(&core)).ok();
    assert!(listed.matches(" LOAD ").count() > 66_000);
}

#[test]
fn what_is_no_core_of_this_machine_is_refused() {
    let jvm = Jdk::newest().launch("Idle").start();
    let core = jvm.rsa_core("--threads-only");
    std::fs::write(jvm.path("empty"), "").unwrap();
    jvm.rsa(&format!("jmap -dump:file={}", jvm.path("hprof").display())).ok();
    for (path, words) in [
        (jvm.path("none"), "No such file"),
        (jvm.path("empty"), "not a core"),
        (jvm.path(""), "not a regular file"),
        (jvm.path("hprof"), "HPROF"),
        (jvm.jdk.libjvm(), "a library"),
    ] {
        rsa("jstack", path).fails_with(&[words, "help: "]);
    }
    File::options().write(true).open(&core).unwrap().write_all_at(&183u16.to_le_bytes(), 18).unwrap();
    rsa("jstack", &core).fails_with(&["another architecture (AARCH64)"]);
}
