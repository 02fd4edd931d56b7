// A queue of DEPTH entries, a power of two. An entry reaches `head` two cycles after its push, and stays there until
// it is popped. The writer must not push while it is full.
module cotensor_fifo #(
    parameter WIDTH = 8,
    parameter DEPTH = 4
) (
    input  wire             clk,
    input  wire             reset,
    input  wire             push,
    input  wire [WIDTH-1:0] entry,
    output wire             full,
    input  wire             pop,
    output reg              valid,
    output wire [WIDTH-1:0] head
);
    localparam ADDRESS = $clog2(DEPTH);

    reg [ADDRESS:0] pushed, fetched;  // one bit more than an address, to tell full from empty
    wire [ADDRESS:0] stored = pushed - fetched;
    wire fetch = stored != 0 && (!valid || pop);
    assign full = stored[ADDRESS];

    cotensor_sram #(.WIDTH(WIDTH), .DEPTH(DEPTH), .ADDRESS(ADDRESS)) entries (
        .clk(clk), .write(push), .write_address(pushed[ADDRESS-1:0]), .write_data(entry),
        .read(fetch), .read_address(fetched[ADDRESS-1:0]), .read_data(head)
    );

    always @(posedge clk) begin
        if (reset) begin
            pushed <= 0;
            fetched <= 0;
            valid <= 1'b0;
        end else begin
            if (push) pushed <= pushed + 1'b1;
            if (fetch) fetched <= fetched + 1'b1;
            valid <= fetch || (valid && !pop);
        end
    end
endmodule
