"""llama.cpp's side of the language-model benchmark."""

import dataclasses
import itertools
import json
import statistics

import llama_cpp
from common import log, output_of
from lm_cases import Case
from lm_models import AFFINE, CONFIGS, model_path


@dataclasses.dataclass(frozen=True)
class Settings:
    """Which are fastest depends on the format, the work and the processor, by up to 1.7x."""

    flash_attention: bool
    repack: bool

    def __str__(self) -> str:
        return ", ".join(f"{k} {'on' if v else 'off'}" for k, v in vars(self).items())


def format_beside(name: str) -> str:
    """Q4_0 has the size of MLX's affine 4-bit format, which llama.cpp does not read."""
    return "q4_0" if name == AFFINE else name


def speeds(case: Case, name: str, phase: str, settings: Settings, threads: int) -> list[float]:
    """Tokens a second, for each of the case's repeats."""
    flags = ["--model", model_path(case.size, name), "--threads", threads]
    flags += ["--flash-attn", "on" if settings.flash_attention else "off"]

    def run(tool: str, *more: object) -> str:
        # Unmapped, and with this tunable, its weights get huge pages as ours do.
        command = [llama_cpp.BINARIES / tool, *flags, "--load-mode", "none", *more]
        return output_of(command, GLIBC_TUNABLES="glibc.malloc.hugetlb=1")

    if case.sequences > 1:
        report = run(
            "llama-batched-bench",
            *("-npp", case.prompt, "-ntg", case.decode, "--output-format", "jsonl"),
            *("-npl", ",".join([str(case.sequences)] * case.repeats)),
            *("--ctx-size", case.sequences * (case.prompt + case.decode)),
            "--repack" if settings.repack else "--no-repack",
        )
        return [json.loads(line)["speed_tg"] for line in report.splitlines() if line[:1] == "{"]
    if phase == "prefill":
        work = ["--n-prompt", case.prompt, "--n-gen", 0]
    else:
        work = ["--n-prompt", 0, "--n-gen", case.decode, "--n-depth", case.prompt]
    work += ["--repack", int(settings.repack), "--repetitions", case.repeats]
    return json.loads(run("llama-bench", *work, "--output", "json"))[0]["samples_ts"]


def best_settings(case: Case, name: str, phase: str, threads: int, retune: bool) -> Settings:
    """The fastest settings, found once and cached."""
    work = f"{case.size}-{name}-{phase}-{case.sequences}x{case.prompt}+{case.decode}-t{threads}"
    cached = llama_cpp.ROOT / f"settings-{work}.json"
    if retune or not cached.exists():
        log(f"Finding llama.cpp's best settings for {work}")
        size = f"{case.size}-trial" if f"{case.size}-trial" in CONFIGS else case.size
        trial = dataclasses.replace(case, size=size, repeats=3)
        best = max(
            itertools.starmap(Settings, itertools.product((True, False), repeat=2)),
            key=lambda settings: statistics.median(speeds(trial, name, phase, settings, threads)),
        )
        cached.write_text(json.dumps(vars(best)))
    return Settings(**json.loads(cached.read_text()))
