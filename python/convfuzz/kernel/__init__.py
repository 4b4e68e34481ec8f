"""Finds a user's function or module class, and decides how to call it and what to test."""
