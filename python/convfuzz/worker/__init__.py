"""The process that runs a Python target, and what every adapter builds on."""
