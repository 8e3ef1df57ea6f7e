"""The expressions that random programs are made of. `programs.Holes` fills each {hole}."""


def each(template, names):
    return [template.replace("NAME", name) for name in names.split()]


UNARY = """abs arccos arccosh arcsin arcsinh arctan arctanh bitwise_invert ceil conj cos cosh
    degrees erf erfinv exp expm1 floor imag isfinite isinf isnan isneginf isposinf log log10 log1p
    log2 logical_not negative positive radians real reciprocal round rsqrt sigmoid sign sin sinh
    sqrt square stop_gradient tan tanh trunc nan_to_num"""
BINARY = """add subtract multiply divide floor_divide remainder divmod power maximum minimum arctan2
    logaddexp equal not_equal less less_equal greater greater_equal logical_and logical_or
    logical_xor bitwise_and bitwise_or bitwise_xor array_equal isclose allclose"""
OPERATORS = "+ - * / // % ** & | ^ == != < <= > >="
REDUCTIONS = "all any sum prod max min mean var std logsumexp"
SCANS = "cumsum cumprod cummax cummin logcumsumexp"

ELEMENTWISE = [
    *each("mx.NAME({a})", UNARY),
    *each("mx.NAME({a}, {operand})", BINARY),
    *each("mx.NAME({operand}, {a})", BINARY),
    *each("{a} NAME {operand}", OPERATORS),
    *each("{scalar} NAME {a}", "+ - * / // % ** < >="),
    *each("{a} NAME {count}", "<< >>"),
    *each("NAME{a}", "- ~ +"),
    *each("in_place('NAME', {a}, {operand})", "add sub mul truediv floordiv mod pow and or xor"),
    "mx.round({a}, {offset})",
    "mx.clip({a}, {operand}, {operand})",
    "mx.clip({a}, None, {scalar})",
    "mx.where({operand}, {a}, {operand})",
    "mx.where({a}, {scalar}, {scalar})",
    "mx.nan_to_num({a}, 1.0, 2.0, -2.0)",
    "mx.from_fp8(mx.to_fp8({a}), {dtype})",
    *["{a}.astype({dtype})"] * 3,
]

REDUCING = [
    *each("mx.NAME({a}, {axes}, keepdims={flag})", f"{REDUCTIONS} median minmax count_nonzero"),
    *each("{a}.NAME({axes}, {flag})", REDUCTIONS),
    *each("mx.NAME({a}, {axes}, ddof={count})", "var std"),
    *each("mx.NAME({a}, {axis_or_none}, {flag})", "argmax argmin"),
    *each("mx.NAME({a}, {axis_or_none}, reverse={flag}, inclusive={flag})", SCANS),
    *each("mx.NAME({a}, {axis}, dtype={dtype})", "cumsum cumprod"),
    "mx.softmax({a}, {axes}, precise={flag})",
    "mx.diff({a}, {count}, {axis})",
]

SHAPING = [
    *each("{a}.NAME", "T mT real imag flatten() squeeze() tolist() item()"),
    *each("mx.NAME({a})", "atleast_1d atleast_2d atleast_3d matrix_transpose contiguous"),
    *each("mx.NAME({a}, {axes})", "flip squeeze expand_dims"),
    *each("mx.NAME({a}, {axis}, {axis})", "swapaxes moveaxis flatten"),
    *each("mx.NAME([{a}, {like}, {a}], {axis})", "concatenate stack"),
    *each("mx.NAME({a}, {offset})", "tril triu"),
    *each("mx.NAME({a}, {dtype})", "zeros_like ones_like view"),
    "mx.concatenate([{a}, {any}], None)",
    "mx.transpose({a}, {permutation})",
    "{a}.reshape({new_shape})",
    "mx.unflatten({a}, {axis}, (-1, {count}))",
    "mx.broadcast_to({a}, ({count}, *{shape}))",
    "mx.broadcast_to({a}, {any_shape})",
    "mx.broadcast_arrays({a}, {broadcastable})",
    "mx.split({a}, {count}, {axis})",
    "mx.split({a}, [{offset}, {offset}], {axis})",
    "mx.unstack({a}, axis={axis})",
    "mx.repeat({a}, {count}, {axis_or_none})",
    "mx.tile({a}, ({count}, {count}))",
    "mx.roll({a}, {offset}, {axes})",
    "mx.pad({a}, ({count}, {count}), constant_values={scalar})",
    *each("mx.pad({a}, {count}, 'NAME')", "edge reflect symmetric"),
    "mx.full_like({a}, {operand})",
    "mx.array([{a}, {like}])",
]

CREATING = [
    "mx.full({any_shape}, {scalar}, {dtype})",
    "mx.arange({offset}, {count} + 2, {offset}, {dtype})",
    "mx.arange({offset} / 2, {count}, 0.5)",
    "mx.linspace({offset}, {count}, {count}, {flag}, {dtype})",
    *each("mx.NAME({count}, {count}, {offset}, {dtype})", "eye tri"),
    "mx.identity({count}, {dtype})",
    "mx.array([{scalar}, {scalar}])",
    "mx.result_type({a}, {dtype})",
    "mx.can_cast({a}, {dtype})",
    *each("mx.random.NAME(shape={any_shape}, dtype={dtype}, key={key})", "normal uniform gumbel"),
    "mx.random.laplace({any_shape}, key={key})",
    "mx.random.truncated_normal({offset}, {count}, {any_shape}, key={key})",
    "mx.random.randint({offset}, 9, {any_shape}, {dtype}, {key})",
    "mx.random.bernoulli({a}, key={key})",
    "mx.random.categorical({a}, {axis}, key={key})",
    "mx.random.permutation({a}, {axis}, {key})",
    "mx.random.split({key}, {count})",
]

