import os

# NumPy's own threads spin after each call, and would starve ours and the other test processes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
