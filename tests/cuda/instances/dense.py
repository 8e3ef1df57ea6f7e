"""Dense products, convolution and transforms. A row is (header, instance, architectures)."""

ROWS, COLUMNS = "Factor<BFloat, true>", "Factor<BFloat, false>"
FLOATS = "Factor<float, true>, Factor<float, false>"
DOUBLES = "Factor<double, false>"
INSTANCES = [
    (
        "dense/product.cuh",
        f"tiled_product<PlainTile<{ROWS}, Factor<float, false>, 128, 16, 32, 32, 4>, float>",
        (75,),
    ),
    ("dense/product.cuh", "finish_product<Complex>", (80,)),
    (
        "dense/masked.cuh",
        f"masked_product<PlainTile<{FLOATS}, 64, 64, 16, 8, 16>, 64, false>",
        (75,),
    ),
    (
        "dense/masked.cuh",
        f"masked_product<TensorTile<{ROWS}, {COLUMNS}, 32, 256, 32, 1, 4, 3>, 32, true>",
        (80,),
    ),
    (
        "dense/masked_hopper.cuh",
        f"masked_product_on_hopper<MaskedPipeline<{COLUMNS}, {ROWS}, 1, 3, 2, 4, false>>",
        (90,),
    ),
    (
        "dense/product.cuh",
        f"tiled_product<DotTile<{ROWS}, Factor<float, true>, 4, 8>, float>",
        (75,),
    ),
    (
        "dense/product.cuh",
        f"tiled_product<OuterTile<{COLUMNS}, Factor<float, false>, 128, 8>, float>",
        (80,),
    ),
    ("dense/product.cuh", f"tiled_product<ShallowTile<{FLOATS}, 64, 8>, BFloat>", (90,)),
    ("dense/gathered.cuh", "group_pairs", (75,)),
    (
        "dense/gathered.cuh",
        f"gathered_product<TensorTile<{ROWS}, {ROWS}, 16, 64, 128, 1, 4, 4>>",
        (90,),
    ),
    (
        "dense/gathered.cuh",
        f"segmented_product<PlainTile<{DOUBLES}, {DOUBLES}, 64, 64, 8, 16, 16>>",
        (75,),
    ),
    ("dense/conv.cuh", "gather_patches<uint4, 2>", (75,)),
    ("dense/conv.cuh", "depthwise_conv<BFloat, 8, 3>", (80,)),
    ("dense/implicit_conv.cuh", f"implicit_conv<GroupTile<{ROWS}, {ROWS}, 128, 64, 3>, 2>", (90,)),
    ("dense/scaled_half.cuh", "scale_to_half", (75,)),
    ("dense/scaled_half.cuh", "unscale_product", (75,)),
    ("dense/fft.cuh", "scale_floats", (75,)),
    ("dense/fft.cuh", "make_hermitian", (80,)),
    ("dense/hadamard.cuh", "hadamard_within<Half, float>", (75,)),
    ("dense/hadamard.cuh", "hadamard_across<BFloat>", (90,)),
]
