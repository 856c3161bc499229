/* What `--loadmodule` opens: it starts Python inside the server, and hands over to it.
 *
 * The server has no Python symbols when it opens this file, so the file may name none. It opens
 * libpython itself, globally, as every extension module expects, and calls it through pointers.
 * Python is never shut down, so after a refusal MODULE LOAD can try again with other arguments.
 */
#include <Python.h>

#include <dlfcn.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "module_api.h"

#define BUILT_FOR Py_STRINGIFY(PY_MAJOR_VERSION) "." Py_STRINGIFY(PY_MINOR_VERSION)
#define ADVICE "; pass exactly the arguments that `probds module-args` prints"
#define REFUSE(...) (api.Log(ctx, "warning", "cannot load: " __VA_ARGS__), SERVER_ERROR)
#define MODULE_VERSION 1

#ifdef Py_GIL_DISABLED
#define FREE_THREADED 1
#else
#define FREE_THREADED 0
#endif

#define PYTHON_FUNCTIONS(X) \
    X(Py_IsInitialized) X(PyPreConfig_InitPythonConfig) X(Py_PreInitialize) \
    X(PyConfig_InitPythonConfig) X(PyConfig_SetBytesString) X(PyConfig_Clear) \
    X(Py_InitializeFromConfig) X(PyStatus_Exception) X(PyEval_SaveThread) \
    X(PyGILState_Ensure) X(PyGILState_Release) X(PySys_GetObject) X(PySequence_Contains) \
    X(PyList_New) X(PyList_Insert) X(PyUnicode_DecodeFSDefault) X(PyUnicode_AsUTF8) \
    X(PyImport_ImportModule) X(PyCapsule_New) X(PyObject_CallMethod) X(PyObject_Str) \
    X(PyErr_Fetch) X(PyErr_NormalizeException) X(PyErr_Clear) X(Py_DecRef)

static Api api;
static struct {
#define AS_POINTER(name) __typeof__(name) *name;
    PYTHON_FUNCTIONS(AS_POINTER)
} py;

static const char *argument(Str **argv, int argc, const char *prefix) {
    for (int i = argc - 1; i >= 0; i--) {
        const char *word = api.StringPtrLen(argv[i], NULL);
        if (!strncmp(word, prefix, strlen(prefix))) return word + strlen(prefix);
    }
    return NULL;
}

static int check_version(Ctx *ctx, void *library, const char *path) {
    const char *(*get_version)(void) = dlsym(library, "Py_GetVersion");
    if (!get_version) return REFUSE("%s is not a libpython" ADVICE, path);
    const char *version = get_version();
    if (strncmp(version, BUILT_FOR ".", strlen(BUILT_FOR ".")) ||
        (strstr(version, "free-threading") != NULL) != FREE_THREADED)
        return REFUSE("%s is Python %.*sbut this probds was built for %s" BUILT_FOR ADVICE, path,
                      (int)strcspn(version, "("), version, FREE_THREADED ? "free-threaded " : "");
    return SERVER_OK;
}

