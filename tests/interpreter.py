"""Spares Triton's interpreter work that no result depends on. It is about half of its time."""

import dataclasses

import triton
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
