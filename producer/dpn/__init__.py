"""The from-node of bag replication: it registers bags, makes requests and enforces their rules."""
