"""Each API's fields, translated to the engine's requests, and its answers."""