static int open_python(Ctx *ctx, const char *path) {
    /* Locally at first, so that the wrong library leaves no symbols behind. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return REFUSE("%s; install the shared library of Python " BUILT_FOR ADVICE, dlerror());
    if (check_version(ctx, library, path) != SERVER_OK) {
        dlclose(library);
        return SERVER_ERROR;
    }
    if (!dlopen(path, RTLD_NOW | RTLD_GLOBAL)) return REFUSE("%s", dlerror());
#define LOOK_UP(name) \
    if (!(py.name = dlsym(library, #name))) return REFUSE("%s has no " #name ADVICE, path);
    PYTHON_FUNCTIONS(LOOK_UP)
    return SERVER_OK;
}

/* The locale, the signals and the C streams stay the server's. */
static PyStatus start_python(const char *executable) {
    PyPreConfig early;
    py.PyPreConfig_InitPythonConfig(&early);
    early.configure_locale = 0;
    early.utf8_mode = 1;
    PyStatus status = py.Py_PreInitialize(&early);
    if (py.PyStatus_Exception(status)) return status;

    PyConfig config;
    py.PyConfig_InitPythonConfig(&config);
    config.parse_argv = config.install_signal_handlers = config.faulthandler = 0;
    config.configure_c_stdio = config.buffered_stdio = 0;
    status = py.PyConfig_SetBytesString(&config, &config.executable, executable);
    if (!py.PyStatus_Exception(status)) status = py.Py_InitializeFromConfig(&config);
    py.PyConfig_Clear(&config);
    if (!py.PyStatus_Exception(status)) py.PyEval_SaveThread();
    return status;
}

static int insert_text(PyObject *list, Py_ssize_t index, const char *text, int unless_present) {
    PyObject *item = py.PyUnicode_DecodeFSDefault(text);
    int present = !item ? -1 : unless_present ? py.PySequence_Contains(list, item) : 0;
    int failed = present < 0 || (!present && py.PyList_Insert(list, index, item));
    py.Py_DecRef(item);
    return failed;
}

/* This file is ROOT/probds/_native/_loader.*, and ROOT may be a source tree. */
static int make_package_importable(void) {
    Dl_info self;
    char root[PATH_MAX], *slash;
    if (!dladdr(&api, &self) || !realpath(self.dli_fname, root)) return 0;
    for (int up = 0; up < 3 && (slash = strrchr(root, '/')); up++) slash[slash == root] = '\0';
    return insert_text(py.PySys_GetObject("path"), 0, root, 1);
}

static int refuse_with_exception(Ctx *ctx, const char *advice) {
    PyObject *type, *error, *traceback;
    py.PyErr_Fetch(&type, &error, &traceback);
    py.PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *text = py.PyObject_Str(error);
    const char *reason = text ? py.PyUnicode_AsUTF8(text) : NULL;
    py.PyErr_Clear();
    int status = REFUSE("%s%s", reason ? reason : "Python failed", advice);
    py.Py_DecRef(text), py.Py_DecRef(type), py.Py_DecRef(error), py.Py_DecRef(traceback);
    return status;
}

static int hand_over(Ctx *ctx, Str **argv, int argc) {
    PyObject *startup = NULL, *result = NULL;
    if (make_package_importable() ||
        !(startup = py.PyImport_ImportModule("probds.hosts.redis._startup")))
        return refuse_with_exception(ctx, ADVICE);
    PyObject *words = py.PyList_New(0);
    PyObject *capsule = words ? py.PyCapsule_New(ctx, CONTEXT_CAPSULE, NULL) : NULL;
    int failed = !capsule;
    for (int i = 0; i < argc && !failed; i++)
        failed = insert_text(words, i, api.StringPtrLen(argv[i], NULL), 0);
    if (!failed) result = py.PyObject_CallMethod(startup, "start", "OO", capsule, words);
    int status = result ? SERVER_OK : refuse_with_exception(ctx, "");
    py.Py_DecRef(result), py.Py_DecRef(capsule), py.Py_DecRef(words), py.Py_DecRef(startup);
    return status;
}

__attribute__((visibility("default"))) int RedisModule_OnLoad(Ctx *ctx, Str **argv, int argc) {
    const char *missing = find_functions(ctx, &api);
    if (missing)
        return REFUSE("probds needs Redis 7.0 or later, or Valkey; this server has no %s", missing);
    if (api.IsModuleNameBusy("probds"))
        return REFUSE("probds is loaded already; name all its modules in one modules= argument");
    api.SetModuleAttribs(ctx, "probds", MODULE_VERSION, 1);

    const char *executable = argument(argv, argc, "python=");
    const char *library = argument(argv, argc, "libpython=");
    if (!executable || !library) return REFUSE("python= and libpython= are required" ADVICE);
    if (access(executable, X_OK)) return REFUSE("%s: %s" ADVICE, executable, strerror(errno));
    if (open_python(ctx, library) != SERVER_OK) return SERVER_ERROR;
    if (!py.Py_IsInitialized()) {
        PyStatus status = start_python(executable);
        if (py.PyStatus_Exception(status))
            return REFUSE("%s did not start as Python " BUILT_FOR ": %s; unset PYTHONHOME" ADVICE,
                          executable, status.err_msg ? status.err_msg : "it exited");
    }
    PyGILState_STATE gil = py.PyGILState_Ensure();
    int status = hand_over(ctx, argv, argc);
    py.PyGILState_Release(gil);
    return status;
}
