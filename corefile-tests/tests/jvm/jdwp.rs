//! `rsa jdwp`, with the JDK's own JDI and jdb as clients and its own JDWP agent as the oracle.

use crate::HIGH_HEAP;
use corefile_tests::{Jdk, RunningJvm, built, on_each_jdk, on_jdks, rsa, rsa_command, run, source};
use regex::Regex;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const LISTENING: &str = "Listening for transport dt_socket at address: ";
const HANDSHAKE: &[u8; 14] = b"JDWP-Handshake";
const AGENT: &str = "-agentlib:jdwp=transport=dt_socket,server=y,suspend=n,address=127.0.0.1:0";
const COMPILING: &str = "-Xbatch -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Debugged::pause \
    -XX:CompileCommand=compileonly,Debugged*::* -XX:CompileCommand=compileonly,java.lang.Object::<init> \
    -XX:CompileCommand=compileonly,java.lang.String::* -XX:CompileCommand=exclude,Debugged::main";

/// A running `rsa jdwp`, which is ended when this is dropped.
struct Server {
    child: Child,
    port: u16,
}

impl Server {
    fn start(target: impl AsRef<OsStr>) -> Self {
        Self::spawn(&mut rsa_command("jdwp --listen 0", &[&target]))
    }

    fn spawn(command: &mut Command) -> Self {
        let mut server = Self { child: command.stdout(Stdio::piped()).spawn().unwrap(), port: 0 };
        let line = BufReader::new(server.child.stdout.as_mut().unwrap()).lines().next().expect("a line").unwrap();
        server.port = line.strip_prefix(LISTENING).expect(&line).parse().unwrap();
        server
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream
    }

    fn greet(&self) -> TcpStream {
        let (mut stream, mut answer) = (self.connect(), [0; HANDSHAKE.len()]);
        stream.write_all(HANDSHAKE).and_then(|()| stream.read_exact(&mut answer)).unwrap();
        assert_eq!(&answer, HANDSHAKE);
        stream
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// Sends a command, and returns the error code and the data of its reply.
fn ask(stream: &mut TcpStream, command: [u8; 2], data: &[u8]) -> (u16, Vec<u8>) {
    let length = 11 + data.len() as u32;
    stream.write_all(&[&length.to_be_bytes()[..], b"echo\0", &command, data].concat()).unwrap();
    let mut header = [0; 11];
    stream.read_exact(&mut header).unwrap();
    assert_eq!(&header[4..9], b"echo\x80");
    let mut data = vec![0; u32::from_be_bytes(*header.first_chunk().unwrap()) as usize - header.len()];
    stream.read_exact(&mut data).unwrap();
    (u16::from_be_bytes([header[9], header[10]]), data)
}

fn is_closed(mut stream: TcpStream) -> bool {
    stream.read(&mut [0]).map_or_else(|error| error.kind() == std::io::ErrorKind::ConnectionReset, |read| read == 0)
}

/// The JDI client, on the JDK's own JDI. JDK 8 keeps that in `tools.jar`, and later ones ignore the missing file.
fn inspector(jdk: &Jdk, arguments: &str) -> Command {
    let (file, tools) = (source("java/jdi/Inspector.java"), jdk.home.join("lib/tools.jar"));
    let classes = built(&format!("jdi-{}", jdk.name), std::slice::from_ref(&file), |folder| {
        run(jdk.tool("javac").arg("-cp").arg(&tools).arg("-d").arg(folder).arg(&file)).ok();
    });
    let mut java = jdk.tool("java");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"])
        .arg(std::env::join_paths([classes, tools]).unwrap());
    java.arg("Inspector").args(arguments.split_whitespace());
    java
}

fn inspect(jdk: &Jdk, arguments: &str) -> BTreeSet<String> {
    // For the end of a lambda's class name, JDK 11 has an address in stack traces and a new hash in its agent.
    let suffix = Regex::new(r"(\$\$Lambda\$\d+)[./]\w+").unwrap();
    let text = run(&mut inspector(jdk, arguments)).ok();
    let text = if (11..15).contains(&jdk.release) { suffix.replace_all(&text, "$1").into_owned() } else { text };
    text.lines().map(str::to_owned).collect()
}

#[track_caller]
fn answer<'a>(answers: &'a BTreeSet<String>, question: &str) -> &'a str {
    answers.iter().find_map(|line| line.strip_prefix(question)?.strip_prefix(" = ")).expect(question)
}