INDEXING = [
    *["{a}[{subscript}]"] * 4,
    *["assigned({a}, np.s_[{subscript}], {update})"] * 3,
    "assigned({a}, {like} > 0, {scalar})",
    *each("{a}.at[{subscript}].NAME({update})", "add subtract multiply divide maximum minimum"),
    "mx.take({a}, {indices}, {axis_or_none})",
    "mx.take_along_axis({a}, {indices_along}, {axis_again})",
    "mx.put_along_axis({a}, {indices_along}, mx.array({scalar}), {axis_again})",
    *each("mx.NAME({a}, {axis_or_none})", "sort argsort"),
    "mx.sort(mx.topk({a}, {count}, {axis}), {axis_again})",
    "mx.take(mx.partition({a}, 1, {axis}), 1, {axis_again})",
    "mx.searchsorted(mx.sort({a}, None), {any}, {side})",
    "mx.unique({a}, {count}, {flag}, {flag}, {flag})",
]

PRODUCTS = [
    "{a} @ {factor}",
    "{a} @ {any}",
    "mx.addmm(mx.array({scalar}), {a}, {factor}, {offset} / 2, {offset} / 2)",
    *each("mx.NAME({a}, {like})", "inner outer"),
    "mx.vecdot({a}, {like}, {axis})",
    "mx.tensordot({a}, {like}.T, {count})",
    "mx.tensordot({a}, {like}, [[{axis}], [{axis_again}]])",
    "mx.gather_mm({a}, {factor}, mx.array([0, 0]), mx.array([[0], [0]]))",
    "mx.block_masked_mm({a}, {factor}, 32, mx.array([[{flag}]]))",
    "mx.segmented_mm({a}, {like}.T, mx.array([[0, 1], [0, 0]], mx.uint32))",
    "mx.fast.rms_norm({a}, {row}, 0.25)",
    "mx.fast.layer_norm({a}, {row}, {row}, 0.25)",
    "mx.fast.rope({a}, 2, traditional={flag}, base=100.0, scale=0.5, offset={count})",
    "mx.fast.scaled_dot_product_attention({a}[None], {like}[None], {like}[None], scale=0.125)",
]

MATRICES = [
    "mx.diag({a}, {offset})",
    *each("mx.NAME({a}, {offset}, {axis}, {axis})", "diagonal trace"),
    "mx.kron({a}, {broadcastable})",
    "mx.meshgrid({a}, {row}, sparse={flag})",
    "mx.hadamard_transform({a})",
    *each("mx.NAME({count} * 2 + {count})", "bartlett blackman hamming hanning"),
    *["mx.einsum({subscripts}, {a}, {like})"] * 2,
    *each("mx.convolve({a}.flatten(), {row}, 'NAME')", "full same valid"),
    "mx.conv{spatial_rank}d({a}, {taps}, {step}, {count}, {step})",
    "mx.conv_transpose{spatial_rank}d({a}, {taps}, {step}, {step} - 1, {step}, {step} - 1)",
    "mx.conv_general({a}, {taps}, {step}, {count}, {step}, {step}, flip={flag})",
    "mx.dequantize(*packed(1, (2, 64), {format}), {format_again}, dtype={dtype})",
    "mx.quantized_matmul(mx.repeat({a}[..., :1], 32, -1), *packed(2, (32, 32), {format}), {flag}, "
    "{format_again})",
]

# Factors whose signs or order are free are left to the tests of `linalg`. So are inverses with
# huge or NaN entries, and the derivatives of repeated eigenvalues and of singular values of 0.
SQUARE = "({a}[..., :2, :2] + mx.array([[8, 0], [0, 8.125]]))"
MODERATE = "mx.where(mx.abs({a}) < 100, {a}, 1)"
MODERATE_SQUARE = SQUARE.format(a=MODERATE)
SCIENTIFIC = [
    *each("mx.fft.NAME({a}, axis={axis}, norm={scaling})", "fft ifft rfft irfft"),
    *each("mx.fft.NAME({a}, {count} + {count}, {axis})", "fft ifft rfft irfft"),
    *each("mx.fft.NAME({a})", "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"),
    *each("mx.fft.NAME({a}, {axes})", "fftshift ifftshift"),
    *each("mx.fft.NAME({count} + {count}, 0.5)", "fftfreq rfftfreq"),
    *["mx.linalg.norm({a}, {order}, {axes}, {flag})"] * 3,
    "mx.linalg.cross({a}, {like}, {axis})",
    "mx.linalg.svd({a} + {like} / 8, compute_uv=False)",
    *each(f"mx.linalg.NAME({SQUARE})", "pinv det slogdet cholesky eigvalsh"),
    *each(f"mx.linalg.NAME({MODERATE_SQUARE})", "inv lu lu_factor"),
    *each(f"mx.linalg.NAME({SQUARE}, {{flag}})", "cholesky tri_inv"),
    f"mx.linalg.solve({MODERATE_SQUARE}, {MODERATE}[..., :2, :])",
    f"mx.linalg.solve_triangular({SQUARE}, {{a}}[..., :2, :])",
]

FAMILIES = [ELEMENTWISE, ELEMENTWISE, REDUCING, SHAPING, CREATING, INDEXING, PRODUCTS]
FAMILIES += [MATRICES, SCIENTIFIC]
