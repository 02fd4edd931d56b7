"""What is meant and what is legal. Pure: nothing here reads a file, a clock or a device.

- `campaign_file`, `contract`: a campaign's text, and the contract it resolves to.
- `language`, `region`, `sizes`, `dtypes`, `analysis`, `updates`: the region language and its typed graph.
- `lowering`, `program`: fusion, schedules and cost models, and what a launcher needs to know of the result.
- `accelerator`: the instruction set, the mapper, and the models of cycles, area and energy.
- `liberty`: the text of a cell library.
- `space`, `quantities`, `obligations`, `device`, `targets`: design spaces and what must hold of a design.
- `records`, `history`: what the ledger keeps, and a campaign's state folded from it.
"""
