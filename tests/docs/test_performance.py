"""The manual's figures are those of the benchmarks' published JSON."""

import html
import json
import sys
import tarfile

import pytest

from cli.commands import environment, python
from docs.pages import ROOT

STALE = "run `make bench-report`"


@pytest.fixture(scope="module")
def report():
    """The benchmarks are scripts, which import each other by their bare names."""
    pytest.importorskip("jinja2")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "bench")
        import report
    yield report
    for name in ("report", "results", "page", "page.tables", "page.model_tables"):
        del sys.modules[name]


@pytest.fixture(scope="module")
def published(report):
    return report.load(report.PUBLISHED)


def test_the_pages_are_what_the_script_makes(report, published):
    for path, text in report.pages(published).items():
        if "bench/report.py" in path.read_text():  # It says so in what it has made.
            assert path.read_text() == text, STALE


def test_the_page_is_short():
    assert len((ROOT / "docs/performance.md").read_text().splitlines()) < 200


def test_the_charts_show_the_published_figures(report, published):
    charts = report.charts(published)
    assert set(charts) == set(ROOT.glob("docs/charts/*")), STALE
    for path, drawn in charts.items():
        text = html.unescape(path.read_text())
        assert all(report.results.caption(each) in text for each in drawn["comparisons"]), STALE


def test_any_benchmark_may_be_missing(report, published):
    for missing in published:
        rest = {name: each for name, each in published.items() if name != missing}
        assert report.render("performance.md.jinja", rest).count("\n# Performance\n") == 1
        assert "docs/performance.md" in report.render("readme.md.jinja", rest)
    assert "##" not in report.render("performance.md.jinja", {})


def test_a_model_that_fails_or_hangs_leaves_the_others_figures():
    program = """
        import json
        from zoo.published import configuration
        from zoo.runner import Job, run
        small = configuration("smollm2-135m:1")
        jobs = [
            Job("unknown", small | {"model_type": "none"}, ["decode:4"], 1),
            Job("good", small, ["prefill:0", "decode:4"], 2),
        ]
        late = run([Job(name, small, ["decode:4"], 1) for name in "ab"], seconds=0.01)
        print(json.dumps(run(jobs, seconds=600) | late))
    """
    done = json.loads(python(program, env=environment(ROOT / "bench")).stdout)
    assert "No module named" in done["unknown"]["error"]
    assert "error" in done["good"]["prefill:0"]
    assert len(done["good"]["decode:4"]["samples"]) == 2
    # A layer and the tied embedding, at 4.5 bits a weight, and three norms.
    assert done["good"]["bytes"] == 576 * (2 * 576 + 2 * 192 + 3 * 1536 + 49152) * 9 / 16 + 3 * 1152
    assert done["a"] == done["b"] == {"error": "its process took over 0 s"}


def test_a_new_benchmark_is_shown_and_so_are_its_losses(report, tmp_path, monkeypatch):
    made, taken, results = tmp_path / "made", tmp_path / "taken", report.results
    monkeypatch.setattr(results, "FOLDER", made)
    monkeypatch.setattr(report, "PUBLISHED", taken)
    results.save("gpu_machine", "a card")
    results.record("a time", [4, 5, 60], "one peer", [1], "ms")
    results.record("a rate", [3000], "one peer", [1000], "tok/s")
    results.record("a bound", [9], "a plain read", [1], "ms", "reading")
    results.save("gpu_new_work", "")
    with tarfile.open(tmp_path / "figures.tar.gz", "w:gz") as archive:
        archive.add(made, "../anywhere")
    taken.mkdir()
    report.take(tmp_path / "figures.tar.gz")
    assert json.loads((taken / "gpu_machine.json").read_text())["about"] == "a card"

    text = report.render("performance.md.jinja", report.load(taken))
    losses = text.partition("## Where Brazen is slower")[2].partition("##")[0]
    assert losses.strip().splitlines()[2:] == [
        "| GPU | new work | 1 of 2 | a time (0.20x of one peer) |"
    ]
    assert "| new work | 2 | 1.60x | 3.00x | 0.20x: a time, 5.00 ms against 1.00 for" in text


def test_serving_is_shown_with_its_latencies(report, published, tmp_path, monkeypatch):
    monkeypatch.setattr(report.results, "FOLDER", tmp_path)
    report.results.record("8 clients", [60], "llama-server", [30], "tok/s")
    load = {"work": "8 clients", "server": "Brazen", "engine": [64], "http": [60]}
    load |= {"first_ms": [200, 900], "between_ms": [50, 300]}
    report.results.save("serve", "", loads=[load], scale=0.25, format="q4_k")
    text = report.render("performance.md.jinja", published | report.load(tmp_path))
    assert "of 32-224 tokens in and 16-112 out" in text
    assert "| 8 clients | Brazen | 64.0 | 60.0 | 200 / 900 | 50.0 / 300 |" in text
