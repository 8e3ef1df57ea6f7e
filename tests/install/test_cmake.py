"""An outside project builds and runs against what `cmake --install` gives."""

import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import brazen
from cli import commands
from cli.commands import call
from comm.ranks import ROOT, program
from install.environments import loaded_libraries, run_paths


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    built = program("libbrazen.so").parent
    call("cmake", "--install", built, "--component", "library", "--prefix", folder / "staged")
    prefix = (folder / "staged").rename(folder / "the prefix")  # As packagers move it.
    source = shutil.copytree(Path(__file__).with_name("outside"), folder / "source")
    build = folder / "build"
    log = call("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}").stdout
    call("cmake", "--build", build)
    return SimpleNamespace(prefix=prefix, build=build, log=log)


def test_both_spellings_find_this_version(outside):
    assert f"Found Brazen {brazen.__version__} and brazen {brazen.__version__}\n" in outside.log


def test_a_program_of_arrays(outside):
    printed = call(outside.build / "slope").stdout.split()
    assert list(map(float, printed)) == pytest.approx([2, 2 * math.cos(1)])
    libraries = loaded_libraries(outside.build / "slope")
    assert libraries["libbrazen.so"].is_relative_to(outside.prefix)
    assert libraries["libbrazen_comm.so"].is_relative_to(outside.prefix)


def test_a_program_of_collectives_alone(outside):
    assert commands.brazen("launch", "-n", 3, outside.build / "total").stdout.count("total=6") == 3
    libraries = loaded_libraries(outside.build / "total")
    assert libraries["libbrazen_comm.so"].is_relative_to(outside.prefix)
    assert "libbrazen.so" not in libraries


def test_nothing_refers_to_the_checkout(outside):
    libraries = list(outside.prefix.rglob("*.so"))
    assert sorted(path.name for path in libraries) == ["libbrazen.so", "libbrazen_comm.so"]
    assert {entry for path in libraries for entry in run_paths(path)} == {"$ORIGIN"}
    assert not [path for path in outside.prefix.rglob("*.cmake") if str(ROOT) in path.read_text()]
