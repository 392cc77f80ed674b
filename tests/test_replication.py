"""The main job, between real processes."""

import pytest

from shared.changesets import ChangeSet
from shared.stores.connect import connect
from shared.stores.endpoint import Endpoint
from tests.support.data import contents, file_quad, inserting, quad


@pytest.mark.guarantee(4)
def test_changes_and_a_file_reach_a_virtuoso_replica(services, each_virtuoso, tmp_path):
    (here := tmp_path / "here").mkdir()
    (here / "a.txt").write_text("scan")
    producer = services.producer("--files", here)
    consumer = services.consumer(producer, "--store", each_virtuoso.url, "--files", tmp_path / "there")
    producer.send(inserting(quad(value=1), quad("b"), file_quad("a.txt")))
    last = producer.send(ChangeSet([quad(value=1)], [quad(value=2)]))

    status = consumer.wait_for(sequence=last, history_sequence=last)

    assert (last, status["problems"], status["pending_files"]) == (4, {}, 0)
    assert "(Virtuoso)" in status["store"]
    assert contents(connect(Endpoint(each_virtuoso.url))) == {quad(value=2), quad("b"), file_quad("a.txt")}
    assert (tmp_path / "there" / "a.txt").read_text() == "scan"
    assert set(consumer.run("export").stdout.splitlines()) == {f"{each} ." for each in producer.contents()}
    assert consumer.stop() == producer.stop() == 0
    assert "sequence:            4" in consumer.run("status").stdout
