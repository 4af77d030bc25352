//! `rsa agents`: what it shows is what the agents asked for.

use crate::histogram::{settled, start};
use corefile_tests::histogram::{assert_same, parse};
use corefile_tests::{Jdk, RunningJvm, built, compile_c, on_each_jdk, on_jdks, rsa, run};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

const JDWP: &str = "transport=dt_socket,server=y,suspend=n,address=127.0.0.1:0";

fn agent(jdk: &Jdk) -> String {
    compile_c("agent", &jdk.home, &format!("libagent{}.so", jdk.name)).display().to_string()
}

fn report(jvm: &RunningJvm) -> Value {
    jvm.rsa("agents --json").exits(0).json()
}

fn attachable(jdk: &Jdk) -> RunningJvm {
    jdk.launch("Idle").options(if jdk.release >= 21 { "-XX:+EnableDynamicAgentLoading" } else { "" }).start()
}

fn has(list: &Value, name: &str) -> bool {
    list.as_array().unwrap().contains(&json!(name))
}

/// What the agent's option `events` leads to.
fn assert_events(jdk: &Jdk, report: &Value) {
    let environments = report["environments"].as_array().unwrap();
    let environment = environments.iter().find(|environment| environment["library"] == agent(jdk)).unwrap();
    let expected = |names: &str, of_virtual_threads: &'static str| {
        json!(names.split(' ').chain((jdk.release >= 21).then_some(of_virtual_threads)).collect::<Vec<_>>())
    };
    for (field, names) in [
        ("enabled", "ThreadStart MethodEntry MonitorWait MonitorWaited GarbageCollectionFinish"),
        ("enabled_for_all_threads", "ThreadStart MonitorWait GarbageCollectionFinish"),
        ("callbacks", "ThreadStart ClassLoad MethodEntry GarbageCollectionFinish"),
        ("effective", "ThreadStart MethodEntry GarbageCollectionFinish"),
    ] {
        assert_eq!(environment[field], expected(names, "VirtualThreadStart"), "{field}");
    }
    let capabilities =
        "can_generate_method_entry_events can_generate_monitor_events can_generate_garbage_collection_events";
    assert_eq!(environment["capabilities"], expected(capabilities, "can_support_virtual_threads"));
    assert_eq!(
        environment["threads"],
        json!([{"name": "traced\u{1b}", "enabled": ["MethodEntry", "MonitorWaited"], "effective": ["MethodEntry"]}])
    );
    assert_eq!(
        report["interpreted_threads"],
        json!([{"name": "traced\u{1b}", "events": ["MethodEntry"], "libraries": [agent(jdk)]}])
    );
}

#[test]
fn events_are_those_that_the_agent_asked_for_on_a_process_and_on_cores() {
    on_each_jdk(|jdk| {
        let (path, options) = (agent(jdk), ["idle", "events", "disposed"]);
        let arguments = options.map(|option| format!("-agentpath:{path}={option}")).join(" ");
        let mut jvm = jdk.launch("Watched").options(&arguments).start();
        let ours = report(&jvm);
        assert_eq!(ours["agents"], json!(options.map(|option| json!({"name": path, "options": option}))));
        assert_events(jdk, &ours);
        assert_eq!(ours["environments"].as_array().unwrap().len(), 2);
        assert_eq!(ours["environments"][0]["library"], Value::Null);
        assert_eq!(ours["switches"]["should_post_garbage_collection_finish"], true);
        assert_eq!(ours["switches"]["should_post_garbage_collection_start"], false);
        let finding = crate::why::assert_finding(&jvm.rsa("why --json"), "agent-forces-interpreter", &["traced\u{1b}"]);
        assert!(finding["evidence"].to_string().contains(&format!("MethodEntry is enabled for {path}")));
        let text = jvm.rsa("agents").ok();
        assert!(text.contains(&format!("\"traced\\u001b\" by MethodEntry for {path}")), "{text}");
        let text = rsa("agents", jvm.rsa_core("--threads-only")).out;
        assert!(text.contains(&path) && !text.contains("environments: none"), "{text}");
        for core in [jvm.rsa_core(""), jvm.final_core()] {
            assert_eq!(rsa("agents --json", core).exits(0).json(), ours);
        }
    });
}

