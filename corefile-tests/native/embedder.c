/* Embeds a JVM. It loads libjvm, waits for a line of input, and runs Idle on a second thread while the first ends. */
#include <dlfcn.h>
#include <jni.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static jint (*create)(JavaVM **, void **, void *);

void *run_java(void *class_path) {
    JavaVMOption options[] = {{class_path}, {"-Xmx64m"}};
    JavaVMInitArgs arguments = {JNI_VERSION_1_8, 2, options, JNI_FALSE};
    JavaVM *vm;
    JNIEnv *env;
    create(&vm, (void **)&env, &arguments);
    jclass idle = (*env)->FindClass(env, "Idle");
    (*env)->CallStaticVoidMethod(env, idle, (*env)->GetStaticMethodID(env, idle, "main", "([Ljava/lang/String;)V"), NULL);
    return NULL;
}

int main(int count, char **arguments) {
    char newline;
    pthread_t thread;
    create = dlsym(dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL), "JNI_CreateJavaVM");
    /* As in a Go program, a handler of its own ends it. */
    signal(SIGQUIT, _exit);
    dprintf(1, "loaded\n");
    if (read(0, &newline, 1) != 1) return 1;
    pthread_create(&thread, NULL, run_java, arguments[2]);
    pthread_exit(NULL);
}
