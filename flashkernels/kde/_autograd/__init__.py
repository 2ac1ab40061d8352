"""The log-density under autograd and the compiler."""
