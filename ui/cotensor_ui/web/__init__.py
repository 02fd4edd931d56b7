"""The pages: Jinja templates, Plotly's script from its wheel, and a little plain JavaScript.

A page is a function from a `desk.Visit` to HTML, in `pages`, `campaign`, `candidate`, `review` or `experiments`.
`report` puts their sections in one file. They only read: the server handles what their forms send.
"""
