"""Every limit on what a service takes in. `docs/configuration.md` lists them."""

MB = 1_000_000

BODY_BYTES = 1024 * MB  # delta-notifier passes on bodies of up to 500 MB
QUAD_BYTES = 64 * MB
PUSH_BYTES = 100_000 * MB  # after decompression
JSON_LD_OBJECT_BYTES = 100 * MB  # its parser holds an object whole, in over twenty times the room
DISCO_BYTES = 32 * MB
REQUEST_BYTES = 1 * MB  # any other request, a SPARQL query included
KEPT_BODIES_BYTES = 2048 * MB
QUERY_RESULT_BYTES = 1024 * MB
LONG_POLLS = 200
LONG_POLL_SECONDS = 60
