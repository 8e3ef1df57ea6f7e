import struct

import numpy as np
import pytest

import brazen.core as mx

from .runtime.test_runtime import run as run_program

INDEX = "const auto i = cooperative_groups::this_grid().thread_rank();\n"


def apply(source, x, *, options=None, **changes):
    kernel = mx.fast.cuda_kernel("probe", ["x"], ["y"], INDEX + source, **(options or {}))
    call = {
        "inputs": [x],
        "output_shapes": [x.shape],
        "output_dtypes": [x.dtype],
        "grid": (x.size, 1, 1),
        "threadgroup": (256, 1, 1),
    }
    return kernel(**call | changes)[0]


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.int64])
def test_template_arguments(dtype):
    x = mx.arange(12).reshape(3, 4).T.astype(dtype)
    template = [("T", dtype), ("N", 3), ("NEGATE", True)]
    result = apply("y[i] = T(NEGATE ? -N : N) * x[i];", x, template=template)
    assert result.tolist() == (np.arange(12).reshape(3, 4).T * -3).tolist()


def test_the_warp_size_is_defined():
    assert apply("y[i] = WARP_SIZE;", mx.zeros(1, mx.int32)).item() == 32


def test_a_kernel_can_follow_strides():
    x = mx.arange(24.0).reshape(2, 3, 4)[:, ::-1, ::2]
    source = "y[i] = twice(x[elem_to_loc(i, x_shape.data(), x_strides.data(), x_ndim)]);"
    header = "__device__ float twice(float a) { return 2 * a; }"
    result = apply(source, x, options={"ensure_row_contiguous": False, "header": header})
    assert result.tolist() == (x * 2).tolist()


def test_shared_memory_and_initial_values_under_compile():
    source = """
        extern __shared__ float staged[];
        staged[15000 + i] = x[i];
        __syncthreads();
        if (i < 2) y[i] += staged[15003 - i];
    """
    run = mx.compile(lambda x: apply(source, x, options={"shared_memory": 60016}, init_value=0.5))
    assert run(mx.arange(4.0)).tolist() == [3.5, 2.5, 0.5, 0.5]


def test_an_error_has_the_compilers_message_and_the_users_line():
    with pytest.raises(RuntimeError, match=r'source\(2\).*"missing" is undefined'):
        mx.eval(apply("y[i] = missing;", mx.ones(4)))
    assert (mx.ones(2) + 1).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"inputs": []}, ValueError, "has 1 inputs and 1 outputs, but was given 0 and 1"),
        ({"output_shapes": []}, ValueError, "0 shapes and 1 dtypes"),
        ({"threadgroup": (0, 1, 1)}, ValueError, "threadgroup"),
        ({"template": [("a b", 1)]}, ValueError, "'a b' is not a C\\+\\+ identifier"),
        ({"stream": mx.cpu}, RuntimeError, "on the CPU"),
        ({"grid": (4096, 1, 1), "threadgroup": (4096, 1, 1)}, RuntimeError, "4096, 1, 1"),
        ({"grid": (2**63 - 1, 1, 1)}, RuntimeError, f"with .{2**55}, 1, 1. blocks"),
    ],
)
def test_bad_calls(changes, error, message):
    with pytest.raises(error, match=message):
        mx.eval(apply("y[i] = x[i];", mx.ones(4), **changes))


PTX = b"""
.version 8.0
.target sm_75
.address_size 64
.visible .entry scale(.param .u64 x, .param .u64 y, .param .f32 factor) {
  .reg .b64 %rd<2>;
  .reg .f32 %f<2>;
  ld.param.u64 %rd0, [x];
  ld.param.u64 %rd1, [y];
  ld.param.f32 %f0, [factor];
  ld.f32 %f1, [%rd0];
  mul.f32 %f1, %f1, %f0;
  st.f32 [%rd1], %f1;
  ret;
}
"""


def scale(*scalars, code=PTX):
    return mx.fast.precompiled_cuda_kernel(
        name="scale",
        compiled_source=code,
        inputs=[3.0],
        output_shapes=[()],
        output_dtypes=[mx.float32],
        scalars=scalars,
        grid=(1, 1, 1),
        threadgroup=(1, 1, 1),
    )[0].item()


def test_a_precompiled_kernel():
    assert scale(0.5) == 1.5
    with pytest.raises(ValueError, match=r"\(8, 8, 4\) bytes, but was given \(8, 8\)"):
        scale()
    with pytest.raises(ValueError, match="32-bit int or a float, not 2147483648"):
        scale(2**31)


def elf(sections_at=64, contents_at=128, length=8):
    """An ELF file of 136 bytes with one section, which is no cubin."""
    header = struct.pack("<4sB35xQ10xHH2x", b"\x7fELF", 2, sections_at, 64, 1)
    return header + struct.pack("<4xI16xQQ24x", 1, contents_at, length) + bytes(8)


@pytest.mark.parametrize(
    "code",
    [
        elf()[:20],
        elf()[:130],
        elf(sections_at=1 << 40),
        elf(contents_at=2**64 - 4),
        struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 1 << 30),
        struct.pack("<IIQQ", 0x466243B1, 1, 8, 0),
    ],
    ids=["header", "cut", "table", "section", "fatbin", "wrapper"],
)
def test_code_that_points_past_its_end_never_reaches_the_driver(code):
    with pytest.raises(ValueError, match="cut short or damaged"):
        scale(0.5, code=code)


@pytest.mark.parametrize("code", [b"", b"\xff\0junk"])
def test_the_driver_refuses_other_bytes(code):
    with pytest.raises(RuntimeError, match="cuModuleLoadData failed"):
        scale(0.5, code=code)


def test_a_change_to_an_included_file_is_seen_by_the_next_run(tmp_path):
    header = tmp_path / "mine.h"
    program = f"""
        kernel = mx.fast.cuda_kernel("k", ["x"], ["y"], "*y = VALUE;", '#include "{header}"')
        one = dict(grid=(1, 1, 1), threadgroup=(1, 1, 1))
        print(kernel(inputs=[0], output_shapes=[()], output_dtypes=[mx.int32], **one)[0].item())
    """
    for value in "12":
        header.write_text(f"#define VALUE {value}")
        assert run_program(program) == value
