// All that a macro promises, for one word at an address that the solver picks. Any other word, and one that is read
// while it is written, reads as anything. What is read holds until the next read.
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
    reg [ADDRESS-1:0] watched;
    reg [WIDTH-1:0] word;
    wire [WIDTH-1:0] anything;
    wire written = write && write_address == watched;

    always @(posedge clk) begin
        watched <= watched;
        if (written) word <= write_data;
        if (read) read_data <= read_address == watched && watched < DEPTH && !written ? word : anything;
    end
endmodule
