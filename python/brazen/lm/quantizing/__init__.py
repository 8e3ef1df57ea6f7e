"""What decides how a model is quantized for GGUF: each tensor's type, and each column's weight."""
