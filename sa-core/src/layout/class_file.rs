//! What is needed to turn a loaded class back into a class file.
