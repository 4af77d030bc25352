/* A JVMTI agent. Its option selects what it does:
 *   events    one event in each combination of enabled and with a callback, and MethodEntry for "traced" threads
 *   global    MethodExit for all threads
 *   sample    allocation sampling, which needs JDK 11
 *   disposed  gives its environment back
 * With any other it takes an environment and does nothing. */
#include <jvmti.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) ((call) == JVMTI_ERROR_NONE ? (void)0 : abort())
#define ENABLE(event, thread) CHECK((*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, event, thread))

static void JNICALL ignore(void) {}

static void JNICALL on_thread_start(jvmtiEnv *jvmti, JNIEnv *jni, jthread thread) {
    jvmtiThreadInfo info;
    if ((*jvmti)->GetThreadInfo(jvmti, thread, &info) == JVMTI_ERROR_NONE && strstr(info.name, "traced")) {
        ENABLE(JVMTI_EVENT_METHOD_ENTRY, thread);
        ENABLE(JVMTI_EVENT_MONITOR_WAITED, thread);
    }
}

/* The specification's numbers stand for the names, which older headers lack and no macro announces. */
static void sample(jvmtiEnv *jvmti) {
    enum { CAPABILITY = 43, EVENT = 86, SET_INTERVAL = 156 };
    unsigned long capabilities[2] = {1ul << CAPABILITY};
    void *callbacks[EVENT - JVMTI_MIN_EVENT_TYPE_VAL + 1] = {[EVENT - JVMTI_MIN_EVENT_TYPE_VAL] = ignore};
    jvmtiError (*set_interval)(jvmtiEnv *, jint) = ((void **)*jvmti)[SET_INTERVAL - 1];
    CHECK((*jvmti)->AddCapabilities(jvmti, (void *)capabilities));
    CHECK((*jvmti)->SetEventCallbacks(jvmti, (void *)callbacks, sizeof callbacks));
    CHECK(set_interval(jvmti, 4096));
    ENABLE(EVENT, NULL);
}

JNIEXPORT jint JNICALL Agent_OnLoad(JavaVM *vm, char *option, void *reserved) {
    jvmtiEnv *jvmti;
    jvmtiCapabilities capabilities = {0};
    jvmtiEventCallbacks callbacks = {0};
    if ((*vm)->GetEnv(vm, (void **)&jvmti, JVMTI_VERSION_1_2) != JNI_OK) {
        return JNI_ERR;
    }
    if (!strcmp(option, "sample")) {
        sample(jvmti);
        return JNI_OK;
    }
    if (!strcmp(option, "events")) {
        capabilities.can_generate_method_entry_events = 1;
        capabilities.can_generate_monitor_events = 1;
        capabilities.can_generate_garbage_collection_events = 1;
        callbacks.ThreadStart = on_thread_start;
        callbacks.MethodEntry = (void *)ignore;
        callbacks.ClassLoad = (void *)ignore;
        callbacks.GarbageCollectionFinish = (void *)ignore;
#ifdef JNI_VERSION_21
        capabilities.can_support_virtual_threads = 1;
        callbacks.VirtualThreadStart = on_thread_start;
#endif
    } else if (!strcmp(option, "global")) {
        capabilities.can_generate_method_exit_events = 1;
        callbacks.MethodExit = (void *)ignore;
    }
    CHECK((*jvmti)->AddCapabilities(jvmti, &capabilities));
    CHECK((*jvmti)->SetEventCallbacks(jvmti, &callbacks, sizeof callbacks));
    if (!strcmp(option, "events")) {
        ENABLE(JVMTI_EVENT_THREAD_START, NULL);
        ENABLE(JVMTI_EVENT_GARBAGE_COLLECTION_FINISH, NULL);
        ENABLE(JVMTI_EVENT_MONITOR_WAIT, NULL);
#ifdef JNI_VERSION_21
        ENABLE(JVMTI_EVENT_VIRTUAL_THREAD_START, NULL);
#endif
    } else if (!strcmp(option, "global")) {
        ENABLE(JVMTI_EVENT_METHOD_EXIT, NULL);
    } else if (!strcmp(option, "disposed")) {
        CHECK((*jvmti)->DisposeEnvironment(jvmti));
    }
    return JNI_OK;
}

JNIEXPORT jint JNICALL Agent_OnAttach(JavaVM *vm, char *option, void *reserved) {
    return Agent_OnLoad(vm, option, reserved);
}
