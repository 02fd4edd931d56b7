// A FIFO alone. Its user's proof shows that the two assumptions are kept.
module fifo_rules #(
    parameter WIDTH = 8,
    parameter DEPTH = 4
) (
    input wire             clk,
    input wire             reset,
    input wire             push,
    input wire [WIDTH-1:0] entry,
    input wire             pop
);
    localparam ADDRESS = $clog2(DEPTH);

    wire full, valid;
    wire [WIDTH-1:0] head;
    cotensor_fifo #(.WIDTH(WIDTH), .DEPTH(DEPTH)) it (
        .clk(clk), .reset(reset), .push(push), .entry(entry), .full(full), .pop(pop), .valid(valid), .head(head)
    );
    (* hierconn *) wire [ADDRESS:0] \it.pushed , \it.fetched ;
    (* hierconn *) wire [ADDRESS-1:0] \it.entries.watched , \it.entries.write_address ;
    (* hierconn *) wire [WIDTH-1:0] \it.entries.word ;

    follower #(.WIDTH(WIDTH), .DEPTH(DEPTH)) fifo (
        .clk(clk), .reset(reset), .push(push), .entry(entry), .full(full), .pop(pop), .valid(valid), .head(head),
        .pushed(it.pushed), .fetched(it.fetched),
        .write_address(it.entries.write_address), .watched(it.entries.watched), .word(it.entries.word)
    );

    (* assumption *) wire no_push_while_full = reset || !(push && full);
    (* assumption *) wire no_pop_while_empty = reset || valid || !pop;
endmodule
