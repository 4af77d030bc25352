//! Judges the stacks of the busy threads, whose possible call chains are known.

use crate::{Jdk, Launch, with_natives};

/// A JVM that runs one of the busy programs, in which methods with odd numbers are not inlined.
pub fn launch<'j>(jdk: &'j Jdk, program: &str) -> Launch<'j> {
    let rules = ["1", "3", "5"].map(|digit| {
        format!("-XX:CompileCommand=dontinline,Busy*::*{digit} -XX:CompileCommand=dontinline,Virtual::*{digit}")
    });
    with_natives(jdk, program).options("-XX:+BackgroundCompilation").options(&rules.join(" "))
}

/// What is wrong with a stack of the thread `b-NAME`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing. This is the number of the newest of the thread's own methods.
    Whole(usize),
    /// It does not reach the thread's root.
    Rootless,
    /// It shows a chain of calls that cannot exist.
    Impossible,
}

/// Judges the methods of one stack, given as classes and names, the newest first.
pub fn judge(thread: &str, methods: &[(&str, &str)]) -> Verdict {
    let is_own = |(class, method): &&(&str, &str)| {
        ["Busy", "Virtual", "Foreign"].contains(&class.split('$').next().unwrap_or_default())
            && !method.contains('$')
            && method.ends_with(|letter: char| letter.is_ascii_digit())
    };
    let chain: Vec<&str> = methods.iter().rev().filter(is_own).map(|(_, method)| *method).collect();
    let name = thread.trim_start_matches("b-");
    match methods.last() {
        Some(("java.lang.Thread", "run") | ("jdk.internal.vm.Continuation", "enter")) if !chain.is_empty() => {
            if chain.iter().enumerate().all(|(depth, method)| *method == format!("{name}{depth}")) {
                Verdict::Whole(chain.len() - 1)
            } else {
                Verdict::Impossible
            }
        }
        _ => Verdict::Rootless,
    }
}
