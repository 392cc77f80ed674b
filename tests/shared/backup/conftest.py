import pytest

from deltasync.reach import load_services


@pytest.fixture(autouse=True)
def all_tables():
    load_services()
