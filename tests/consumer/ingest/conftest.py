import contextlib

import pytest

from tests.support.workers import open_worker


@pytest.fixture(scope="session")
def kafka():
    from deltasync.demo.observatory import MockKafka

    return MockKafka()


@pytest.fixture
def site(tmp_path):
    from deltasync.demo.observatory import Observatory

    site = Observatory(tmp_path / "site", detectors=1000)
    yield site
    site.butler.close()


@pytest.fixture
def ingester(tmp_path, site, kafka):
    """Makes a worker in this process. Further options are keys of the YAML file."""
    from consumer.ingest.service import IngestWorker
    from consumer.ingest.settings import IngestSettings

    with contextlib.ExitStack() as stack:

        def make(name="ingestd", arrival_wait=3600, **keys):
            settings = IngestSettings(
                data=tmp_path / name, config=site.configure(kafka, **keys), arrival_wait=arrival_wait
            )
            return open_worker(stack, IngestWorker, settings)

        yield make
