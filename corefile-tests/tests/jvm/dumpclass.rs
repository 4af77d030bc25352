//! `rsa dumpclass`: javap sees the original classes in the rebuilt ones, and the JVM verifies and runs them.

use crate::agents::Debugger;
use corefile_tests::{Jdk, Ran, on_each_jdk, rsa_command, run};
use serde_json::Value;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

fn dumpclass(options: &str, folder: &Path, target: impl AsRef<OsStr>, pattern: &str) -> Ran {
    run(&mut rsa_command(&format!("dumpclass {options} -o"), &[&folder, &target, &pattern]))
}

fn dump(folder: &Path, target: impl AsRef<OsStr>, pattern: &str) -> Vec<Value> {
    dumpclass("--json", folder, target, pattern).exits(0).json()["classes"].as_array().unwrap().clone()
}

fn text<'v>(class: &'v Value, field: &str) -> &'v str {
    class[field].as_str().unwrap()
}

fn is_hidden(class: &Value) -> bool {
    text(class, "name").contains('/')
        || text(class, "name").contains("$$Lambda")
        || text(class, "name").contains("LambdaForm$")
}

fn javap(jdk: &Jdk, options: &str, classes: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
    let mut javap = jdk.tool("javap");
    let ran = run(javap.args(["-J-XX:TieredStopAtLevel=1", "-p"]).args(options.split_whitespace()).args(classes));
    assert_eq!(ran.err, "");
    // The JVM keeps neither the constant of an instance field nor a table of variables that is empty.
    let instance_constant = regex::Regex::new(r"(?m)^(  (?:private |protected |public )?final .*?) = .*;$").unwrap();
    let empty_table = regex::Regex::new(r" +LocalVariableTable:\n +Start .*\n(\n|}| +[A-Z])").unwrap();
    empty_table.replace_all(&instance_constant.replace_all(&ran.ok(), "$1;"), "$1").into_owned()
}

/// Each member's text after the header of its class. The JVM does not keep the order of methods.
fn members(listing: &str) -> BTreeSet<String> {
    let classes = listing.split("\n}\n").filter_map(|class| class.split_once(" {\n"));
    let members = classes.flat_map(|(head, body)| body.split("\n\n").map(move |member| format!("{head}\n{member}")));
    members.collect()
}

#[track_caller]
fn assert_same_members(ours: &str, theirs: &str) {
    let (ours, theirs) = (members(ours), members(theirs));
    let differing: Vec<&str> = ours.symmetric_difference(&theirs).take(4).map(String::as_str).collect();
    assert!(differing.is_empty() && !ours.is_empty(), "{}", differing.join("\n\n"));
}

/// The lines of `javap -v`, but for those about the file and the constant pool, which may grow.
fn verbose_lines(listing: &str) -> Vec<&str> {
    let is_left_out = |line: &str| {
        ["Classfile", "Last modified", "MD5", "SHA-256"].iter().any(|start| line.starts_with(start))
            || (line.starts_with('#') && line.contains(" = "))
    };
    let mut lines: Vec<&str> = listing.lines().map(str::trim).filter(|line| !is_left_out(line)).collect();
    lines.sort_unstable();
    lines
}

/// Links `classes` and runs the fixture, with every class verified.
fn verify_and_run(jdk: &Jdk, options: &[String], class_path: &Path, classes: &[&Value]) -> String {
    let list = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&list, classes.iter().map(|class| text(class, "name")).collect::<Vec<_>>().join("\n")).unwrap();
    let mut java = jdk.tool("java");
    java.args(["-Xverify:all", "-Xshare:off", "-XX:TieredStopAtLevel=1"]).args(options);
    run(java.arg("-cp").arg(class_path).arg("Dumped").arg(list.path())).ok()
}

#[test]
fn a_programs_classes_keep_their_attributes_and_run_from_a_process_and_from_a_core() {
    on_each_jdk(|jdk| {
        let mut jvm = jdk.launch("Dumped").start();
        let (answer, folder) = (jvm.ask("answer"), jvm.path("classes"));
        let classes = dump(&folder, jvm.pid(), "Dumped*");
        let plain: Vec<&Value> = classes.iter().filter(|class| !is_hidden(class)).collect();
        let files: Vec<&str> = plain.iter().map(|class| text(class, "file")).collect();
        let originals: Vec<PathBuf> =
            plain.iter().map(|class| jdk.classes().join(format!("{}.class", text(class, "name")))).collect();
        assert!(files.len() >= if jdk.release >= 17 { 13 } else { 10 }, "{files:?}");
        assert_same_members(&javap(jdk, "-c -l", &files), &javap(jdk, "-c -l", &originals));
        let (ours, theirs) = (javap(jdk, "-v", &files), javap(jdk, "-v", &originals));
        let (ours, theirs) = (verbose_lines(&ours), verbose_lines(&theirs));
        assert_eq!(ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs), None);
        assert_eq!(ours.len(), theirs.len());
        assert_eq!(verify_and_run(jdk, &[], &folder, &plain), answer);

        let twins: Vec<&str> = files.iter().copied().filter(|file| file.ends_with("$Twin.class")).collect();
        assert_eq!(
            twins,
            ["Dumped$Twin.class", "copy.2/Dumped$Twin.class"].map(|file| format!("{}/{file}", folder.display()))
        );
        assert_eq!(std::fs::metadata(files[0]).unwrap().permissions().mode() & 0o777, 0o600);

        let contents = |classes: &[Value]| -> Vec<Vec<u8>> {
            classes.iter().map(|class| std::fs::read(text(class, "file")).unwrap()).collect()
        };
        for (core, folder) in [(jvm.rsa_core(""), "of-rsa"), (jvm.final_core(), "of-kernel")] {
            assert!(contents(&dump(&jvm.path(folder), core, "Dumped*")) == contents(&classes));
        }
    });
}

