"""A log as pages of RDF Patch. `docs/protocol.md` describes them."""
