"""Runs a campaign.

- `driver` takes one from its start to its end, under a `run`; `workshop` turns the loop's wishes into `orders`.
- `ending` says how it ended, and why.
- A `site` supplies the crew that carries those out: `embedded` here, or `cotensor.fleet` through Celery.
- In both, a `station` does a worker's part, and a `verifier_process` the verifier's.
"""
