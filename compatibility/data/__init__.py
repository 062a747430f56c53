"""Made-up data, written without `official_inputs`. Each function returns where its data lies."""