#[test]
fn an_event_for_all_threads_holds_them_all() {
    on_each_jdk(|jdk| {
        let ours = report(&jdk.launch("Watched").options(&format!("-agentpath:{}=global", agent(jdk))).start());
        for name in ["main", "free", "Finalizer"] {
            let thread = json!({"name": name, "events": ["MethodExit"], "libraries": [agent(jdk)]});
            assert!(ours["interpreted_threads"].as_array().unwrap().contains(&thread), "{ours}");
        }
    });
}

#[test]
fn an_agent_shows_once_it_is_attached() {
    on_each_jdk(|jdk| {
        let jvm = attachable(jdk);
        let text = jvm.rsa("agents").ok();
        assert!(text.contains("Agents: none") && text.contains("environments: none"), "{text}");
        // JDK 8 has no diagnostic command for this.
        if jdk.release > 8 {
            jvm.jcmd(&format!("JVMTI.agent_load {} late", agent(jdk)));
            assert_eq!(report(&jvm)["agents"], json!([{"name": agent(jdk), "options": "late"}]));
        }
    });
}

#[test]
fn an_unmounted_virtual_thread_has_its_own_events() {
    on_jdks(21.., |jdk| {
        let jvm = jdk.launch("Watched").options(&format!("-agentpath:{}=events", agent(jdk))).start();
        jvm.ask("traced virtual");
        jvm.ask("other virtual");
        let ours = report(&jvm);
        let threads = ours["interpreted_threads"].as_array().unwrap();
        assert_eq!(
            threads.iter().map(|thread| &thread["name"]).collect::<Vec<_>>(),
            ["traced\u{1b}", "traced virtual"]
        );
    });
}

/// A JDK of links to the files of `jdk`, but for a libjvm without a symbol table.
fn stripped(jdk: &Jdk) -> Jdk {
    let folder = built(&format!("stripped-{}", jdk.name), &[jdk.libjvm()], |folder| {
        let copy = Jdk { home: folder.join("home"), ..jdk.clone() };
        std::fs::remove_dir_all(&copy.home).ok();
        run(Command::new("cp").arg("-rs").arg(jdk.home.canonicalize().unwrap()).arg(&copy.home)).ok();
        // The launcher and libjvm find their home from their real paths.
        let (java, libjvm) = (copy.home.join("bin/java"), copy.libjvm());
        [&java, &libjvm].into_iter().for_each(|link| std::fs::remove_file(link).unwrap());
        std::fs::copy(jdk.home.join("bin/java"), java).unwrap();
        run(Command::new("strip").arg("-o").arg(libjvm).arg(jdk.libjvm())).ok();
    });
    Jdk { home: folder.join("home"), ..jdk.clone() }
}

