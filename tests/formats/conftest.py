import pytest

import facesieve as fs


@pytest.fixture
def read(tmp_path):
    def read(name, content, **hints):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return fs.read_features(tmp_path / name, **hints)

    return read
