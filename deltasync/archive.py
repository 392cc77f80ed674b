"""Assembles a node that is from-node and to-node at once."""

from consumer.dpn.sync import add_receiving
from producer.dpn.routes import sending_routes
from shared.dpn.feature import open_archive
from shared.dpn.settings import ArchiveSettings
from shared.errors import BadInput
from shared.service import features
from shared.service.node import Node
from shared.transfer import routes as transfers


class ArchiveNode(Node):
    role = "archive"
    settings: ArchiveSettings

    def __init__(self, settings: ArchiveSettings) -> None:
        if not settings.bags.node:
            raise BadInput("give --node, the name that other nodes know this one by")
        super().__init__(settings)
        features.attach(self)
        transfers.attach(self, settings.transfer)
        self.archive = open_archive(self, settings.bags, settings.transfer)
        self.routes += sending_routes(self.archive)
        add_receiving(self.archive)
