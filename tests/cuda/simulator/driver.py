"""Runs CUDA C++ through ctypes, on the simulator or on a real driver."""

import ctypes
import os
from pathlib import Path

import numpy as np

import brazen.core as mx

BUILD = Path(__file__).parents[3] / "build" / "wheel" / "simulator"
FOLDER = Path(os.environ.get("BRAZEN_SIMULATOR", BUILD))


class DriverError(Exception):
    pass


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
        ("rest", ctypes.c_void_p * 3),
    )


def pointer_to(array):
    return ctypes.c_void_p(array.ctypes.data)


class Driver:
    def __init__(self, library=FOLDER / "libcuda.so.1"):
        # Once the stand-in is open, the loader gives it to whoever asks for the driver by name.
        mx.cuda.is_available()
        self.cuda = ctypes.CDLL(str(library))
        self.nvrtc = ctypes.CDLL(str(FOLDER / "libnvrtc.so.13"))
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.create("cuDevicePrimaryCtxRetain", 0))
        pinned_on_device = np.array([1, 0, 1] + [0] * 19, np.int32)
        self.pool = self.create("cuMemPoolCreate", pointer_to(pinned_on_device))

    def call(self, name, *arguments):
        if code := getattr(self.nvrtc if name.startswith("nvrtc") else self.cuda, name)(*arguments):
            raise DriverError(f"{name} gave {code}")

    def create(self, name, *arguments):
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def compile(self, source):
        program = self.create("nvrtcCreateProgram", source.encode(), b"test.cu", 0, None, None)
        options = (ctypes.c_char_p * 3)(
            b"--gpu-architecture=sm_90a", b"-std=c++20", b"-default-device"
        )
        failed = self.nvrtc.nvrtcCompileProgram(program, len(options), options)
        kind = "ProgramLog" if failed else "CUBIN"
        size = ctypes.c_size_t()
        self.call(f"nvrtcGet{kind}Size", program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        self.call(f"nvrtcGet{kind}", program, text)
        assert not failed, text.value.decode()
        return self.create("cuModuleLoadData", text)

    def upload(self, array):
        size = ctypes.c_size_t(array.nbytes)
        address = self.create("cuMemAllocFromPoolAsync", size, self.pool, None)
        self.call("cuMemcpyHtoDAsync_v2", address, pointer_to(array), size, None)
        return address

    def tensor_map(self, array, box, swizzle):
        """A map of a copy of a float16 matrix. `swizzle` is its span in bytes, 16 for none."""
        space = np.zeros(128 + 64, np.uint8)
        result = space[-space.ctypes.data % 64 :][:128]
        sizes = np.array(array.shape[::-1], np.uint64), np.array(array.strides[:1], np.uint64)
        steps = np.array(box[::-1], np.uint32), np.ones(2, np.uint32)
        arguments = (6, 2, self.upload(array), *map(pointer_to, sizes + steps), 0)
        mode = swizzle.bit_length() - 5
        self.call("cuTensorMapEncodeTiled", pointer_to(result), *arguments, mode, 0, 0)
        return result.tobytes()

    def run(self, module, name, *arguments, blocks=1, threads=32, shared=0):
        """Arrays go as pointers and are updated in place. Integers and bytes go by value."""
        values = [
            self.upload(a)
            if isinstance(a, np.ndarray)
            else (ctypes.c_int(a) if isinstance(a, int) else ctypes.create_string_buffer(a))
            for a in arguments
        ]
        parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        config = LaunchConfig((blocks, 1, 1), (threads, 1, 1), shared)
        function = self.create("cuModuleGetFunction", module, name.encode())
        self.call("cuLaunchKernelEx", ctypes.byref(config), function, parameters, None)
        for array, address in zip(arguments, values, strict=True):
            if isinstance(array, np.ndarray):
                size = ctypes.c_size_t(array.nbytes)
                self.call("cuMemcpyDtoHAsync_v2", pointer_to(array), address, size, None)
                self.call("cuMemFreeAsync", address, None)


def real_hopper():
    """The real driver, if its first GPU is sm_90."""
    try:
        driver = Driver("libcuda.so.1")
    except (OSError, DriverError):
        return None
    major = driver.create("cuDeviceGetAttribute", 75, 0).value
    return (
        driver if major == 9 and not hasattr(driver.cuda, "brazen_simulator_host_pointer") else None
    )
