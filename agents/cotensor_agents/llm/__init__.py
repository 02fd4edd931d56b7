"""The roles that a language model plays.

- `roles` lists them. `briefing` is what one is shown and the schema of its reply; `replies` checks what it answers.
- `council` asks them all at once, as a LangGraph graph; `merging` makes whole configurations of their moves.
- `rewriting` asks the kernel role for a whole source.
- `endpoint` is the user's choice of model, and `client` speaks to it.
"""
