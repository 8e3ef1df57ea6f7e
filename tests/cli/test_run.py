"""`brazen run` is Python, but for the alias."""

import signal
import sys

import pytest

from cli.commands import brazen, call, environment, write

REPORT = """
    import sys
    print(__name__, sys.argv, sys.path, sys.flags, sorted(sys.modules), input())
    sys.exit(7)
"""
IS_ALIASED = "import mlx; print(mlx.__name__)"


@pytest.mark.parametrize("start", [["tools/report.py"], ["-m", "tools.report"], ["-O", "tools"]])
def test_a_program_sees_what_python_shows_it(tmp_path, start):
    for name in ("report", "__main__"):
        write(tmp_path / f"tools/{name}.py", REPORT)
    # Plain Python then has a sitecustomize module too, so even the lists of modules must be equal.
    site = write(tmp_path / "site/sitecustomize.py", "").parent
    arguments = [*start, "--help", "-m", "a b", "$(x); *", "--", ""]
    options = {"cwd": tmp_path, "env": environment(site), "input": "typed\n", "status": 7}
    expected = call(sys.executable, *arguments, **options)
    assert brazen("run", *arguments, **options).stdout == expected.stdout


def test_failures_are_pythons(tmp_path):
    assert "can't open file" in brazen("run", tmp_path / "absent.py", status=2).stderr
    brazen("run", "-c", "import signal; signal.raise_signal(15)", status=-signal.SIGTERM)
    assert "name a script or a module" in brazen("run", status=2).stderr


def test_child_processes_have_the_alias(tmp_path):
    script = write(
        tmp_path / "parent.py",
        f"""
        import multiprocessing, subprocess, sys

        def report():
            {IS_ALIASED}

        if __name__ == "__main__":
            subprocess.run([sys.executable, "-c", {IS_ALIASED!r}])
            subprocess.run([sys.executable, "-m", "brazen", "run", "-c", {IS_ALIASED!r}])
            for method in "spawn", "forkserver", "fork":
                child = multiprocessing.get_context(method).Process(target=report)
                child.start()
                child.join()
        """,
    )
    assert brazen("run", script).stdout == "brazen\n" * 5


def test_the_users_sitecustomize_still_runs(tmp_path):
    write(tmp_path / "sitecustomize.py", "mark = 'mine'")
    code = f"import sys; print(sys.modules['sitecustomize'].mark); {IS_ALIASED}"
    assert brazen("run", "-c", code, env=environment(tmp_path)).stdout == "mine\nbrazen\n"


def test_a_module_runs_under_its_mlx_name():
    assert brazen("run", "-m", "mlx", "--version").stdout == brazen("--version").stdout
