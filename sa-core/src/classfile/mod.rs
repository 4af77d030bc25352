//! Rebuilds class files from loaded classes.
