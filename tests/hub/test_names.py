"""The parser of names, and the choice among a repository's files. Nothing is fetched."""

from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brazen.lm.hub import MODEL
from brazen.lm.hub.choices import choose
from brazen.lm.hub.names import HubName, parse_name
from hub.name_properties import check_name

QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)
WORDS = st.from_regex(r"[A-Z0-9]{1,3}([._-][a-z0-9]{1,2}){0,2}", fullmatch=True)
PARTS = st.text("aZ9 .-_[]%+é", max_size=5).map(lambda text: f"X{text}x")
PATHS = st.lists(PARTS, max_size=3).map("/".join)
REVISIONS = WORDS | st.sampled_from(["refs/pr/12", "feature/x", "a" * 40])


@QUICK
@given(WORDS, WORDS, PATHS, WORDS | st.just(""), REVISIONS)
def test_every_spelling_is_the_same_name(owner, model, path, tag, revision):
    repo, inside, tagged = f"{owner}/{model}", path and f"/{path}", tag and f":{tag}"
    name = HubName(repo, path, tag, revision)
    in_address = revision if revision.startswith("refs/") else quote(revision, safe="")
    spellings = [str(name), f" hf://{name}\n"]
    if path or "/" not in revision or revision.startswith("refs/"):
        spellings += [f"{repo}{inside}{tagged}@{revision}", f"{repo}{inside}@{revision}{tagged}"]
    for host in ("hf.co", "https://huggingface.co", "HTTP://www.HuggingFace.co"):
        assert parse_name(f"{host}/{repo}{inside}{tagged}") == HubName(repo, path, tag)
        for page in ("tree", "blob", "resolve"):
            spellings.append(f"{host}/{repo}/{page}/{in_address}{quote(inside)}{tagged}?download=1")
    assert {parse_name(text) for text in spellings} == {name}


PIECES = ["a", "b/c", "/", "..", ".", "@", ":", "%2F", "%2e", "%00", "%1b", "\x1b", "\udcff", "?"]
PIECES += ["hf.co/", "hf://", "https://", "/tree/", "/blob/main/", "?show_file_info=", "[", "#"]


@QUICK
@given(st.sampled_from(["", "a/b", "hf.co/a/b"]), st.lists(st.sampled_from(PIECES), max_size=8))
def test_any_text_is_a_name_or_is_refused(start, pieces):
    check_name(start + "".join(pieces))


def test_the_rarer_forms():
    assert parse_name("gpt2@v1") == HubName("gpt2", revision="v1")
    assert parse_name("https://hf.co/a/b/tree/main/") == HubName("a/b", revision="main")
    assert parse_name("hf.co/a/b?show_file_info=c%2Fd.gguf") == HubName("a/b", "c/d.gguf")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("https://example.invalid/a/b/resolve/main/c.gguf", "only from the hub"),
        ("https://hf.co@example.invalid/a/b", "only from the hub"),
        ("https://hf.co/datasets/a/b", "names a dataset"),
        ("a/b/../c.gguf", "no path"),
        ("a/b@..", "no path"),
        ("a/" + "b" * 2000, "at most 1024"),
        ("", "OWNER/MODEL"),
    ],
    ids=range(7),
)
def test_refusals(text, cause):
    with pytest.raises(FileNotFoundError, match=cause):
        parse_name(text)


SPLIT = ["Q8_0/M-Q8_0-00001-of-00002.gguf", "Q8_0/M-Q8_0-00002-of-00002.gguf"]
FILES = dict.fromkeys(
    [
        *(f"M-{kind}.gguf" for kind in ("Q4_K", "Q4_K_M", "UD-Q2_K_XL", "BF16", "F16", "IQ4_NL")),
        *("m.q5_0.gguf", "m.q5_0-00001-of-00002.gguf", "m.q5_0-00002-of-00002.gguf", *SPLIT),
        *("mmproj-F16.gguf", "M.mmproj-Q8_0.gguf", "mtp-M-Q8_0.gguf", "M-BF16-imatrix.gguf"),
        *("imatrix.gguf", "M-Q4_K.imatrix.gguf", "M-IQ3_S-imatrix.gguf", "config.json"),
        *("M-Q6_K-00001-of-00002.gguf", "4bit/config.json", "4bit/model.safetensors"),
    ],
    1_500_000_000,
)


@pytest.mark.parametrize(
    ("ending", "files"),
    [
        (":q4_k", ["M-Q4_K.gguf"]),
        (":Q4_K_M", ["M-Q4_K_M.gguf"]),
        (":M-Q4_K_M.gguf", ["M-Q4_K_M.gguf"]),
        (":Q2_K_XL", ["M-UD-Q2_K_XL.gguf"]),
        (":UD-Q2_K_XL", ["M-UD-Q2_K_XL.gguf"]),
        (":F16", ["M-F16.gguf"]),
        (":BF16", ["M-BF16.gguf"]),
        (":IQ3_S", ["M-IQ3_S-imatrix.gguf"]),
        (":Q5_0", ["m.q5_0.gguf"]),
        (":Q8_0", SPLIT),
        ("/Q8_0", SPLIT),
        (f"/{SPLIT[1]}", SPLIT),
        ("/4bit", ["4bit/config.json", "4bit/model.safetensors"]),
        ("/blob/main/4bit/config.json", ["4bit/config.json", "4bit/model.safetensors"]),
    ],
)
def test_the_files_that_a_name_means(ending, files):
    assert choose(parse_name(f"a/b{ending}"), FILES, [MODEL]).files == files


@pytest.mark.parametrize("ending", [":Q4_NL", ":Q4", "/mmproj-F16.gguf", "/imatrix.gguf", "/Q8"])
def test_what_is_no_model(ending):
    with pytest.raises(FileNotFoundError, match=r"(?s)names no model.*a/b:Q4_K_M"):
        choose(parse_name(f"a/b{ending}"), FILES, [MODEL])


def test_a_missing_part_is_named():
    with pytest.raises(FileNotFoundError, match="parts of M-Q6_K"):
        choose(parse_name("a/b:Q6_K"), FILES, [MODEL])


def test_each_listed_choice_has_its_size_and_a_name_that_means_it():
    files = {name: size for name, size in FILES.items() if "Q6_K" not in name}
    with pytest.raises(ValueError, match="more than one model") as caught:
        choose(parse_name("a/b@v2"), files, [MODEL])
    lines = [line.split() for line in str(caught.value).splitlines()[1:]]
    assert ["3.00", "GB", "a/b@v2:Q8_0"] in lines
    assert len({choose(parse_name(line[2]), files, [MODEL]).path for line in lines}) == 11
