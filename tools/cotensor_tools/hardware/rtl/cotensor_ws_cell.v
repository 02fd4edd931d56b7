// A weight-stationary cell. The next weight waits in `shadow`, so it is loaded while the present one is still in use.
module cotensor_ws_cell #(
    parameter BITS = 20
) (
    input  wire            clk,
    input  wire            load,
    input  wire            swap,
    input  wire [7:0]      next_weight,
    input  wire [7:0]      a_in,
    output reg  [7:0]      a_out,
    input  wire [BITS-1:0] sum_in,
    output reg  [BITS-1:0] sum_out
);
    reg [7:0] shadow, weight;
    wire [BITS-1:0] total;
    cotensor_mac #(.BITS(BITS)) mac (.a(a_in), .b(weight), .sum(sum_in), .total(total));

    always @(posedge clk) begin
        if (load) shadow <= next_weight;
        if (swap) weight <= shadow;
        a_out <= a_in;
        sum_out <= total;
    end
endmodule
