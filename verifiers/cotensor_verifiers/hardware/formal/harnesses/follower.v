// The solver picks any one entry as it is pushed. It must come to the head unchanged, after just those before it.
module follower #(
    parameter WIDTH = 8,
    parameter DEPTH = 4,
    parameter ADDRESS = $clog2(DEPTH)
) (
    input wire               clk,
    (* shown *) input wire   reset,
    (* shown *) input wire   push,
    input wire [WIDTH-1:0]   entry,
    (* shown *) input wire   full,
    (* shown *) input wire   pop,
    (* shown *) input wire   valid,
    input wire [WIDTH-1:0]   head,
    // From within the FIFO and its SRAM.
    input wire [ADDRESS:0]   pushed,
    input wire [ADDRESS:0]   fetched,
    input wire [ADDRESS-1:0] write_address,
    input wire [ADDRESS-1:0] watched,
    input wire [WIDTH-1:0]   word
);
    wire pick;
    reg begun = 0, following = 0, just_pushed;
    (* shown *) reg [ADDRESS:0] entries;
    reg [ADDRESS:0] ahead;
    reg [WIDTH-1:0] followed;
    always @(posedge clk) begin
        begun <= 1;
        entries <= reset ? 0 : entries + push - pop;
        just_pushed <= push && !reset;
        if (!following) begin
            following <= push && pick && write_address == watched;
            {followed, ahead} <= {entry, entries - pop};
        end else if (pop) begin
            following <= ahead != 0;
            ahead <= ahead - 1'b1;
        end
        if (reset) following <= 0;
    end

    wire [ADDRESS:0] stored = pushed - fetched;
    wire [ADDRESS-1:0] place = fetched + ahead - valid;
    wire at_head = following && valid && ahead == 0;
    (* assumption *) wire it_starts_in_reset = begun || reset;
    (* lemma *) wire the_pointers_count_the_entries = !begun || (stored <= DEPTH && entries == stored + valid);
    (* lemma *) wire the_entry_is_inside = !following || (begun && ahead < entries);
    (* lemma *) wire the_entry_is_stored = !following || at_head || (place == watched && word == followed);

    (* rule *) wire entries_leave_in_order_and_unchanged = !at_head || head == followed;
    (* rule *) wire the_head_is_valid_just_when_an_entry_is_due = !begun || valid == (entries > just_pushed);
    (* rule *) wire it_is_full_just_when_its_memory_is = !begun || full == (entries - valid == DEPTH);
    (* goal *) wire an_entry_leaves_with_others_behind = at_head && pop && entries > 2;
endmodule
