"""What every service is made of: a data folder, tokens, routes and background work."""
