"""The to-node of bag replication: it syncs requests, and copies, checks and stores their bags."""
