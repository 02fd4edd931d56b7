// total = sum + a * b, all signed. BITS is more than 16.
module cotensor_mac #(
    parameter BITS = 32
) (
    input  wire signed [7:0] a,
    input  wire signed [7:0] b,
    input  wire [BITS-1:0]   sum,
    output wire [BITS-1:0]   total
);
    wire signed [15:0] product = a * b;
    assign total = sum + {{(BITS-16){product[15]}}, product};
endmodule
