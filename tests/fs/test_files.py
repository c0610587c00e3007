import os
import subprocess
import sys

import pytest

from blitzd.fs.bytecode import drop_stale_bytecode
from blitzd.fs.files import Transaction, write_atomically


def test_a_reader_keeps_the_old_content_and_the_time_moves_on(tmp_path):
    path = tmp_path / "f"
    path.write_text("old")
    os.utime(path, (0, 0))
    with path.open() as reader:
        write_atomically(path, b"new")
        assert (reader.read(), path.read_text()) == ("old", "new")
    assert path.stat().st_mtime > 0
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_stays(tmp_path):
    path = tmp_path / "f"
    path.touch()
    os.chown(path, 1234, 5678)
    write_atomically(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anything")
def test_a_read_only_file_is_not_replaced(tmp_path):
    path = tmp_path / "f"
    path.touch(0o444)
    with pytest.raises(PermissionError):
        write_atomically(path, b"new")


def test_python_runs_each_of_several_quick_edits_of_one_size(tmp_path):
    (source := tmp_path / "price.py").write_text("print(0)")
    printed = []

    for number in range(1, 5):
        with Transaction() as transaction:
            transaction.write(source, f"print({number})".encode())
        printed.append(subprocess.check_output([sys.executable, "-Sc", "import price"], cwd=tmp_path, env={}))

    assert b"".join(printed).split() == [b"1", b"2", b"3", b"4"]


def test_an_edit_leaves_the_bytecode_that_python_can_tell_from_the_new_source(tmp_path):
    (cache := tmp_path / "__pycache__").mkdir()
    kept = {"shop.cpython-310.pyc": 0, "shop.v2.cpython-311.pyc": 100, "cart.cpython-311.pyc": 100}
    for name, compiled in (kept | {"shop.cpython-311-pytest-8.3.pyc": 100}).items():
        (cache / name).touch()
        os.utime(cache / name, (compiled, compiled))
    (source := tmp_path / "shop.py").touch()
    os.utime(source, (100.5, 100.5))

    drop_stale_bytecode([source])

    assert {each.name for each in cache.iterdir()} == set(kept)