#[track_caller]
fn assert_same(ours: &BTreeSet<String>, theirs: &BTreeSet<String>, is_compared: impl Fn(&str) -> bool) {
    let mark = |line: &String| format!("{} {line}\n", if ours.contains(line) { "rsa:  " } else { "agent:" });
    let differences: String = ours.symmetric_difference(theirs).filter(|line| is_compared(line)).map(mark).collect();
    assert!(differences.is_empty(), "the answers differ:\n{differences:.9000}");
    assert!(ours.iter().any(|line| is_compared(line)));
}

/// What rsa says about a JVM that runs with the agent, and then what the agent says.
fn both_answers(jdk: &Jdk, program: &str, options: &str) -> [BTreeSet<String>; 2] {
    let agent = format!("{AGENT}{}", if jdk.release >= 21 { ",includevirtualthreads=y" } else { "" });
    let jvm = jdk.launch(program).options(&agent).options(options).spawn();
    let port = jvm.expect(LISTENING);
    jvm.expect("ready");
    let server = Server::start(jvm.pid());
    assert!(jvm.runs());
    [server.port.to_string(), port].map(|port| inspect(jdk, &port))
}

fn frame_kinds(jvm: &RunningJvm, thread: &str) -> Vec<String> {
    let dump = jvm.rsa("jstack --json").exits(0).json();
    let thread = dump["threads"].as_array().unwrap().iter().find(|entry| entry["name"] == thread).unwrap();
    let frames = thread["frames"].as_array().unwrap().iter();
    frames.map(|frame| format!("{} {}", frame["kind"], frame["method"]).replace('"', "")).collect()
}

#[test]
fn answers_are_those_of_the_jdks_own_agent() {
    on_each_jdk(|jdk| {
        let [ours, theirs] = both_answers(jdk, "Debugged", &format!("{COMPILING} {HIGH_HEAP}"));
        // The agent allocates scalar-replaced objects when it looks at them.
        assert_same(&ours, &theirs, |line| !line.starts_with("in the heap"));
        assert_eq!(answer(&ours, "thread t-interpreted in interpreted wide"), "long -8589934592");
        assert_eq!(answer(&ours, "monitor HELD"), "thread t-interpreted 2 [thread t-blocked]");
        assert_eq!(answer(&ours, "type LDebuggedMapped; of loader Debugged$Definer extension"), "mapped <e9>");
        assert_eq!(answer(&ours, "instance counts"), "[2, 2]");

        // The agent makes the compilers keep every variable, and on older JDKs every object. Without it, C2 takes
        // objects apart and drops what is dead.
        let jvm = jdk.launch("Debugged").options(COMPILING).options(HIGH_HEAP).start();
        let kinds = frame_kinds(&jvm, "t-compiled");
        assert!(kinds.windows(2).any(|pair| pair == ["inlined inlined", "compiled compiled"]), "{kinds:?}");
        let server = Server::start(jvm.pid());
        let optimized = inspect(jdk, &format!("{} changes", server.port));
        let is_kept = |line: &str| {
            ["thread t-compiled in compiled", "thread t-compiled in inlined", "identity"]
                .iter()
                .any(|start| line.starts_with(start))
                && !line.contains(" dropped = ")
        };
        assert_same(&optimized, &theirs, is_kept);
        assert_eq!(answer(&optimized, "thread t-compiled in compiled dropped"), "int 0");
        assert_eq!(answer(&optimized, "in the heap"), "[false, false]");

        for change in ["set", "string", "interrupt", "resume thread", "resume", "bytecodes"] {
            assert_eq!(answer(&optimized, &format!("change {change}")), "UnsupportedOperationException", "{change}");
        }
        let rest =
            ["invoke", "breakpoint", "event", "afterwards"].map(|what| answer(&optimized, &format!("change {what}")));
        assert_eq!(rest, ["IncompatibleThreadStateException", "accepted", "null", "true"]);
    });
}

