"""What the server offers, whatever carries the request: HTTP, MCP, or a call in the same process.

- `api` lists the operations, and `messages` what they take and give. `access` says who may do which.
- `service` is the running whole; `session`, with `reading`, is one user's view of it.
- `submission`, `proposals`, `kernels`, `hypotheses`, `errands` and `reviews` check what outsiders send.
- `deploying` and `exports` ship an approved design, and `desk` reads for the pages.
- `retries` makes a write safe to repeat, `lanes` shares out heavy work, `limits` bounds it, and `paging` cuts lists.
- `conductor` runs the campaigns, and `histories` keeps them read.
"""
