// The accumulator: two halves of 32-bit sums. The array adds to one while the store unit reads the other.
//
// An update is announced a cycle before its `sums` arrive. Two updates of one address must be two cycles apart or more.
module cotensor_accumulator #(
    parameter COLS = 16,
    parameter DEPTH = 512
) (
    input  wire               clk,
    input  wire               update_half,
    input  wire [21:0]        update_address,
    input  wire [21:0]        update_step,
    input  wire [7:0]         update_count,
    input  wire               update_adds,   // else the sums replace what is there
    input  wire [COLS*32-1:0] sums,
    input  wire               read_half,
    input  wire [21:0]        read_address,
    input  wire [7:0]         read_count,
    output wire [COLS*32-1:0] read_data
);
    reg half, adds, was_read;
    reg [21:0] address, step;
    reg [7:0] count;
    always @(posedge clk) begin
        {half, address, step, count, adds} <= {update_half, update_address, update_step, update_count, update_adds};
        if (read_count != 0) was_read <= read_half;
    end

    wire [COLS*32-1:0] stored [0:1];
    wire [COLS*32-1:0] previous = stored[half];
    wire [COLS*32-1:0] totals;
    assign read_data = stored[was_read];

    genvar c, h;
    generate
        for (c = 0; c < COLS; c = c + 1) begin : lane
            assign totals[c*32 +: 32] = sums[c*32 +: 32] + (adds ? previous[c*32 +: 32] : 32'd0);
        end
        for (h = 0; h < 2; h = h + 1) begin : side
            localparam [0:0] HERE = h;
            wire updating = update_count != 0 && update_adds && update_half == HERE;
            cotensor_banks #(.LANES(COLS), .WIDTH(32), .DEPTH(DEPTH), .STRIDED_WRITE(1), .STRIDED_READ(1)) memory (
                .clk(clk),
                .write_address(address), .write_step(step), .write_count(half == HERE ? count : 8'd0),
                .write_data(totals),
                .read_address(updating ? update_address : read_address),
                .read_step(updating ? update_step : 22'd0),
                .read_count(updating ? update_count : read_half == HERE ? read_count : 8'd0),
                .read_data(stored[h])
            );
        end
    endgenerate
endmodule
