"""A restore must not bring back a token that was revoked, or revoke one that was given out."""

from shared.backup import contents
from shared.database import Database
from shared.dpn.peers import NOTE as PEERS
from shared.errors import BadInput
from shared.notes import Notes, notes
from shared.service.named import NamedTokens, named_tokens

_NOTES = notes.c.name.like("token/%") | (notes.c.name == "agreed")


def carry_over(present: Database, staged: Database) -> None:
    with present.snapshot() as connection, staged.write():
        tables = contents.present(connection)
        if named_tokens in tables:
            staged.create(named_tokens)
            staged.execute(named_tokens.delete())
            for each in contents.rows_of(connection, [named_tokens]):
                contents.add(staged, each)
        staged.create(notes)
        staged.execute(notes.delete().where(_NOTES))
        kept = connection.execute(notes.select().where(_NOTES)).all() if notes in tables else []
        staged.upsert(notes, [row._asdict() for row in kept])


def revoke(staged: Database, revoked: frozenset[str] | None) -> None:
    """Where only the operator knows which of the backup's tokens and peers were revoked."""
    tokens, staged_notes = NamedTokens(staged), Notes(staged)
    named, peers = {each["name"] for each in tokens.all()}, staged_notes.get(PEERS, {})
    known = ", ".join(sorted({*named, *peers}))
    if not revoked and known:
        raise BadInput(
            f"the backup has tokens for {known}, and nothing here shows which still hold. "
            "Name those revoked or replaced since with --revoked NAME,NAME, or give --revoked none"
        )
    if unknown := sorted((revoked := revoked or frozenset()) - {*named, *peers, "none"}):
        raise BadInput(f"the backup has no token or peer named {unknown[0][:70]!r}; it has {known or 'none'}")
    for name in revoked & named:
        tokens.revoke(name)
    if peers:
        staged_notes.set(PEERS, {name: peer for name, peer in peers.items() if name not in revoked})
