/* Stands in for a GraalVM native image, by the symbol that each one exports. */
const char __svm_version_info[] = "stand-in";
