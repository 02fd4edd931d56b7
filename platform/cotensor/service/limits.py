"""What one request may ask of a server."""

BODY_BYTES = 16 << 20
"""Of a new campaign, which may bring a cell library."""
UPLOAD_BYTES = 128 << 20
"""Of the files that a browser sends for one. A model comes with its weights."""
FORM_BYTES = UPLOAD_BYTES + 2 * BODY_BYTES
"""Of that form, which also carries what was uploaded before."""
SMALL_BODY_BYTES = 256 << 10
"""Of any other request."""
REQUESTS_A_SECOND, BURST = 50, 200
"""For each token."""
NODES, TASKS = 20_000, 256
"""Of all the distinct regions of a campaign together; and its distinct pairs of a region and a tuning shape."""
EVALUATIONS, SECONDS, TOKENS, PROFILES, IDLE_SECONDS = 10_000, 24 * 3600, 2_000_000, 100, 24 * 3600
UNFINISHED_CAMPAIGNS, UNFINISHED_OF_ONE_OWNER = 100, 25
QUEUED_LOWERINGS = 32
"""One user's new campaigns, checks and proposals, which are worked on one at a time."""
OPEN_ERRANDS, OUTSIDE_NOTES = 16, 20_000
"""In one campaign. The second counts errands, hypotheses and recorded refusals."""
PAGE, TEXT = 500, 2000
