"""The features that every kind of service has."""

from shared.retention import feature as retention
from shared.service import event_routes
from shared.service.node import Node
from shared.timeline import routes as timeline


def attach(node: Node) -> None:
    for feature in (event_routes, timeline, retention):
        feature.attach(node)
