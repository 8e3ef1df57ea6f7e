"""PTX instructions whose every bit the simulator should share with a GPU.

Inputs are a to f, and results w to z. A register's prefix is its width: h for 16 bits, r for 32,
l for 64 and p for a predicate. `[x|y]` makes one form for each choice.
"""

import itertools
import re

import numpy as np

SCALAR = """
[add|sub|mul.lo|mul.hi|min|max].[s16|u16] hz, ha, hb
[add|sub|mul.lo|mul.hi|min|max|mul24.lo|mul24.hi].[s32|u32] rz, ra, rb
[add|sub|mul.lo|mul.hi|min|max].[s64|u64] lz, la, lb
[add|min|max].[s16x2|u16x2] rz, ra, rb
v[add|sub|min|absdiff][2|4].[s32.s32.s32.sat|u32.u32.u32|u32.u32.u32.add] rz, ra, rb, rc
[add|sub].sat.s32 rz, ra, rb
or.b32 rb, rb, 2; [div|rem].[s32|u32] rz, ra, rb
or.b64 lb, lb, 2; [div|rem].[s64|u64] lz, la, lb
[mad.lo|mad.hi|sad].[s32|u32] rz, ra, rb, rc
mad.wide.[s32|u32] lz, ra, rb, lc
[abs|neg].s32 rz, ra
add.cc.u32 rz, ra, rb; madc.hi.cc.u32 ry, rc, rd, re; addc.u32 rx, 0, 0
sub.cc.u32 rz, ra, rb; subc.cc.u32 ry, rc, rd; subc.u32 rx, 0, 0
[dp4a|dp2a.lo|dp2a.hi].[s32|u32].[s32|u32] rz, ra, rb, rc
[shl.b16|shr.s16|shr.u16] hz, ha, rb
[shl.b32|shr.s32|shr.u32|bmsk.wrap.b32|bmsk.clamp.b32] rz, ra, rb
[shl.b64|shr.s64|shr.u64] lz, la, rb
[shf.l.wrap|shf.r.wrap|shf.l.clamp|shf.r.clamp|prmt].b32 rz, ra, rb, rc
lop3.b32 rz, ra, rb, rc, [0xEA|0x1B]
bfe.[s32|u32] rz, ra, rb, rc
and.b32 rb, rb, 255; and.b32 rc, rc, 255; bfe.[s64|u64] lz, la, rb, rc
bfi.b32 rz, ra, rb, rc, rd
[popc.b32|clz.b32|brev.b32|bfind.s32|bfind.u32|bfind.shiftamt.u32] rz, ra
[popc.b64|clz.b64|bfind.s64] rz, la
and.b32 rb, rb, 31; shr.s32 rc, rc, 28; fns.b32 rz, ra, rb, rc
[add|sub|mul|div].[rn|rz|rm|rp|rn.ftz].f32 rz, ra, rb
[min|max][|.NaN|.ftz].f32 rz, ra, rb
fma.[rn|rz|rm|rp|rn.ftz|rn.sat].f32 rz, ra, rb, rc
[sqrt|rcp].[rn|rz|rp].f32 rz, ra
copysign.f32 rz, ra, rb
[add.rn|add.rz|mul.rn|mul.rp|div.rn|min|max].f64 lz, la, lb
fma.[rn|rm].f64 lz, la, lb, lc
[add.rn|sub.rn|mul.rn|min|max|max.NaN].[f16x2|bf16x2] rz, ra, rb
fma.rn.[f16x2|sat.f16x2|relu.f16x2|bf16x2|relu.bf16x2] rz, ra, rb, rc
testp.[finite|infinite|number|notanumber|normal|subnormal].f32 pz, ra
setp.[eq|ne|lt|ge|equ|neu|leu|gtu|num|nan].f32 pz, ra, rb
setp.[lt.and.s32|ge.xor.u32|hi.or.u32|ls.and.u32] pz, ra, rb, !pc
setp.lt.[f16|bf16|s16] pz, ha, hb
set.[le|neu].[u32.f32|f32.f32|u32.f16x2|f16x2.f16x2|bf16x2.bf16x2] rz, ra, rb
cvt.[rni|rzi|rmi|rpi].[s32|u32|s8|u16|f32].f32 rz, ra
cvt.[rni|rzi].[s64|u64].f32 lz, ra
cvt.rzi.[s32|u32].f64 rz, la
cvt.[rni|rzi].[s64|u64|f64].f64 lz, la
cvt.[rn|rz|rm|rp].f32.[s32|u32] rz, ra
cvt.[rn|rz|rm|rp].f32.[s64|u64|f64] rz, la
cvt.[rn|rz|rp].f64.[s64|u64] lz, la
cvt.[rn|rz|rm|rp|rn.relu|rn.satfinite].[f16|bf16].f32 hz, ra
cvt.rn.[f16|bf16].[f64|s64] hz, la
cvt.rn.[f16|bf16].s32 hz, ra
cvt.[rn|rz].[f16x2|bf16x2].f32 rz, ra, rb
cvt.[f32.f16|f32.bf16|rzi.s32.f16|s32.s16|u32.s8] rz, ha
cvt.[sat.f32.f32|sat.s8.s32|sat.u8.s32|sat.s32.u32|rna.tf32.f32] rz, ra
cvt.rn.satfinite.[e4m3x2|e5m2x2].f32 hz, ra, rb
cvt.rn.f16x2.[e4m3x2|e5m2x2] rz, ha
cvt.pack.sat.[s8|u8].s32.b32 rz, ra, rb, rc
shfl.sync.[up|down|bfly|idx].b32 rz|pz, ra, rb, [0|31|0x1800|0x181F], -1
vote.sync.ballot.b32 rz, !pa, -1
match.any.sync.b32 rz, ra, -1
redux.sync.[add.s32|min.s32|max.u32|xor.b32] rz, ra, -1
movmatrix.sync.aligned.m8n8.trans.b16 rz, ra
mma.sync.aligned.m16n8k32.row.col.s32.[s8|u8].[s8|u8].s32 SUMS, {ra, rb, rc, rd}, {re, rf}, SUMS
mma.sync.aligned.m16n8k16.row.col.s32.s8.u8.s32 SUMS, {ra, rb}, {re}, SUMS
mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {rw, rx}, {ra}, {re}, {rb, rc}
TILE; stmatrix.sync.aligned.m8n8.x4[|.trans].shared.b16 (row), {ra, rb, rc, rd}; READ
TILE; st.shared.v4.b32 (row), {ra, rb, rc, rd}; bar.sync 0; LDMATRIX[|.trans].b16 SUMS, (row)
"""

