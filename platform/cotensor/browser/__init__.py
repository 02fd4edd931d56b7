"""The server's side of the web pages. `cotensor_ui.web` draws them.

`routes` lists them, `door` knows who is asking and checks forms, `actions` does what a form asks, and `drafts` reads
the form for a new campaign.
"""
