"""Helpers that the test folders share."""
