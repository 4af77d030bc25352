//! `rsa dumpclass`.
