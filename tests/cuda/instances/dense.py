"""Dense products, convolution and transforms. A row is (header, instance, architectures)."""

K, MN = "KMajor<BFloat>", "MnMajor<BFloat>"
FLOATS = "KMajor<float>, MnMajor<float>"
DOUBLES = "MnMajor<double>, MnMajor<double>"
INSTANCES = [
    (
        "dense/gemm.cuh",
        f"dense_gemm<SimtTile<{K}, MnMajor<float>, 128, 16, 32, 32, 4>, Store<float>>",
        (75,),
    ),
    ("dense/gemm.cuh", f"dense_gemm<DotTile<{K}, KMajor<float>, 4, 8>, Store<float>>", (75,)),
    (
        "dense/gemm.cuh",
        f"dense_gemm<OuterTile<{MN}, MnMajor<float>, 128, 8>, Store<float>>",
        (80,),
    ),
    ("dense/gemm.cuh", f"dense_gemm<ShallowTile<{FLOATS}, 64, 8>, Addmm<Store<BFloat>>>", (90,)),
    (
        "dense/masked_gemm.cuh",
        f"masked_gemm<SimtTile<{FLOATS}, 64, 64, 16, 8, 16>, 64, false>",
        (75,),
    ),
    (
        "dense/masked_gemm.cuh",
        f"masked_gemm<TensorCoreTile<{K}, {MN}, 32, 256, 32, 1, 4, 3, false>, 32, true>",
        (80,),
    ),
    ("dense/sm90_masked_gemm.cuh", f"sm90_masked_gemm<{MN}, {K}, 1, 3, 2, 4, false>", (90,)),
    (
        "dense/grouped_gemm.cuh",
        f"grouped_gemm<TensorCoreTile<{K}, {K}, 16, 64, 128, 1, 4, 4, false>, Store<BFloat>>",
        (90,),
    ),
    (
        "dense/grouped_gemm.cuh",
        f"segmented_gemm<SimtTile<{DOUBLES}, 64, 64, 8, 16, 16>, Store<double>>",
        (75,),
    ),
    ("dense/conv.cuh", "gather_patches<uint4, 2>", (75,)),
    ("dense/conv.cuh", "depthwise_conv<BFloat, 8, 3>", (80,)),
    (
        "dense/implicit_gemm_conv.cuh",
        f"implicit_gemm_conv<TensorCoreTile<{K}, {K}, 128, 64, 64, 8, 1, 3, true>, "
        "Store<BFloat>, 2>",
        (90,),
    ),
    ("dense/scaled_half.cuh", "scale_to_half", (75,)),
    ("dense/scaled_half.cuh", "unscale_product", (75,)),
    ("dense/fp8.cuh", "quantize_fp8<BFloat>", (75, 90)),
    ("dense/fft.cuh", "scale_floats", (75,)),
    ("dense/fft.cuh", "make_hermitian", (80,)),
    ("dense/hadamard.cuh", "hadamard_within<Half, float>", (75,)),
    ("dense/hadamard.cuh", "hadamard_across<BFloat>", (90,)),
]
