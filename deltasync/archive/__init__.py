"""An archive node that both sends and receives bags, and the commands for its operator."""
