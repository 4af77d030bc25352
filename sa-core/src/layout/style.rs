/// How this JDK's own tools word their output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Style {
    /// Class lists name each class's module.
    pub modules: bool,
    /// A compiled `Object.wait` gets a line that says that its object is not available.
    pub unavailable_wait_object: bool,
    /// A compiler thread says what it is compiling.
    pub compile_tasks: bool,
    /// A thread dump starts with the `Threads class SMR info` block.
    pub thread_list_block: bool,
    /// Thread headers have `cpu=` and `elapsed=`, and a further space at their end.
    pub thread_times: bool,
    /// The JNI line counts weak references too.
    pub weak_jni_count: bool,
    /// A blank line follows each member of a deadlock.
    pub spaced_deadlocks: bool,
    /// `nid=` is decimal.
    pub decimal_thread_id: bool,
    /// The OS thread id also stands in brackets after the Java id.
    pub bracketed_thread_id: bool,
}

impl Style {
    pub(super) fn of(release: u32) -> Self {
        Self {
            modules: release >= 9,
            unavailable_wait_object: release >= 9,
            compile_tasks: release >= 9,
            thread_list_block: release >= 10,
            thread_times: release >= 11,
            weak_jni_count: release >= 11,
            spaced_deadlocks: release >= 13,
            decimal_thread_id: release >= 18,
            bracketed_thread_id: release >= 19,
        }
    }
}
