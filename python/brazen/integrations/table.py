"""Every function of another package that Brazen wraps or replaces."""

from brazen.integrations import rows_arrays, rows_models, rows_tokenizers, rows_training

SUBSTITUTIONS = (*rows_arrays.ROWS, *rows_models.ROWS, *rows_tokenizers.ROWS, *rows_training.ROWS)