# These get small whole numbers, so that the order of their sums does not matter.
PRODUCTS = """
mma.sync.aligned.m16n8k16.row.col.f32.[f16.f16|bf16.bf16].f32 SUMS, {ra, rb, rc, rd}, {re, rf}, SUMS
mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {rw, rx}, {ra, rb, rc, rd}, {re, rf}, {ra, rb}
mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 SUMS, {ra, rb}, {re}, SUMS
mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 SUMS, {ra, rb, rc, rd}, {re, rf}, SUMS
FILL; SWIZZLE [0|1|2|3]; WGMMA.f16.f16 SUMS, {ra, rb, rc, rd}, ld, 1, 1, -1, [0|1]; WAIT
FILL; SWIZZLE [0|1|2|3]; WGMMA.bf16.bf16 SUMS, ld, ld, 0, 1, 1, [0|1], 0; WAIT
"""

PHRASES = {
    "TILE": "mov.u32 row, tile; mad.lo.u32 row, thread, 16, row",
    "READ": "bar.sync 0; ld.shared.v4.b32 SUMS, (row)",
    "LDMATRIX": "ldmatrix.sync.aligned.m8n8.x4.shared",
    "FILL": "mov.u32 row, tile; cvt.u64.u32 le, row; mad.lo.u32 row, thread, 16, row; "
    + "".join(
        f"st.shared.v4.b32 (row+{2048 * i}), {{{', '.join('r' + name for name in names)}}}; "
        for i, names in enumerate(["abcd", "efab", "cdfe", "badc", "face", "dbfa"])
    )
    + "fence.proxy.async; bar.sync 0",
    "SWIZZLE": "shr.u64 le, le, 4; or.b64 le, le, 0x4000800000; mov.b64 ld,",
    "WGMMA": "shl.b64 ld, ld, 62; or.b64 ld, ld, le; wgmma.fence.sync.aligned; "
    "wgmma.mma_async.sync.aligned.m64n8k16.f32",
    "WAIT": "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0",
    "SUMS": "{rw, rx, ry, rz}",
}
THREADS, BLOCKS = 128, 32