#[test]
fn a_stripped_jvm_shows_what_it_can_and_never_claims_to_have_no_agents() {
    on_each_jdk(|jdk| {
        // The classes are compiled by the whole JDK.
        jdk.classes();
        let (path, copy) = (agent(jdk), stripped(jdk));
        let jvm = copy.launch("Watched").options(&format!("-agentpath:{path}=events")).start();
        let ours = jvm.rsa("agents --json").exits(3).json();
        assert_eq!(ours["agents"], json!([{"name": path, "options": "events"}]));
        assert_eq!((&ours["has_all_agents"], &ours["switches"]), (&json!(false), &Value::Null));
        assert_events(jdk, &ours);

        let mut jvm = attachable(&copy);
        let ran = jvm.rsa("agents").exits(3);
        assert!(ran.out.contains("Agents: unknown") && ran.out.contains("environments: unknown"), "{}", ran.out);
        assert!(ran.err.contains("no symbol table"), "{}", ran.err);
        if jdk.release > 8 {
            jvm.jdk = jdk.clone();
            jvm.jcmd(&format!("JVMTI.agent_load {path} late"));
            assert_eq!(jvm.rsa("agents --json").exits(3).json()["agents"], json!([{"name": path, "options": null}]));
        }
    });
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// Just enough of a JDWP client to set a breakpoint, to step and to redefine a class.
pub struct Debugger(TcpStream);

impl Debugger {
    /// Starts `program` under the JDWP agent, and connects to it.
    pub fn launch(jdk: &Jdk, program: &str) -> (RunningJvm, Self) {
        let jvm = jdk.launch(program).options(&format!("-agentlib:jdwp={JDWP}")).spawn();
        let port = jvm.expect("Listening for transport dt_socket at address:");
        jvm.expect("ready");
        let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        stream.write_all(b"JDWP-Handshake").unwrap();
        stream.read_exact(&mut [0; 14]).unwrap();
        (jvm, Self(stream))
    }

    /// The body of the next reply or event, whichever is asked for.
    fn receive(&mut self, is_reply: bool) -> Vec<u8> {
        let mut header = [0; 11];
        self.0.read_exact(&mut header).unwrap();
        let mut body = vec![0; u32::from_be_bytes(*header.first_chunk().unwrap()) as usize - header.len()];
        self.0.read_exact(&mut body).unwrap();
        assert!(header[8] == 0 || header[9..] == [0, 0], "JDWP error {header:?}");
        if (header[8] != 0) == is_reply { body } else { self.receive(is_reply) }
    }

    fn send(&mut self, command: [u8; 2], parts: &[&[u8]]) {
        let body = parts.concat();
        self.0.write_all(&[&(11 + body.len() as u32).to_be_bytes()[..], &[0; 5], &command, &body].concat()).unwrap();
    }

    fn call(&mut self, command: [u8; 2], parts: &[&[u8]]) -> Vec<u8> {
        self.send(command, parts);
        self.receive(true)
    }

    fn class(&mut self, name: &str) -> Vec<u8> {
        self.call([1, 2], &[&counted(format!("L{name};").as_bytes())])[5..13].to_vec()
    }

    pub fn redefine(&mut self, class: &str, bytes: &[u8]) {
        let class = self.class(class);
        self.call([1, 18], &[&[0, 0, 0, 1], &class, &counted(bytes)]);
    }

    /// Sets a breakpoint at the start of a method.
    pub fn break_at(&mut self, class: &str, method: &str) {
        let class = self.class(class);
        let (methods, name) = (self.call([2, 5], &[&class]), counted(method.as_bytes()));
        let id_end = methods.windows(name.len()).position(|window| window == name).unwrap();
        self.call([15, 1], &[&[2, 1, 0, 0, 0, 1, 7, 1], &class, &methods[id_end - 8..id_end], &[0; 8]]);
    }

    /// Waits for a thread to stop, and moves it on by one instruction.
    fn step(&mut self) {
        let thread = self.receive(false)[10..18].to_vec();
        self.call([15, 1], &[&[1, 1, 0, 0, 0, 1, 10], &thread, &[0; 8]]);
        self.send([11, 3], &[&thread]);
        assert_eq!(self.receive(false)[5], 1, "a step event");
    }
}

#[test]
fn a_thread_that_a_debugger_steps_is_held_in_the_interpreter() {
    on_each_jdk(|jdk| {
        let (jvm, mut debugger) = Debugger::launch(jdk, "Watched");
        debugger.break_at("Watched", "step");
        let before = report(&jvm);
        assert_eq!(before["agents"], json!([{"name": "jdwp", "options": JDWP}]));
        assert_eq!(before["interpreted_threads"], json!([]));
        jvm.ask("step");
        debugger.step();
        let ours = report(&jvm);
        let [thread] = &ours["interpreted_threads"].as_array().unwrap()[..] else { panic!("{ours}") };
        assert!(thread["name"] == "stepped" && has(&thread["events"], "SingleStep"), "{thread}");
        let environment = &ours["environments"][0];
        assert!(environment["library"].as_str().unwrap().ends_with("/libjdwp.so"));
        assert!(has(&environment["effective"], "SingleStep") && has(&environment["effective"], "Breakpoint"));
        assert!(!has(&environment["enabled_for_all_threads"], "SingleStep"));
        assert_eq!(ours["switches"]["should_post_single_step"], true);
    });
}

#[test]
fn the_histogram_is_the_jvms_own_while_allocations_are_sampled() {
    on_jdks(11.., |jdk| {
        for collector in ["-XX:+UseG1GC", "-XX:+UseSerialGC"] {
            let jvm = start(jdk, &format!("{collector} -agentpath:{}=sample", agent(jdk)));
            assert_eq!(report(&jvm)["environments"][0]["effective"], json!(["SampledObjectAlloc"]));
            jvm.ask("churn");
            let ours = settled(&jvm, "jmap -F -histo");
            assert_same(&ours, &parse(&jvm.jcmd("GC.class_histogram -all")), jvm.thread_states().len() as u64);
        }
    });
}
