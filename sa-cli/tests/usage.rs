//! What needs no JVM: help, wrong command lines, completions and man pages.

use std::process::{Command, Output};

const COMMANDS: &str =
    "why jstack jmap jinfo jps jstat jsnap jcmd attach agents gcore inspect dumpclass jdwp completions manpages";

fn rsa(line: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_rsa")).args(line.split_whitespace()).output().unwrap()
}

fn text(line: &str) -> String {
    let output = rsa(line);
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_command_has_an_example_a_man_page_and_completions() {
    let folder = tempfile::tempdir().unwrap();
    text(&format!("manpages {}", folder.path().display()));
    let scripts = ["bash", "zsh", "fish"].map(|shell| text(&format!("completions {shell}")));
    for command in COMMANDS.split(' ') {
        let help = text(&format!("{command} --help"));
        assert!(
            help.split_once("Example").is_some_and(|(_, rest)| rest.contains(&format!("rsa {command} "))),
            "{help}"
        );
        assert!(std::fs::read_to_string(folder.path().join(format!("rsa-{command}.1"))).unwrap().contains(".TH"));
        assert!(scripts.iter().all(|script| script.contains(command)));
    }
}

#[test]
fn a_wrong_command_line_has_status_2_and_no_output() {
    let lines = [
        "",
        "nothing",
        "jstack",
        "jstack a b c",
        "jstack --wait soon none",
        "jmap none",
        "jmap -histo:dead none",
        "jmap -dump:live none",
        "jmap -dump:gz=10,file=out none",
        "jstat -gc none often",
        "inspect none a[",
        "gcore none",
        "jcmd ./Cargo.toml GC.heap_dump -overwrite=no out",
        "dumpclass none",
    ];
    for line in lines {
        let output = rsa(line);
        assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{line}: {output:?}");
    }
}

#[test]
fn an_empty_target_matches_no_jvm() {
    let output = Command::new(env!("CARGO_BIN_EXE_rsa")).args(["jcmd", "", "NoSuch.command"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
}