#[test]
fn frames_of_c1_in_a_class_that_was_redefined_under_zgc() {
    let jdk = Jdk::newest();
    let collector = if jdk.release >= 11 { "-XX:+UseZGC" } else { "" };
    let jvm =
        jdk.launch("Debugged").options(&format!("{AGENT} {COMPILING} {collector} -XX:TieredStopAtLevel=1")).spawn();
    let port = jvm.expect(LISTENING);
    jvm.expect("ready");
    assert!(frame_kinds(&jvm, "t-compiled").contains(&"compiled compiled".into()));
    let theirs = inspect(jdk, &format!("{port} redefine {}", jdk.classes().join("Debugged.class").display()));
    assert_eq!(answer(&theirs, "redefined"), "true");
    let server = Server::start(jvm.pid());
    assert_same(&inspect(jdk, &server.port.to_string()), &theirs, |line| !line.starts_with("redefined"));
}

#[test]
fn virtual_threads_are_those_of_the_jdks_own_agent() {
    on_jdks(21.., |jdk| {
        let [ours, theirs] = both_answers(jdk, "DebuggedVirtual", HIGH_HEAP);
        // Newer agents leave out the innermost frames of a thread that has yielded.
        assert_same(&ours, &theirs, |line| !line.starts_with("thread t-unmounted frames"));
        let [our_frames, their_frames] = [&ours, &theirs].map(|answers| answer(answers, "thread t-unmounted frames"));
        assert!(our_frames.ends_with(&their_frames[1..]), "{our_frames}\n{their_frames}");
        assert_eq!(answer(&ours, "thread t-unmounted virtual"), "true");
        assert_eq!(answer(&ours, "thread t-unmounted in park array"), "int[][int 4]");
        assert_eq!(answer(&ours, "thread t-pinned owns"), "[java.lang.StringBuilder[]]");
    });
}

#[test]
fn jdb_opens_a_core() {
    on_each_jdk(|jdk| {
        let mut jvm = jdk.launch("Debugged").options("-Xint -Xmx32m -Xms32m").start();
        let depth = frame_kinds(&jvm, "t-interpreted").iter().position(|kind| kind.ends_with(" interpreted")).unwrap();
        let server = Server::start(jvm.final_core());
        let mut command = jdk.tool("jdb");
        command.args(["-J-XX:TieredStopAtLevel=1", "-attach", &format!("127.0.0.1:{}", server.port)]);
        let jdb = RunningJvm::spawn(jdk, command);
        // jdb evaluates expressions in the background, so each answer is awaited before the next command.
        let ask = |command: &str, expected: &str| {
            jdb.tell(command);
            let mut lines = std::iter::repeat_with(|| jdb.expect("")).inspect(|line| eprintln!("jdb: {line}"));
            lines.find(|line| line.contains(expected)).unwrap()
        };
        let entry = ask("threads", "t-interpreted");
        assert!(entry.contains("sleeping"), "{entry}");
        let id = entry.split_once(')').unwrap().1.split_whitespace().next().unwrap();
        ask(&format!("thread {id}\nwhere"), "Debugged.interpreted (Debugged.java:");
        ask(&format!("up {depth}\nlocals"), "ratio = 20.5");
        ask("print array[0]", "array[0] = -8589934592");
        ask("dump Debugged.SHARED", "next: null");
        ask("print Debugged.HELD.length()", "Debugged.HELD.length() = null");
        ask("threadlocks", "Owned monitor: instance of java.lang.StringBuilder");
        ask("cont", "Command 'cont' is not supported");
        ask("classes", "Debugged$Mixed");
    });
}

#[test]
fn it_connects_to_a_debugger_that_listens() {
    let jdk = Jdk::newest();
    let jvm = jdk.launch("Debugged").options("-Xint").start();
    let debugger = RunningJvm::spawn(jdk, inspector(jdk, "0"));
    let connect = format!("jdwp --connect 127.0.0.1:{}", debugger.expect("port"));
    jvm.rsa(&connect).ok();
    assert_eq!(debugger.expect("thread t-interpreted in interpreted number ="), "int 41");
    drop(debugger);
    jvm.rsa(&connect).fails_with(&["cannot connect to a debugger"]);
}

