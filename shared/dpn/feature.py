"""Makes a service an archive node."""

from shared.dpn import audits, lending
from shared.dpn.archive import Archive
from shared.dpn.moving import SHARE
from shared.dpn.peers import RIGHT
from shared.dpn.rest import rest_routes
from shared.dpn.routes import operator_routes
from shared.dpn.settings import BagSettings
from shared.service.node import Node
from shared.service.web import allow_all, grant
from shared.transfer.serve import file_routes
from shared.transfer.settings import TransferSettings

LOOK_SECONDS = 600  # how often bags that are due for an audit are looked for


def open_archive(node: Node, settings: BagSettings, transfer: TransferSettings) -> Archive:
    archive = Archive(node, settings, transfer)
    auditor, lender = audits.Audits(archive), lending.Lending(archive)
    share = allow_all(RIGHT, file_routes(lambda bags: lender.locate(archive.peers.acting(grant()), bags)))
    share.name, share.url_prefix = "bag_share", f"{SHARE}{share.url_prefix}"

    node.routes += [rest_routes(archive), operator_routes(archive, auditor), share]
    node.tokens.sources.append(archive.peers.grant_for)
    node.reporters.append(archive.status)
    node.run_jobs(audits.AUDIT, auditor.run_audit)
    node.run_jobs(audits.RESTORE, auditor.run_restore)
    node.run_jobs(audits.REPORT, auditor.run_report)
    node.run_jobs(lending.LEND, lender.run)
    node.every(LOOK_SECONDS, "lent bags", lender.sweep)
    node.every(LOOK_SECONDS, "node records", archive.describe_nodes)
    if settings.audit_days:
        node.every(min(LOOK_SECONDS, settings.audit_days * audits.DAY / 2), "bag audits", auditor.queue_due)
    return archive
