"""Names in the commands and in Python, against a stand-in for the hub."""

import gguf
import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants

from adapters.samples import random_pairs, write_gguf_adapter, write_peft
from brazen.lm import gguf_to_folder, load
from brazen.lm.hub import MODEL, find
from cli.commands import brazen, environment
from hub.stand_in import files_in
from lm.measures import logits_of
from lm.samples import NARROW

ASK = ["generate", "--raw", "--max-tokens", 4, "an object", "--model"]
OTHERS = {"M-Q8_0.gguf": b"8" * 300_000, "mmproj-F32.gguf": b"m", "README.md": b"r"}


def split(source, folder):
    """The file in parts, by the `gguf` package."""
    reader = gguf.GGUFReader(source)
    folder.mkdir()
    writer = gguf.GGUFWriter(folder / "M[1]-F32.gguf", "llama", split_max_tensors=6)
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder


def test_a_split_file_in_a_folder_is_all_that_is_downloaded(hub, model_file, tmp_path, command):
    parts = files_in(split(model_file, tmp_path / "parts"), "F32/")
    assert len(parts) > 1
    hub.add("a/b", OTHERS | parts)
    expected = command(*ASK, model_file).out
    for name in ("a/b:f32", f"hf.co/a/b/{max(parts)}", f"{hub.address}/a/b/tree/main/F32"):
        assert command(*ASK, name).out == expected
    command("convert", "https://huggingface.co/a/b:F32", "folder")
    assert command(*ASK, "folder").out == expected
    assert sorted(hub.downloads) == sorted(parts)
    assert "0.3 MB  a/b:Q8_0" in command(*ASK, "a/b", status=1).err


def test_a_folder_comes_without_its_other_forms(hub, model_file, tmp_path, command):
    gguf_to_folder(model_file, tmp_path / "folder")
    needed = files_in(tmp_path / "folder") | {"additional_chat_templates/x.jinja": b"x"}
    hub.add("a/b", needed | OTHERS | {"onnx/config.json": b"{}", "pytorch_model.bin": b"p"})
    np.testing.assert_array_equal(*(logits_of(load(n)[0], [1, 2]) for n in ("a/b", "folder")))
    command("convert", "a/b", "out.gguf")
    assert sorted(hub.downloads) == sorted(needed)


def test_revisions(hub):
    for revision in ("main", "v2", "refs/pr/3"):
        hub.add("a/b", {"m.gguf": revision.encode()}, revision)
    names = {"a/b": "main", "a/b@v2": "v2", "a/b/m.gguf@refs/pr/3": "refs/pr/3"}
    for name, content in (names | {"hf.co/a/b/resolve/v2/m.gguf?download=true": "v2"}).items():
        assert find(name, MODEL).read_text() == content
    with pytest.raises(FileNotFoundError, match="no branch, tag or commit 'v3'"):
        find("a/b@v3", MODEL)


@pytest.mark.parametrize("is_offline", [False, True])
def test_what_is_cached_needs_no_hub(hub, monkeypatch, is_offline):
    for repo in ("a/b", "a/other"):
        hub.add(repo, OTHERS | {"M-Q4_0.gguf": b"4"})
    cached = find("a/b:Q4_0", MODEL)
    by_others = huggingface_hub.hf_hub_download("a/other", "M-Q4_0.gguf")
    hub.is_down = True
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
    assert find("a/b:Q4_0", MODEL) == find("a/b/M-Q4_0.gguf", MODEL) == cached
    assert find("a/other:Q4_0", MODEL).samefile(by_others)
    with pytest.raises(ValueError, match="more than one"):
        find("a/b", MODEL)
    for name in ("a/b:Q8_0", "a/unseen"):
        with pytest.raises(OSError, match="Check the network"):
            find(name, MODEL)


def test_a_mistyped_path_is_not_taken_for_a_name(hub, tmp_path):
    (tmp_path / "models/small").mkdir(parents=True)
    hub.add("models/small", {"absent.gguf": b"x"})
    for path in ("models/small/absent.gguf", "models/absent.gguf"):
        with pytest.raises(FileNotFoundError, match=f"There is no file {path}"):
            find(path, MODEL)


def test_adapters_by_name(hub, model_file, tmp_path, command):
    pairs = random_pairs(NARROW)
    folder = write_peft(tmp_path / "peft", pairs, base_model_name_or_path="a/base")
    file = write_gguf_adapter(tmp_path / "lora.gguf", pairs, NARROW)
    gguf_to_folder(model_file, tmp_path / "folder")
    hub.add("a/base", files_in(tmp_path / "folder"))
    hub.add("a/peft", files_in(folder) | files_in(folder, "checkpoint-5/") | {"optimizer.pt": b"o"})
    hub.add("a/lora", {"lora-f32.gguf": file.read_bytes()})
    ask = [*ASK, model_file, "--dtype", "float32"]
    answers = {command(*ask, "--adapter", n).out for n in (folder, "hf.co/a/peft", "x=a/lora")}
    assert len(answers - {command(*ask).out}) == len(answers) == 1
    command("convert", "a/peft", "converted.gguf")
    assert sorted(hub.downloads) == sorted([*files_in(folder), "lora-f32.gguf", "config.json"])
    assert "is an adapter" in command(*ASK, "a/peft", status=1).err


def test_progress_goes_to_standard_error(hub, model_file, tmp_path, command):
    hub.add("a/b", {"M-F32.gguf": model_file.read_bytes()})
    settings = {"HF_ENDPOINT": hub.address, "HF_HOME": tmp_path, "HF_HUB_CACHE": tmp_path / "cache"}
    settings |= {"HF_HUB_OFFLINE": 0, "HF_HUB_DISABLE_PROGRESS_BARS": 0}
    settings |= {"HF_HUB_ETAG_TIMEOUT": 600, "HF_HUB_DOWNLOAD_TIMEOUT": 600}
    result = brazen(*ASK, "a/b", env=environment(HF_HUB_DISABLE_TELEMETRY=1, **settings))
    assert "100%" in result.stderr
    assert result.stdout == command(*ASK, model_file).out
