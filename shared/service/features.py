"""The features that every kind of service has."""

from shared import events
from shared.retention import feature as retention
from shared.service.node import Node
from shared.timeline import routes as timeline


def attach(node: Node) -> None:
    for feature in (events, timeline, retention):
        feature.attach(node)