#[test]
fn a_process_is_copied_and_nothing_of_the_copy_has_a_name() {
    let (jvm, folder) = (Jdk::newest().launch("Idle").start(), tempfile::tempdir().unwrap());
    let server = Server::spawn(rsa_command("jdwp", &[&jvm.pid()]).env("TMPDIR", folder.path()));
    assert_eq!(jvm.ask("ping"), "");
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", server.child.id())).unwrap();
    assert!(maps.contains(folder.path().to_str().unwrap()));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    // The kernel lists 127.0.0.1 with its bytes reversed.
    assert!(
        std::fs::read_to_string("/proc/net/tcp").unwrap().contains(&format!("0100007F:{:04X} 00000000", server.port))
    );

    jvm.rsa(&format!("jdwp --listen {}", server.port)).fails_with(&["cannot listen on 127.0.0.1"]);
    run(rsa_command("jdwp", &[&jvm.pid()]).env("TMPDIR", "/proc")).fails_with(&["has 0 MB free", "TMPDIR"]);
    rsa("jdwp --listen nowhere", jvm.pid()).exits(2);
    rsa("jdwp", jvm.rsa_core("--threads-only")).fails_with(&["holds only the threads"]);
    drop(jvm);
    assert_eq!(ask(&mut server.greet(), [1, 4], &[]).0, 0);
}

/// JDI works these out by itself, and other debuggers ask for them.
#[test]
fn nested_types_are_served() {
    let jvm = Jdk::newest().launch("Debugged").options("-Xint").start();
    let server = Server::start(jvm.pid());
    let mut stream = server.greet();
    let mut tag_and_id = |signature: &str| {
        let name = [&(signature.len() as u32).to_be_bytes(), signature.as_bytes()].concat();
        ask(&mut stream, [1, 2], &name).1[4..13].to_vec()
    };
    let (outer, inner) = (tag_and_id("LFixture;"), tag_and_id("LFixture$Task;"));
    let nested = ask(&mut stream, [2, 8], &outer[1..]).1;
    assert!(nested[4..].chunks(9).any(|entry| entry == inner) && nested[3] <= 2, "{nested:?}");
}

#[test]
fn bad_input_ends_only_its_own_connection() {
    let jvm = Jdk::newest().launch("Idle").start();
    let server = Server::start(jvm.pid());
    let (mut good, _silent) = (server.greet(), server.connect());
    let mut stranger = server.connect();
    stranger.write_all(b"GET /").unwrap();
    assert!(is_closed(stranger));
    for length in [0, 10, 1 << 30, u32::MAX] {
        let mut stream = server.greet();
        stream.write_all(&length.to_be_bytes()).unwrap();
        assert!(is_closed(stream));
    }
    let unknown = 8u64.to_be_bytes();
    let refusals = [([99, 1], &[][..]), ([1, 10], &[0; 4]), ([2, 1], &[0]), ([2, 1], &unknown), ([9, 1], &unknown)];
    assert_eq!(refusals.map(|(command, data)| ask(&mut good, command, data).0), [99, 99, 103, 21, 20]);

    // Commands of every number, made of real ids in the wrong places and of extreme integers.
    let threads = ask(&mut good, [1, 4], &[]).1;
    let class = ask(&mut good, [9, 1], &threads[4..12]).1;
    let (small, negative, large) = (1i32.to_be_bytes(), (-1i32).to_be_bytes(), i32::MAX.to_be_bytes());
    let parts: [&[u8]; 7] = [&threads[4..12], &class[1..], &[0; 4], &small, &negative, &large, b"L"];
    let (mut random, mut answered) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..5000 {
        let command = [random.u8(1..=18), random.u8(1..=22)];
        let data: Vec<u8> = (0..random.usize(..6)).flat_map(|_| parts[random.usize(..parts.len())]).copied().collect();
        if command != [1, 6] {
            let (code, reply) = ask(&mut good, command, &data);
            assert!(code != 113 && (code == 0 || reply.is_empty()), "{command:?} {data:?}");
            answered += u32::from(code == 0);
        }
    }
    assert!(answered > 100);
    assert_eq!(ask(&mut good, [1, 6], &[]).0, 0);
    assert!(is_closed(good));
    assert_eq!(ask(&mut server.greet(), [1, 7], &[]), (0, 8i32.to_be_bytes().repeat(5)));
}
