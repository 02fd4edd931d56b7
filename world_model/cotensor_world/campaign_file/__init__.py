"""Campaign files.

`document` reads YAML or JSON with its line numbers; `workload`, `technology` and `campaign` make the contract.
"""
