"""Spares Triton's interpreter work that no result depends on. It is most of its time."""

import dataclasses
import operator

import triton
import triton.language as tl
from triton.runtime import interpreter


def skip_idle_work():
    if not triton.__version__.startswith("3.7."):  # these are its internals
        return

    # It checks every integer operation for overflow, and outside debug mode drops the answer.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)

    # It patches `tl` again at every call of a helper. Once for each module in a launch is enough.
    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        if function.__module__ in patched:
            return None
        patched.add(function.__module__)
        return patch(function)

    def launch_afresh(*args, **kwargs):
        patched.clear()
        return launch(*args, **kwargs)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh

    # Every operation builds and checks anew the same few types and shapes.
    def block_key(self, dtype, shape):
        return dtype.name, *map(operator.index, shape)

    block_fields = _remembered(_fields_from(tl.block_type.__init__), block_key)
    tensor_fields = _remembered(_fields_from(tl.tensor.__init__), lambda _, __, dtype: dtype.name)
    tl.block_type.__init__ = lambda *arguments: vars(arguments[0]).update(block_fields(*arguments))
    tl.tensor.__init__ = lambda self, handle, type: vars(self).update(
        tensor_fields(self, None, type), handle=handle
    )
    interpreter._get_np_dtype = _remembered(interpreter._get_np_dtype, lambda dtype: dtype.name)


def _fields_from(initialise):
    def fields(instance, *arguments):
        initialise(instance, *arguments)
        return vars(instance).copy()

    return fields


def _remembered(function, key_of):
    known = {}

    def call(*arguments):
        if (key := key_of(*arguments)) not in known:
            known[key] = function(*arguments)
        return known[key]

    return call
