"""The parts of serve.py: its work, its clients, and the two servers."""
