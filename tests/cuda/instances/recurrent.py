"""Recurrent layers."""

ALL = (75, 80, 90)
SEQUENTIAL = "recurrent/sequential.cuh"
INSTANCES = [
    (
        SEQUENTIAL,
        "sequential_sweep<BFloat, bool, kDelta, kOutputs, 128, 4, 4>",
        ALL,
    ),
    (
        SEQUENTIAL,
        "sequential_sweep<Half, float, kLowRank, kCotangents, 24, 1, 16>",
        (75,),
    ),
    ("recurrent/chunked.cuh", "prepare_chunks<false>", (80, 90)),
    ("recurrent/chunked.cuh", "chunked_sweep<kDelta, kOutputs, 128>", (80, 90)),
    ("recurrent/gradients.cuh", "recurrence_gradients<Half, kLowRank, true>", (75, 90)),
    ("recurrent/gradients.cuh", "selective_gradients<float>", (80,)),
    ("recurrent/causal_conv.cuh", "causal_conv<BFloat, 4, 4, 1, true>", ALL),
]
