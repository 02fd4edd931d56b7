"""The service over HTTP.

- `routes` is the table of operations; `operations` makes routes of it, and `description` the OpenAPI document.
- `gate` admits a request, `rates` counts it, `bodies` reads it, and `problems` words a refusal.
- `exchanges` gives every answer its headers, and counts and logs it.
- `streams` follows events, `mcp` serves an agent, and `monitoring` an operator.
- `app` joins them, and `server` listens. `tokens` is what the token commands do.
"""
