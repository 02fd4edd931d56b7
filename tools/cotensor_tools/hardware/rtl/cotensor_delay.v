// `out` is `in`, CYCLES cycles later. It has no reset, so it must be flushed before its output is believed.
module cotensor_delay #(
    parameter WIDTH = 8,
    parameter CYCLES = 1
) (
    input  wire             clk,
    input  wire [WIDTH-1:0] in,
    output wire [WIDTH-1:0] out
);
    reg [WIDTH*CYCLES-1:0] stages;
    assign out = stages[WIDTH*CYCLES-1 -: WIDTH];

    generate
        if (CYCLES == 1) begin : single
            always @(posedge clk) stages <= in;
        end else begin : chain
            always @(posedge clk) stages <= {stages[WIDTH*(CYCLES-1)-1:0], in};
        end
    endgenerate
endmodule
