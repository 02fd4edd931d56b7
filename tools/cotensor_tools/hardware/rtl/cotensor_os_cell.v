// An output-stationary cell. While `drain` is high its sum replaces what passes down the column's result chain.
module cotensor_os_cell (
    input  wire        clk,
    input  wire        restart,
    input  wire        drain,
    input  wire [7:0]  a_in,
    output reg  [7:0]  a_out,
    input  wire [7:0]  b_in,
    output reg  [7:0]  b_out,
    input  wire [31:0] result_in,
    output wire [31:0] result_out
);
    reg [31:0] sum;
    wire [31:0] total;
    cotensor_mac #(.BITS(32)) mac (.a(a_in), .b(b_in), .sum(restart ? 32'd0 : sum), .total(total));
    assign result_out = drain ? sum : result_in;

    always @(posedge clk) begin
        a_out <= a_in;
        b_out <= b_in;
        sum <= total;
    end
endmodule
