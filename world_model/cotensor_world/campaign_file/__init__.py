"""Campaign files: `document` reads YAML or JSON with its line numbers, `workload` and `campaign` make the contract."""
