// One SRAM macro with a read port and a write port. Replace this module to use a foundry's memory.
//
// Read data appears a cycle after `read`, and holds until the next read. No word is ever read in the cycle that
// writes it, so a replacement may give anything for that.
module cotensor_sram #(
    parameter WIDTH = 8,
    parameter DEPTH = 256,
    parameter ADDRESS = 8
) (
    input  wire               clk,
    input  wire               write,
    input  wire [ADDRESS-1:0] write_address,
    input  wire [WIDTH-1:0]   write_data,
    input  wire               read,
    input  wire [ADDRESS-1:0] read_address,
    output reg  [WIDTH-1:0]   read_data
);
    reg [WIDTH-1:0] words [0:DEPTH-1];

    always @(posedge clk) begin
        if (write) words[write_address] <= write_data;
        if (read) read_data <= words[read_address];
    end
endmodule
