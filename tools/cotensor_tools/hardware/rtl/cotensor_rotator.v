// Lane j of `out` is lane (j + by) % LANES of `in`. Stage s turns by 2^s lanes, or not at all.
module cotensor_rotator #(
    parameter LANES = 16,
    parameter WIDTH = 8,
    parameter TURN = 4  // $clog2(LANES)
) (
    input  wire [LANES*WIDTH-1:0] in,
    input  wire [TURN-1:0]        by,
    output wire [LANES*WIDTH-1:0] out
);
    localparam BITS = LANES * WIDTH;

    wire [BITS-1:0] stages [0:TURN] /* verilator split_var */;
    assign stages[0] = in;
    assign out = stages[TURN];

    genvar s;
    generate
        for (s = 0; s < TURN; s = s + 1) begin : stage
            wire [BITS-1:0] straight = stages[s];
            assign stages[s+1] = by[s] ? {straight[(WIDTH<<s)-1:0], straight[BITS-1:WIDTH<<s]} : straight;
        end
    endgenerate
endmodule
