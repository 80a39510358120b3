import pytest

from lab.runtime.executors import transfer
from lab.runtime.executors.transfer import Chunk, Inbox, Outbox, files_of
from lab.util.files import write


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_stem_selects_its_own_files_and_folders_only(tmp_path):
    own = ["a_t1_spec.json", "log/a_t1.log", "model/a_t1_segments/0", "my/episodes/a_t1/0"]
    for name in [*own, "a_t10_spec.json", "log/a_t11.log", "episodes/a_t2/a_t1.log", "video/a_t1_x.mp4"]:
        write(tmp_path / name, b"")
    assert sorted(files_of(tmp_path, "a_t1", skip=["video"])) == sorted(tmp_path / name for name in own)


def test_only_changes_are_shipped_and_they_arrive_all_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 4)
    near, far = tmp_path / "near", tmp_path / "far"
    for folder in (near, far):
        for name in ("same", "changed", "removed"):
            write(folder / name, b"old")
    outbox, inbox = Outbox(far), Inbox(near)
    write(far / "changed", b"12345678")
    write(far / "new/empty", b"")
    (far / "removed").unlink()

    *chunks, last = outbox.changes()
    assert {name for chunk in (*chunks, last) for name, _ in chunk.pieces} == {"changed", "new/empty"}
    for chunk in chunks:
        inbox.receive(chunk)
    assert (len(chunks), (near / "changed").read_bytes()) == (2, b"old")
    inbox.receive(last)
    assert contents(near) == contents(far)
    assert list(outbox.changes()) == []


def test_an_unfinished_transfer_leaves_nothing(tmp_path):
    inbox = Inbox(tmp_path)
    inbox.receive(Chunk([("a", b"half")], [], last=False))
    inbox.discard()
    assert contents(tmp_path) == {}


def test_a_name_cannot_leave_the_folder(tmp_path):
    with pytest.raises(ValueError, match="outside"):
        Inbox(tmp_path / "in").receive(Chunk([("../a", b"")], [], last=True))
