// The weight-stationary array. Activations move right, and partial sums down.
//
// In cycle i of a block, counting from `start`, `b` is row i of its weights and `a` is the activations of its pixel i.
// That pixel's sums are on `sums` ROWS + COLS + 2 cycles later. A block lasts two cycles or more, and the next may
// follow at once. Cell (r, c) does everything r + c cycles after cell (0, 0).
module cotensor_ws_array #(
    parameter ROWS = 16,
    parameter COLS = 16
) (
    input  wire               clk,
    input  wire               start,
    input  wire [ROWS*8-1:0]  a,
    input  wire [COLS*8-1:0]  b,
    output wire [COLS*32-1:0] sums
);
    localparam BITS = 16 + $clog2(ROWS);  // enough for one column; the accumulator adds columns in 32 bits

    reg [ROWS+COLS-2:0] started;
    wire [ROWS+COLS-1:0] wave = {started, start};
    always @(posedge clk) started <= wave[ROWS+COLS-2:0];

    wire [7:0] weights [0:COLS-1];
    // verilator lint_off UNUSEDSIGNAL
    wire [7:0] across [0:ROWS*(COLS+1)-1];
    // verilator lint_on UNUSEDSIGNAL
    wire [BITS-1:0] down [0:(ROWS+1)*COLS-1];

    genvar r, c;
    generate
        for (c = 0; c < COLS; c = c + 1) begin : column
            wire [BITS-1:0] sum;
            if (c == 0) begin : direct
                assign weights[c] = b[7:0];
            end else begin : skewed
                cotensor_delay #(.WIDTH(8), .CYCLES(c)) skew (.clk(clk), .in(b[c*8 +: 8]), .out(weights[c]));
            end
            assign down[c] = {BITS{1'b0}};
            cotensor_delay #(.WIDTH(BITS), .CYCLES(COLS - c)) deskew (.clk(clk), .in(down[ROWS*COLS + c]), .out(sum));
            assign sums[c*32 +: 32] = {{(32-BITS){sum[BITS-1]}}, sum};
        end
        for (r = 0; r < ROWS; r = r + 1) begin : row
            cotensor_delay #(.WIDTH(8), .CYCLES(r + 2)) skew (.clk(clk), .in(a[r*8 +: 8]), .out(across[r*(COLS+1)]));
            for (c = 0; c < COLS; c = c + 1) begin : at
                cotensor_ws_cell #(.BITS(BITS)) pe (
                    .clk(clk), .load(wave[r+c]), .swap(wave[r+c+1]), .next_weight(weights[c]),
                    .a_in(across[r*(COLS+1) + c]), .a_out(across[r*(COLS+1) + c + 1]),
                    .sum_in(down[r*COLS + c]), .sum_out(down[(r+1)*COLS + c])
                );
            end
        end
    endgenerate
endmodule
