// One lane of the way out, in three stages:
//
//   result = clamp((relu(sum + bias) * multiplier + offset) >> shift, least, most)
//
// The shift rounds down, so an offset of half a step rounds ties up. Then no set bit is shifted out of a tie, and
// `ties` can send it to its even (2) or odd (3) neighbour instead. The product and the offset must fit 64 bits. The
// settings must hold until the result is out.
module cotensor_requantiser (
    input  wire               clk,
    input  wire               advance,
    input  wire signed [31:0] sum,
    input  wire signed [31:0] bias,
    input  wire signed [31:0] multiplier,
    input  wire               relu,
    input  wire signed [63:0] offset,
    input  wire [5:0]         shift,
    input  wire [1:0]         ties,
    input  wire signed [31:0] least,
    input  wire signed [31:0] most,
    output reg  [31:0]        result
);
    reg signed [32:0] biased;
    reg signed [31:0] factor;
    reg signed [63:0] scaled;

    wire signed [32:0] total = sum + bias;
    wire signed [63:0] product = biased * factor;
    wire signed [63:0] shifted = scaled >>> shift;
    wire goes_down = ties[1] && shifted[0] != ties[0] && (scaled & ~({64{1'b1}} << shift)) == 0;
    wire signed [63:0] rounded = shifted - {63'd0, goes_down};
    wire signed [63:0] low = {{32{least[31]}}, least};
    wire signed [63:0] high = {{32{most[31]}}, most};

    always @(posedge clk) begin
        if (advance) begin
            biased <= relu && total[32] ? 33'sd0 : total;
            factor <= multiplier;
            scaled <= product + offset;
            result <= rounded < low ? least : rounded > high ? most : rounded[31:0];
        end
    end
endmodule
