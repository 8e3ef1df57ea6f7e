"""With a driver, here the simulator, pip's packages are all that the GPU back end needs."""

import tomllib

import pytest

from cli.commands import environment, python
from comm.ranks import ROOT
from cuda.simulator.driver import FOLDER

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def toolkit_parts(requirements):
    named = [each for each in requirements if str(each).startswith("cuda-toolkit[")]
    return {part for each in named for part in each.split("[")[1].split("]")[0].split(",")}


def test_make_installs_what_an_isolated_build_gets():
    assert set(PROJECT["build-system"]["requires"]) <= set(PROJECT["dependency-groups"]["build"])


def test_the_extra_has_all_that_the_tests_compile_with():
    groups = PROJECT["dependency-groups"]
    extra = toolkit_parts(PROJECT["project"]["optional-dependencies"]["cuda"])
    assert extra - toolkit_parts(groups["build"] + groups["test"]) == {"cublas", "cufft"}
    assert extra >= toolkit_parts(groups["build"] + groups["test"])


@pytest.mark.skipif(not (FOLDER / "libcuda.so.1").exists(), reason="no simulator")
def test_kernels_compile_and_run(tmp_path):
    code = """
        import brazen.core as mx

        body = "y[threadIdx.x] = x[threadIdx.x] * complex64_t(0, float(bfloat16_t(2.0f)));"
        x = mx.fft.fft((mx.ones((40, 40)) @ mx.ones((40, 40)))[0, :2])
        (y,) = mx.fast.cuda_kernel("turn", ["x"], ["y"], body)(
            inputs=[x],
            output_shapes=[x.shape],
            output_dtypes=[x.dtype],
            grid=(2, 1, 1),
            threadgroup=(2, 1, 1),
        )
        print(mx.round(y.imag).astype(mx.int32).tolist())
    """
    variables = environment(
        BRAZEN_DEVICE="gpu", BRAZEN_CUDA_LIBRARIES=FOLDER, BRAZEN_CACHE_DIR=tmp_path
    )
    assert python(code, env=variables).stdout == "[160, 0]\n"
