"""What holds of any text given as a name."""

from pathlib import PurePosixPath

from brazen.lm.hub.names import parse_name


def check_name(text):
    """It is refused with our own error, or names something that stays inside the cache."""
    try:
        name = parse_name(text)
    except FileNotFoundError as error:
        assert str(error).isprintable()
        return
    assert name.repo.count("/") <= 1
    assert str(name).isprintable()
    for part in map(PurePosixPath, (name.repo, name.path, name.revision)):
        assert not part.is_absolute()
        assert ".." not in part.parts
