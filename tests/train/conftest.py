import pytest

import brazen

brazen.alias_mlx()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    from train.runs import write_data

    return write_data(tmp_path_factory.mktemp("data"))
