"""Replacements that each serve one family of models."""