def expand(table):
    for line in table.strip().splitlines():
        parts = re.split(r"\[(.*?)\]", line)
        choices = [part.split("|") if i % 2 else [part] for i, part in enumerate(parts)]
        yield from map("".join, itertools.product(*choices))


def kernel(form):
    """The PTX of `apply(inputs, results)`, in which each thread has six words of each."""
    for phrase, meaning in PHRASES.items():
        form = form.replace(phrase, meaning)
    loads = "".join(
        f"ld.u64 l{name}, [from+{8 * i}]; cvt.u32.u64 r{name}, l{name};"
        f"cvt.u16.u64 h{name}, l{name}; setp.lt.s32 p{name}, r{name}, 0;\n"
        for i, name in enumerate("abcdef")
    )
    declarations = "".join(
        f".reg .{kind} {', '.join(prefix + name for name in 'abcdefwxyz')};\n"
        for prefix, kind in {"h": "b16", "r": "b32", "l": "b64", "p": "pred"}.items()
    )
    return f""".version 8.3
.target sm_90a
.address_size 64
.visible .entry apply(.param .u64 inputs, .param .u64 results) {{
.shared .align 1024 .b8 tile[12288];
.reg .b32 thread, row; .reg .b64 from, to;
{declarations}
mov.u32 thread, %tid.x; mov.u32 row, %ctaid.x; mad.lo.u32 row, row, {THREADS}, thread;
ld.param.u64 from, [inputs]; mad.wide.u32 from, row, 48, from;
ld.param.u64 to, [results]; mad.wide.u32 to, row, 48, to;
{loads}
mov.b64 lz, 0; mov.b64 {{rw, rx}}, lz; mov.b64 {{ry, rz}}, lz; mov.b16 hz, 0; mov.pred pz, 0;
{form.replace("(", "[").replace(")", "]")};
st.v4.b32 [to], {{rw, rx, ry, rz}}; st.b64 [to+16], lz; st.b16 [to+24], hz;
selp.b32 row, 1, 0, pz; st.b32 [to+32], row;
}}"""


def awkward_bits(rng):
    """Random words, many of which are edge cases or ordinary numbers of some type."""
    count = BLOCKS * THREADS * 6
    edges = [0, -0.0, 0.5, 1, -1, 2.5, np.inf, -np.inf, np.nan, 2.0**31, 2.0**63, 1e-40, 65520, 464]
    numbers = rng.normal(size=count) * 4.0 ** rng.integers(-12, 12, count)
    numbers = np.where(rng.random(count) < 0.3, rng.choice(edges, count), numbers)
    with np.errstate(over="ignore"):
        kinds = [
            rng.integers(0, 2**64, count, np.uint64),
            rng.integers(-3, 70, count).view(np.uint64),
            numbers.view(np.uint64),
            numbers.astype(np.float32).view(np.uint32).astype(np.uint64),
            numbers.astype(np.float16).view(np.uint16).astype(np.uint64),
        ]
    return np.choose(rng.integers(0, len(kinds), count), kinds).reshape(-1, 6)


def whole_numbers(rng, form):
    values = rng.integers(-4, 5, (BLOCKS * THREADS, 24)).astype(np.float32)
    if "tf32" in form:
        return values[:, :12].copy().view(np.uint64)
    if "bf16" in form:
        return (values.view(np.uint32) >> 16).astype(np.uint16).view(np.uint64)
    return values.astype(np.float16).view(np.uint64)
