"""What a campaign's pages say about it, as data. Nothing here draws.

`view` holds one reading of a campaign. `progress`, `table`, `roofline`, `funnel`, `importance`, `outcome`, `authors`,
`claims`, `layout` and `timeline` each work out one thing from it.
"""
