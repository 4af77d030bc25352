//! How many stacks of busy threads rsa and jhsdb get whole.

use crate::scenes::SYSTEM_JDK;
use corefile_tests::busy::{Verdict, judge, launch};
use corefile_tests::{Jdk, dump, missing, run};

const INSTANTS: usize = 40;

pub fn compare() {
    let Some(jdk) = Jdk::find(SYSTEM_JDK).or_else(|| missing(SYSTEM_JDK)) else { return };
    let jvm = launch(&jdk, "Busy").start();
    let (mut whole, mut all) = ([0; 2], 0);
    for _ in 0..INSTANTS {
        std::thread::sleep(std::time::Duration::from_millis(100));
        // Both tools see the same instant.
        let dumps = jvm.while_stopped(|| {
            [jvm.rsa("jstack").out, run(jdk.tool("jhsdb").args(["jstack", "--pid", &jvm.pid()])).out]
        });
        for name in dump::entries(&dumps[0]).into_keys().filter(|name| name.starts_with("b-")) {
            all += 1;
            for (count, text) in whole.iter_mut().zip(&dumps) {
                let entry = text
                    .split(&format!("\n\"{name}\""))
                    .nth(1)
                    .and_then(|rest| rest.split("\n\n").next())
                    .unwrap_or_default();
                let lines = entry.lines().filter_map(|line| line.strip_prefix("\tat ").or(line.strip_prefix(" - ")));
                let methods: Vec<(&str, &str)> =
                    lines.filter_map(|line| line.split_once('(')?.0.rsplit_once('.')).collect();
                *count += usize::from(matches!(judge(&name, &methods), Verdict::Whole(_)));
            }
        }
    }
    println!("\nOf {all} stacks of busy threads, rsa got {} whole and jhsdb {}.", whole[0], whole[1]);
}
