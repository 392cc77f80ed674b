"""Checks certificate files at the start, so that a wrong one is named then, and not at the first connection."""

import ssl
from pathlib import Path
from typing import NoReturn

from shared.errors import BadInput


def check_authority(flag: str, path: Path) -> None:
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        raise BadInput(f"{flag}: {path} is no readable PEM file of certificates ({error.strerror})") from None


def check_identity(flags: tuple[str, str], certificate: Path | None, key: Path | None) -> None:
    """Without `key`, the certificate's file must hold the key too."""

    def no_password() -> NoReturn:
        raise BadInput(f"{flags[1]}: {key or certificate} is encrypted; give a key without a passphrase")

    if not certificate:
        raise BadInput(f"{flags[1]} needs {flags[0]}")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, no_password)
    except OSError as error:
        raise BadInput(
            f"{flags[0]} and {flags[1]} must be a PEM certificate and its key; "
            f"{certificate} and {key or 'the key in it'} are not ({error.strerror})"
        ) from None
