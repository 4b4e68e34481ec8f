"""Checks a module against a reference module that has any operations around its convolutions."""
