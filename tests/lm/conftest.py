import pytest

import brazen
from lm.peer import Peer
from lm.pretrained import demo_model

brazen.alias_mlx()


@pytest.fixture(scope="session")
def peer(tmp_path_factory):
    return Peer(tmp_path_factory.mktemp("peer"))


@pytest.fixture(scope="session")
def demo_folder():
    from brazen.lm.loading import find_folder

    return find_folder(demo_model())
