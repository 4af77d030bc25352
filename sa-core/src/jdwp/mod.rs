//! A read-only back end for Java debuggers.
