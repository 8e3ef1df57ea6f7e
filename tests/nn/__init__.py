"""Tests of nn, optimizers and utils."""
