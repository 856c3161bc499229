"""Keeping a public class's inherited methods as fast as its compiled base's."""


cdef extern from "Python.h":
    """
    static PyObject *method_for(PyObject *type, PyObject *method) {
        if (!Py_IS_TYPE(method, &PyMethodDescr_Type)) return Py_NewRef(method);
        if (!PyType_IsSubtype((PyTypeObject *)type, PyDescr_TYPE(method))) return Py_NewRef(method);
        return PyDescr_NewMethod((PyTypeObject *)type, ((PyMethodDescrObject *)method)->d_method);
    }
    """
    object method_for(object owner, object method)


def direct_calls(cls):
    """Make a subclass's inherited kernel methods as cheap to call as the kernel's own.

    CPython calls a C method directly only on an instance of the very class that declares it.
    """
    for name in type.__dir__(cls):
        if not name.startswith("__"):
            inherited = getattr(cls, name)
            own = method_for(cls, inherited)
            if own is not inherited:
                setattr(cls, name, own)
    return cls
