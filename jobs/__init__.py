"""Jobs, which connect the connectors to the operators or to the engine."""
