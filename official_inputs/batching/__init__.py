"""From a host's rows to parsed batches, one for each replica and step."""
