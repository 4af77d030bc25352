//! `rsa agents`.
