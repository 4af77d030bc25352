/// How this JDK's own tools word their output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Style {
    /// Class lists name each class's module.
    pub modules: bool,
    /// A compiled `Object.wait` gets a line that says that its object is not available.
    pub unavailable_wait_object: bool,
    /// A frame names no file once its class has been redefined.
    pub hides_redefined_source: bool,
    /// The hierarchy of classes says what each accessor of reflection invokes.
    pub accessor_targets: bool,
    /// A compiler thread says what it is compiling.
    pub compile_tasks: bool,
    /// A thread dump starts with the `Threads class SMR info` block.
    pub thread_list_block: bool,
    /// Thread headers have `cpu=` and `elapsed=`.
    pub thread_times: bool,
    /// Thread headers have a further space after the state.
    pub spaced_headers: bool,
    /// The JNI line counts weak references too.
    pub weak_jni_count: bool,
    /// A blank line follows each member of a deadlock.
    pub spaced_deadlocks: bool,
    /// `nid=` is decimal.
    pub decimal_thread_id: bool,
    /// The OS thread id also stands in brackets after the Java id.
    pub bracketed_thread_id: bool,
    /// `jstat` has columns for the pauses of concurrent collections.
    pub concurrent_gc_columns: bool,
    /// `jstat`'s columns are wide enough for large heaps.
    pub wide_gc_columns: bool,
    /// The table of flags names each one's origin, and does not mark those that were set with `:=`.
    pub flag_origins: bool,
    /// The list of compiled methods has their states.
    pub code_states: bool,
    /// `Compiler.codecache` ends with a sum and one line about compilation.
    pub code_cache_total: bool,
    /// `GC.heap_info` gives G1's reserved size.
    pub reserved_heap_size: bool,
    /// `GC.heap_info` is indented less, has shorter names for generations, and leaves out the metaspace.
    pub terse_heap_info: bool,
    /// `Thread.dump_to_file` has states, times and locks.
    pub dump_file_details: bool,
}

impl Style {
    /// From `java.vm.specification.version`, such as `1.8` or `17`.
    pub(crate) fn of_specification(version: &str) -> Self {
        Self::of(version.trim_start_matches("1.").parse().unwrap_or(u32::MAX))
    }

    pub(super) fn of(release: u32) -> Self {
        Self {
            modules: release >= 9,
            unavailable_wait_object: release >= 9,
            hides_redefined_source: release >= 9,
            accessor_targets: release >= 11,
            compile_tasks: release >= 9,
            thread_list_block: release >= 10,
            thread_times: release >= 11,
            spaced_headers: release >= 10,
            weak_jni_count: release >= 11,
            spaced_deadlocks: release >= 13,
            decimal_thread_id: release >= 18,
            bracketed_thread_id: release >= 19,
            concurrent_gc_columns: release >= 11,
            wide_gc_columns: release >= 16,
            flag_origins: release >= 9,
            code_states: release >= 10,
            code_cache_total: release >= 22,
            reserved_heap_size: release >= 22,
            terse_heap_info: release >= 25,
            dump_file_details: !(19..25).contains(&release),
        }
    }
}
