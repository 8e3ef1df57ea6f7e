"""How GGUF and mlx-lm each name and arrange a model's settings and tensors."""
