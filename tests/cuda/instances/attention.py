"""Attention and RoPE."""

ALL = (75, 80, 90)
INSTANCES = [
    ("attention/rope.cuh", "rope<float, 4>", ALL),
    ("attention/input.cuh", "attention_input<BFloat, 3>", ALL),
    ("attention/input_packs.cuh", "attention_input_packs<BFloat, 3>", ALL),
    ("attention/write_pages.cuh", "write_pages<16>", ALL),
    (
        "attention/paged_decoding.cuh",
        "paged_decoding<AttentionTraits<Half, NoMask, kMma, 32, 32, 1, 16, 2>, PlainCache<false>>",
        ALL,
    ),
    (
        "attention/paged_prefill.cuh",
        "paged_prefill<AttentionTraits<Half, NoMask, kMma, 32, 32, 4, 16, 2>, PlainCache<false>>",
        (75, 80),
    ),
    (
        "attention/paged_prefill.cuh",
        "paged_prefill<AttentionTraits<Half, NoMask, kWgmma, 64, 64, 8, 64, 3>, "
        "PackedCache<mode::affine<8, 32, Half>, mode::affine<8, 32, Half>>>",
        (90,),
    ),
    ("attention/mask_spans.cuh", "find_mask_spans<Bool>", ALL),
    ("attention/flash_decoding.cuh", "flash_decoding<Half, NoMask, kMma, 64, 64, 16>", ALL),
    (
        "attention/packed_decoding.cuh",
        "flash_decoding<Half, Bool, kMma, 32, 32, 16, kCapped | kFilled, "
        "PackedCache<mode::affine<8, 32, Half>, mode::affine<4, 32, float>>>",
        ALL,
    ),
]

for traits, targets in (
    ("AttentionTraits<BFloat, BFloat, kSimt, 32, 32, 4, 16, 2>", (75,)),
    ("AttentionTraits<Half, Bool, kMma, 32, 64, 4, 16, 2>", (75, 80)),
    ("AttentionTraits<BFloat, NoMask, kWgmma, 128, 128, 8, 64, 3>", (90,)),
):
    INSTANCES += [
        ("attention/flash_attention.cuh", f"flash_attention<{traits}>", targets),
        ("attention/flash_backward.cuh", f"flash_backward_dq<{traits}>", targets),
        ("attention/flash_backward.cuh", f"flash_backward_dkdv<{traits}, true, true>", targets),
    ]
