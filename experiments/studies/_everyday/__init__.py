"""The kinds of call that the study `everyday` times, in a module for each family."""
