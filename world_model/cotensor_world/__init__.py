"""What is meant and what is legal. Pure: nothing here reads a file, a clock or a device.

- `campaign_file`, `contract`: a campaign's text, and the contract it resolves to.
- `network`, `wiring`, `imports`: workloads of many layers, and those that were made from code.
- `language`, `region`, `sizes`, `dtypes`, `analysis`, `updates`, `indices`: the region language and its typed graph.
- `lowering`, `program`: fusion, schedules and cost models, and what a launcher needs to know of the result.
- `foreign`, `widening`: kernels that others wrote, and their place in a design space.
- `accelerator`: the instruction set, the mapper, and the models of cycles, area and energy.
- `liberty`: the text of a cell library.
- `space`, `quantities`, `obligations`, `device`, `peaks`, `targets`: design spaces and what must hold of a design.
- `records`, `reasoning`, `review`, `deployment`: what the ledger keeps of a campaign.
- `history`, `outlines`, `assurance`, `standing`: a campaign's state, folded from those.
- `recorded`, `comparisons`, `policies`: spaces that are already evaluated, and experiments and learning on them.
- `values`, `errors`: the bases of all that is stored, and of all that a user is told to correct.
"""
