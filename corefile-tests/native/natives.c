/* The native methods of the test programs. */
#include <jni.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static volatile int in_instance, in_static;

static void sleep_for_ever(volatile int *has_begun) {
    for (*has_begun = 1;;) pause();
}

JNIEXPORT void JNICALL Java_Resting_sleepInNative(JNIEnv *env, jobject self) {
    sleep_for_ever(&in_instance);
}

JNIEXPORT void JNICALL Java_Resting_00024Natives_sleepInStaticNative(JNIEnv *env, jclass type) {
    sleep_for_ever(&in_static);
}

JNIEXPORT jboolean JNICALL Java_Resting_isInNative(JNIEnv *env, jclass type, jstring method) {
    return (*env)->GetStringLength(env, method) == strlen("static") ? in_static : in_instance;
}

static void run(JNIEnv *env, jobject task) {
    jmethodID method = (*env)->GetMethodID(env, (*env)->FindClass(env, "java/lang/Runnable"), "run", "()V");
    (*env)->CallVoidMethod(env, task, method);
    (*env)->ExceptionCheck(env);
}

JNIEXPORT void JNICALL Java_Resting_00024Callbacks_callBack(JNIEnv *env, jclass type, jobject task) {
    run(env, task);
}

JNIEXPORT void JNICALL Java_Busy_callBack(JNIEnv *env, jclass type, jobject task) {
    run(env, task);
}

JNIEXPORT void JNICALL Java_Objects_holdGlobally(JNIEnv *env, jclass type, jobject object) {
    (*env)->NewGlobalRef(env, object);
}

JNIEXPORT void JNICALL Java_Objects_holdLocally(JNIEnv *env, jclass type, jclass made, jobject task) {
    (*env)->AllocObject(env, made);
    run(env, task);
}

JNIEXPORT void JNICALL Java_Trouble_crash(JNIEnv *env, jclass type) {
    *(volatile int *)0x1234 = 1;
}

/* The parent of a vfork sleeps uninterruptibly until its child has ended. */
JNIEXPORT void JNICALL Java_Trouble_sleepUninterruptibly(JNIEnv *env, jclass type, jint seconds) {
    if (vfork() == 0) {
        sleep(seconds);
        _exit(0);
    }
}

JNIEXPORT void JNICALL Java_Trouble_scatter(JNIEnv *env, jclass type) {
    const size_t count = 34000, distance = 128 << 10;
    char *pages = mmap(NULL, count * distance, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    madvise(pages, count * distance, MADV_NOHUGEPAGE);
    for (size_t index = 0; index < count; index++) pages[index * distance] = 1;
}

static atomic_int signals;

static void count_signal(int number) {
    signals++;
}

JNIEXPORT void JNICALL Java_Checked_countSignals(JNIEnv *env, jclass type) {
    signal(SIGRTMIN + 3, count_signal);
}

JNIEXPORT jint JNICALL Java_Checked_signals(JNIEnv *env, jclass type) {
    return signals;
}

JNIEXPORT void JNICALL Java_Trouble_resetQuit(JNIEnv *env, jclass type) {
    signal(SIGQUIT, SIG_DFL);
}

/* As an agent, this says what it was given, and fails if that is "fail". */
JNIEXPORT jint JNICALL Agent_OnAttach(JavaVM *vm, char *options, void *reserved) {
    dprintf(1, "agent %s\n", options);
    return strcmp(options, "fail") == 0 ? 7 : 0;
}
