"""The sdist, a wheel and a Git URL each install into a fresh environment and generate text.

The slow tests download the requirements, and build three times with pip's usual isolation.
"""

import shutil
import sys
import sysconfig
import tarfile
import zipfile

import pytest
from tokenizers.decoders import ByteLevel

import brazen
from cli.commands import call, write
from install.environments import Environment, check_types, copy_source, loaded_libraries, run_paths
from lm.reference import Reference
from lm.samples import NARROW, byte_level, write_model

RELEASE = f"brazen-{brazen.__version__}"
LITTER = [
    "model.gguf",
    "adapters/adapters.safetensors",
    "build/wheel/build.ninja",
    "python/brazen/core.cpython-310-x86_64-linux-gnu.so",
    "python/brazen/core/stale.pyi",
    "python/brazen/__pycache__/utils.cpython-310.pyc",
]


@pytest.fixture
def checkout(tmp_path):
    """A copy of the source that has been worked in, and the names of its own files."""
    folder = tmp_path / "checkout"
    names = copy_source(folder)
    for name in LITTER:
        write(folder / name, "")
    return folder, names


@pytest.fixture
def sdist(checkout, tmp_path):
    code = "import sys; from scikit_build_core.build import build_sdist; build_sdist(sys.argv[1])"
    call(sys.executable, "-c", code, tmp_path, cwd=checkout[0])
    return tmp_path / f"{RELEASE}.tar.gz"


@pytest.fixture
def fresh(tmp_path):
    yield Environment(tmp_path)
    shutil.rmtree(tmp_path / "venv")


def assert_generates(environment):
    model = write_model(environment.folder / "model.gguf", NARROW, "f32")
    tokenizer, reference, prompt = byte_level()[0], Reference(model), "an object"
    tokens = tokenizer.encode(prompt).ids
    for _ in range(4):
        tokens.append(int(reference.logits(tokens)[-1].argmax()))
    answer = ByteLevel().decode([tokenizer.id_to_token(token) for token in tokens[-4:]])

    flags = ["--model", model, "--dtype", "float32", "--max-tokens", 4, "--raw"]
    assert environment.run("brazen", "generate", *flags, prompt).stdout.strip() == answer.strip()


def test_the_sdist_holds_the_source_and_nothing_else(checkout, sdist):
    with tarfile.open(sdist) as archive:
        held = {name.removeprefix(f"{RELEASE}/") for name in archive.getnames()}
    assert held == {"PKG-INFO", *(name for name in checkout[1] if not name.startswith(".ci/"))}


@pytest.mark.slow
def test_from_the_sdist(checkout, sdist, fresh):
    shutil.rmtree(checkout[0])
    fresh.pip("install", "--no-compile", f"{sdist}[lm]")
    assert_generates(fresh)


@pytest.mark.slow
def test_from_a_git_url(checkout, fresh):
    folder, names = checkout
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    call(*git, "init")
    call(*git, "add", "--", *names)
    call(*git, "commit", "--no-gpg-sign", "--message", "The source")
    # The pip that comes with Python 3.11 refuses a URL that has no host.
    fresh.pip("install", "--no-compile", f"brazen[lm] @ git+file://localhost{folder}")
    shutil.rmtree(folder)
    assert_generates(fresh)


@pytest.mark.slow
def test_from_a_wheel(checkout, fresh, tmp_path):
    folder, names = checkout
    shutil.rmtree(folder / "build")
    fresh.pip("wheel", "--no-deps", folder)
    shutil.rmtree(folder)
    python = f"cp{sysconfig.get_config_var('py_version_nodot')}"
    platform = sysconfig.get_platform().replace("-", "_")
    wheel = tmp_path / f"{RELEASE}-{python}-{python}-{platform}.whl"

    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if not name.startswith(f"{RELEASE}.dist-info/")}
        assert f"{RELEASE}.dist-info/licenses/LICENSE" in archive.namelist()
    module = "core" + sysconfig.get_config_var("EXT_SUFFIX")
    binaries = [module, "libbrazen.so", "libbrazen_comm.so"]
    stubs = [
        "__init__",
        "config",
        "cuda",
        "distributed",
        "fast",
        "fft",
        "linalg",
        "metal",
        "random",
    ]
    assert held == {
        *(name.removeprefix("python/") for name in names if name.startswith("python/brazen/")),
        *(f"brazen/{name}" for name in binaries),
        *(f"brazen/core/{name}.pyi" for name in stubs),
    }

    # Without the extra, there is all but the language models.
    fresh.pip("install", "--no-compile", wheel)
    (package,) = tmp_path.glob("venv/lib/*/site-packages/brazen")
    assert {entry for name in binaries for entry in run_paths(package / name)} == {"$ORIGIN"}
    needed = loaded_libraries(package / module)
    assert {name for name, path in needed.items() if path.parent == package} == set(binaries[1:])
    system = {name.partition(".")[0] for name in needed.keys() - binaries}
    assert system <= {"libc", "libm", "libdl", "libpthread", "librt", "libgcc_s", "libstdc++"}

    check_types(fresh.bin / "python", tmp_path, env=fresh.variables)
    fresh.run("python", "typed_program.py")
    script = write(tmp_path / "script.py", "import mlx.core as mx; print(mx.__file__)")
    assert fresh.run("brazen", "run", script).stdout.strip() == str(package / module)
    assert "[lm]" in fresh.run("brazen", "generate", "--model", "a.gguf", "Hi", status=1).stderr

    fresh.pip("install", "--no-compile", f"{wheel}[lm]")
    assert_generates(fresh)