#[test]
fn generated_classes_are_rebuilt_too() {
    on_each_jdk(|jdk| {
        let jvm = jdk.launch("Dumped").start();
        let (answer, folder) = (jvm.ask("answer"), jvm.path("classes"));
        let classes = dump(&folder, jvm.pid(), "*");
        let is_proxy = |class: &&Value| text(class, "name").rsplit('.').next().unwrap().starts_with("$Proxy");
        let generated = classes.iter().filter(|class| is_hidden(class) || is_proxy(class));
        let listing = javap(jdk, "-c", generated.map(|class| text(class, "file")));
        for part in ["class Dumped$$Lambda", "Dumped.lambda$answer$", "Proxy implements Dumped$Left", "LambdaForm$MH"] {
            assert!(listing.contains(part), "{part}");
        }
        // The lambdas that capture nothing call static methods, which any class may name.
        let lambdas = classes.iter().filter(|class| text(class, "name").starts_with("Dumped$$Lambda"));
        let stem = |class| Path::new(text(class, "file")).file_stem().unwrap().to_str().unwrap();
        let mut loadable: Vec<Value> = lambdas.map(|class| serde_json::json!({"name": stem(class)})).collect();
        loadable.extend(classes.iter().filter(is_proxy).cloned());
        assert_eq!(verify_and_run(jdk, &[], &folder, &loadable.iter().collect::<Vec<_>>()), answer);
    });
}

#[test]
fn the_jdks_classes_have_their_code_and_pass_the_verifier() {
    on_each_jdk(|jdk| {
        // Classes from the archive are rewritten before they are linked. The others have lost their stack maps.
        for (sharing, is_compared) in [("-Xshare:off", false), ("-Xshare:auto", true)] {
            let jvm = jdk.launch("Dumped").options(sharing).start();
            // Set this to 1 to load them all.
            let nth = std::env::var("RSA_EVERY_NTH_CLASS").unwrap_or("11".into());
            let (answer, folder) = (jvm.ask(&format!("load {nth}")), jvm.path("classes"));
            let classes = dump(&folder, jvm.pid(), "java/*");
            let is_plain = |class: &&Value| !is_hidden(class) && !text(class, "name").contains("Species_");
            let plain: Vec<&Value> = classes.iter().filter(is_plain).collect();
            assert!(plain.len() > 600, "{}", plain.len());
            let patch = if jdk.release == 8 { "-Xbootclasspath/p:" } else { "--patch-module=java.base=" };
            assert_eq!(verify_and_run(jdk, &[format!("{patch}{}", folder.display())], &jdk.classes(), &plain), answer);
            if is_compared {
                // The archive has its own version of the holders.
                let compared = plain.iter().filter(|class| !text(class, "name").ends_with("$Holder"));
                let [ours, theirs] = ["file", "name"]
                    .map(|field| javap(jdk, "-c -l -constants", compared.clone().map(|class| text(class, field))));
                assert_same_members(&ours, &theirs);
            }
        }
    });
}

#[test]
fn a_redefined_class_has_its_new_code_without_the_debuggers_breakpoints() {
    on_each_jdk(|jdk| {
        let (jvm, mut debugger) = Debugger::launch(jdk, "Dumped");
        let mut bytes = std::fs::read(jdk.classes().join("Dumped$Changed.class")).unwrap();
        let at = bytes.windows(6).position(|window| window == b"before").unwrap();
        bytes[at..at + 6].copy_from_slice(b"after!");
        std::fs::write(jvm.path("new.class"), &bytes).unwrap();
        debugger.redefine("Dumped$Changed", &bytes);
        assert_eq!(jvm.ask("word"), "textafter!");
        debugger.break_at("Dumped$Changed", "word");
        let classes = dump(&jvm.path("classes"), jvm.pid(), "Dumped$Changed");
        let [class] = &classes[..] else { panic!("{classes:?}") };
        // Redefinition merges the old constants with the new, which moves them.
        let indexes = regex::Regex::new(r"#\d+[ ,\d]*").unwrap();
        let [ours, theirs] = [text(class, "file").into(), jvm.path("new.class")]
            .map(|file| indexes.replace_all(&javap(jdk, "-c -l", [file]), "").into_owned());
        assert_same_members(&ours, &theirs);
        let class_path = format!("{}:{}", jvm.path("classes").display(), jdk.classes().display());
        verify_and_run(jdk, &[], Path::new(&class_path), &[class]);
    });
}

#[test]
fn mistakes_get_a_next_step_and_cost_no_file() {
    let jvm = Jdk::newest().launch("Idle").start();
    let folder = jvm.path("classes");
    dumpclass("", &folder, jvm.pid(), "java.util.HashMpa").fails_with(&["no class", "mean java.util.HashMap"]);
    dumpclass("", &folder, jvm.pid(), "hashmap").fails_with(&["mean java.util.HashMap"]);
    assert!(!folder.exists());
    jvm.rsa("dumpclass").exits(2);
    assert!(dumpclass("", &folder, jvm.pid(), "java.util.HashMap").ok().contains("java/util/HashMap.class"));
    let file = folder.join("java/util/HashMap.class");
    std::fs::write(&file, "mine").unwrap();
    dumpclass("", &folder, jvm.pid(), "java.util.HashMap").fails_with(&["HashMap.class exists", "-o"]);
    assert!(dumpclass("", &folder, jvm.pid(), "java.util.HashMap*").exits(3).out.contains("HashMap$Node.class"));
    assert_eq!(std::fs::read(file).unwrap(), b"mine");
}
