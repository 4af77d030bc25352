//! What a thread's stack says about it, and threads that have the same stack.

use crate::analysis::threads::{Frame, JavaPlace, Thread};
use crate::vm::ThreadState;
use serde::Serialize;

/// The JDK's methods in which a thread waits for work, and not in the middle of some.
const IDLE_METHODS: [&str; 8] = ["getTask", "awaitWork", "take", "poll", "select", "doSelect", "accept", "remove"];

/// Threads whose stacks are identical.
#[derive(Debug, Clone, Serialize)]
pub struct StackGroup {
    /// Their names.
    pub threads: Vec<String>,
    /// The frames of the first.
    pub frames: Vec<Frame>,
}

/// The largest group comes first.
pub(super) fn groups<'t>(threads: impl IntoIterator<Item = &'t Thread>) -> Vec<StackGroup> {
    let (mut groups, mut indexes) = (Vec::<StackGroup>::new(), rustc_hash::FxHashMap::default());
    for thread in threads {
        let places: Vec<_> = thread.frames.iter().map(|frame| &frame.place).collect();
        let index = *indexes.entry(places).or_insert(groups.len());
        groups
            .extend((index == groups.len()).then(|| StackGroup { threads: Vec::new(), frames: thread.frames.clone() }));
        groups[index].threads.push(thread.name.clone());
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.threads.len()));
    groups
}

/// The JDK's frames on top of a stack, and the program's own frame that has called them.
fn split_at_own(frames: &[Frame]) -> (impl Iterator<Item = &JavaPlace>, Option<&JavaPlace>) {
    let mut places = frames.iter().filter_map(Frame::java);
    (places.clone().take_while(|place| place.is_jdk()), places.find(|place| !place.is_jdk()))
}

/// Where a thread is: its newest frame outside the JDK, or else its newest.
pub(super) fn whereabouts(thread: &Thread) -> String {
    let (mut jdk, own) = split_at_own(&thread.frames);
    own.or_else(|| jdk.next()).map_or("no Java method".into(), |place| place.text.clone())
}

/// The method of the JDK that the program has called, and the place of that call.
pub fn waiting_place(frames: &[Frame]) -> String {
    match split_at_own(frames) {
        (jdk, Some(own)) => {
            let called = jdk.last().map(|called| format!("{}.{}, called from ", called.class, called.method));
            called.unwrap_or_default() + &own.text
        }
        (mut jdk, None) => jdk.next().map_or("no Java method".into(), |place| place.text.clone()),
    }
}

pub(super) fn is_waiting(thread: &Thread) -> bool {
    // At a safepoint the JVM blocks the threads that compute, too.
    thread.running == Some(ThreadState::InNative) || thread.status.is_some_and(|status| status.state != "RUNNABLE")
}

/// Whether a thread looks as if it waits for work.
pub(super) fn is_idle(thread: &Thread) -> bool {
    // A read from a socket polls too.
    let is_for_work =
        |place: &JavaPlace| IDLE_METHODS.contains(&place.method.as_str()) && &*place.class != "sun.nio.ch.Net";
    let (mut jdk, own) = split_at_own(&thread.frames);
    own.is_none() || jdk.any(is_for_work)
}

/// The name without the number at its end.
pub(super) fn pool_of(thread: &Thread) -> &str {
    thread.name.trim_end_matches(|letter: char| letter.is_ascii_digit())
}
