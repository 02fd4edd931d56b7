// The output-stationary array. Cell (r, c) sums one output: activations move right, and weights down.
//
// A block lasts exactly ROWS cycles. In its cycle i, `b` is row i of its weights and `a` is the activations of its
// pixel i, which row i of the array then takes a byte at a time. `first` and `last` come with `start`, and mark the
// blocks that begin and end a sum. The sums of a last block's pixel are on `sums` ROWS + COLS + 2 cycles after its `a`.
module cotensor_os_array #(
    parameter ROWS = 16,
    parameter COLS = 16
) (
    input  wire               clk,
    input  wire               reset,
    input  wire               start,
    input  wire               first,
    input  wire               last,
    input  wire [ROWS*8-1:0]  a,
    input  wire [COLS*8-1:0]  b,
    output wire [COLS*32-1:0] sums
);
    localparam DIAGONALS = ROWS + COLS - 1;

    reg [ROWS-2:0] started;
    reg [DIAGONALS-1:0] restarts;
    reg [ROWS+DIAGONALS-1:0] drains;
    wire [ROWS-1:0] loads = {started, start};
    always @(posedge clk) begin
        if (reset) begin
            started <= 0;
            restarts <= 0;
            drains <= 0;
        end else begin
            started <= loads[ROWS-2:0];
            restarts <= {restarts[DIAGONALS-2:0], start && first};
            drains <= {drains[ROWS+DIAGONALS-2:0], start && last};
        end
    end

    // verilator lint_off UNUSEDSIGNAL
    wire [7:0] across [0:ROWS*(COLS+1)-1];
    wire [7:0] down [0:(ROWS+1)*COLS-1];
    // verilator lint_on UNUSEDSIGNAL
    wire [31:0] results [0:(ROWS+1)*COLS-1] /* verilator split_var */;

    genvar r, c;
    generate
        for (c = 0; c < COLS; c = c + 1) begin : column
            cotensor_delay #(.WIDTH(8), .CYCLES(c + 1)) skew (.clk(clk), .in(b[c*8 +: 8]), .out(down[c]));
            assign results[c] = 32'd0;
            cotensor_delay #(.WIDTH(32), .CYCLES(COLS + 1 - c)) deskew (
                .clk(clk), .in(results[ROWS*COLS + c]), .out(sums[c*32 +: 32])
            );
        end
        for (r = 0; r < ROWS; r = r + 1) begin : row
            // Zeros follow the last byte, so a pause between blocks adds nothing to a sum.
            reg [ROWS*8-1:0] pixel;
            always @(posedge clk) pixel <= loads[r] ? a : pixel >> 8;
            assign across[r*(COLS+1)] = pixel[7:0];
            for (c = 0; c < COLS; c = c + 1) begin : at
                cotensor_os_cell pe (
                    .clk(clk), .restart(restarts[r+c]), .drain(drains[ROWS+r+c]),
                    .a_in(across[r*(COLS+1) + c]), .a_out(across[r*(COLS+1) + c + 1]),
                    .b_in(down[r*COLS + c]), .b_out(down[(r+1)*COLS + c]),
                    .result_in(results[r*COLS + c]), .result_out(results[(r+1)*COLS + c])
                );
            end
        end
    endgenerate
endmodule
