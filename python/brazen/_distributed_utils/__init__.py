"""The private parts of MLX's launcher that `mlx_lm share` imports."""
