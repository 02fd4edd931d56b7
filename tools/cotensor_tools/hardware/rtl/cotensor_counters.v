// What a run cost. `value` is the counter that `select` names:
//
//   0  cycles                          4  cycles that the load unit waited for a token
//   1  cycles that the array worked    5  cycles that the store unit waited for a token
//   2  ... that it waited for a load   6  bytes read over the bus, instructions included
//   3  ... that it waited for a store  7  bytes written over the bus, in whole beats
module cotensor_counters #(
    parameter BUS_BYTES = 16
) (
    input  wire        clk,
    input  wire        clear,
    input  wire [7:0]  events,
    input  wire [2:0]  select,
    output wire [47:0] value
);
    wire [47:0] counts [0:7];
    assign value = counts[select];

    genvar i;
    generate
        for (i = 0; i < 8; i = i + 1) begin : counter
            localparam [47:0] STEP = i < 6 ? 48'd1 : {40'd0, BUS_BYTES[7:0]};
            reg [47:0] count;
            always @(posedge clk) begin
                if (clear) count <= 0;
                else if (events[i]) count <= count + STEP;
            end
            assign counts[i] = count;
        end
    endgenerate
endmodule
