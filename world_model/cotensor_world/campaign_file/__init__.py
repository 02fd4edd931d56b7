"""Campaign files.

`document` reads YAML or JSON with its line numbers; `workload`, `technology` and `campaign` make the contract.
`network` holds a network that arrives as data to the same rules, and `kernel` reads a foreign kernel.
"""
