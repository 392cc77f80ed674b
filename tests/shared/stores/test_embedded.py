import pytest

from shared.stores import embedded
from shared.stores.embedded import EmbeddedStore
from shared.stores.writer import send_all
from tests.support.data import EX, contents, quad


@pytest.mark.guarantee(9)
def test_small_writes_do_not_pile_up_in_memory(tmp_path, monkeypatch):
    """RocksDB holds in memory what its write-ahead log holds on disk."""
    monkeypatch.setattr(embedded, "UNFLUSHED_BYTES", 1_000_000)
    store, quads = EmbeddedStore(tmp_path), [quad(f"s{number}", value=number) for number in range(8000)]

    def unflushed():
        return max(path.stat().st_size for path in tmp_path.glob("*.log"))

    for write, some in ((store.inserts, quads), (store.deletes, quads[:4000])):
        for start in range(0, len(some), 100):
            send_all(write(some[start : start + 100]))
    assert (contents(store), unflushed() < 1_000_000) == (set(quads[4000:]), True)
    store.clear(f"<{EX}g>")
    assert (contents(store), unflushed() < 1_500_000) == (set(), True)
