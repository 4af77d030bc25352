/* The native methods of the test programs. */
#include <jni.h>
#include <string.h>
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
