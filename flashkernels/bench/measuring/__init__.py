"""From a study's code and configuration to its rows."""
