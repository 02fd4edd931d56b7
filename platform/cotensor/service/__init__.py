"""What the server offers, whatever carries the request: HTTP, MCP, or a call in the same process.

- `api` lists the operations, and `messages` what they take and give. `access` says who may do which.
- `service` is the running whole; `session` is one user's view of it.
- `submission`, `proposals`, `hypotheses` and `reviews` check what outsiders send, and `retries` makes it safe to repeat.
- `conductor` runs the campaigns, and `histories` keeps them read.
"""
