"""Folders that other tools have quantized, in Brazen's own modes and with the same weights."""
