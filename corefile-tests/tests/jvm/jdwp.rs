//! `rsa jdwp`.
