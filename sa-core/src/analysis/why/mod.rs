//! What is wrong with a JVM.

pub(crate) fn touch(vm: &crate::vm::Snapshot) {
    vm.safepoint(&vm.java_threads()).ok();
}
