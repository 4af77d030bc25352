//! Agents and JVMTI environments.
