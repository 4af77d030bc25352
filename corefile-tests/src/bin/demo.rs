//! Starts a JVM with deadlocked threads, and shows what rsa says about it.

use corefile_tests::{Jdk, rsa_path, with_natives};

fn main() {
    let jvm = with_natives(Jdk::newest(), "Trouble").start();
    jvm.ask("deadlock");
    for (line, shown) in [("jstack -F", 40), ("jmap -F -histo", 10), ("why", 25)] {
        let text = jvm.rsa(line).ok();
        println!("\n$ rsa {line} {}", jvm.id);
        text.lines().take(shown).for_each(|line| println!("{line}"));
        println!("[{} more lines]", text.lines().count().saturating_sub(shown));
    }
    println!("\nThe binary is {}", rsa_path().display());
}
