// Walks one EXECUTE instruction, naming one scratchpad read of each operand a cycle.
//
//   for each COLS outputs:
//     for each ROWS pixels (output-stationary; else all pixels are taken at once):
//       for each tap row, each tap column, each ROWS of the depth:  one block
//
// Offsets count from zero and return there as their loop ends, so the next instruction starts with no gap.
module cotensor_sequencer #(
    parameter ROWS = 16,
    parameter COLS = 16,
    parameter OUTPUT_STATIONARY = 0
) (
    input  wire         clk,
    input  wire         reset,
    input  wire         run,
    input  wire [405:0] operands,
    output wire         finishing,   // this is the instruction's last cycle
    output wire         start,       // a block's first cycle,
    output wire         first,       // the first block of a sum,
    output wire         last,        // and its last
    output wire [21:0]  a_address,
    output wire [21:0]  a_step,
    output wire [7:0]   a_count,
    output wire [21:0]  b_address,
    output wire [21:0]  b_step,
    output wire [7:0]   b_count,
    output wire         c_half,
    output wire [21:0]  c_address,
    output wire [21:0]  c_step,
    output wire [7:0]   c_count,
    output wire         c_adds
);
    localparam [21:0] R = ROWS[21:0], C = COLS[21:0];

    wire accumulate;
    wire [15:0] width, height, tap_columns, tap_rows, depth, outputs;
    wire [21:0] a_base, a_x, a_y, a_tap_x, a_tap_y, b_base, b_depth, b_tap_x, b_tap_y, c_base, c_pixel;
    assign {c_pixel, c_step, c_base, b_tap_y, b_tap_x, b_depth, b_step, b_base,
            a_tap_y, a_tap_x, a_y, a_x, a_step, a_base,
            outputs, depth, tap_rows, tap_columns, height, width, c_half, accumulate} = operands;

    reg [7:0] cycle;  // within the block; it stops counting at ROWS
    reg [15:0] outputs_done, tap_row, tap_column, depth_done;
    reg [21:0] b_outputs, c_outputs, a_tap_row, b_tap_row, a_tap, b_tap, a_block, b_row;

    // The walk over pixels, and where each block starts it again: {ended, y, x, a_line, a_pixel, c_offset}.
    reg [98:0] walk, origin;
    wire ended;
    wire [15:0] x, y;
    wire [21:0] a_line, a_pixel, c_offset;
    assign {ended, y, x, a_line, a_pixel, c_offset} = walk;
    wire line_ends = x + 16'd1 == width;
    wire walk_ends = ended || (line_ends && y + 16'd1 == height);
    wire [21:0] next_line = a_line + a_y;
    wire [21:0] next_offset = c_offset + c_pixel;
    wire [98:0] next_walk = line_ends ? {walk_ends, y + 16'd1, 16'd0, next_line, next_line, next_offset}
                                      : {walk_ends, y, x + 16'd1, a_line, a_pixel + a_x, next_offset};

    wire [15:0] depth_left = depth - depth_done;
    wire [15:0] outputs_left = outputs - outputs_done;
    wire depth_ends = depth_left <= R[15:0];
    wire outputs_end = outputs_left <= C[15:0];
    wire [7:0] rows = depth_ends ? depth_left[7:0] : R[7:0];
    wire [7:0] columns = outputs_end ? outputs_left[7:0] : C[7:0];
    wire tap_row_ends = depth_ends && tap_column + 16'd1 == tap_columns;
    wire block_ends = OUTPUT_STATIONARY != 0 ? cycle + 8'd1 == R[7:0] : walk_ends && cycle + 8'd1 >= rows && !start;
    wire loads_row = cycle < rows;

    assign start = cycle == 0;
    assign first = depth_done == 0 && tap_column == 0 && tap_row == 0;
    assign last = tap_row_ends && tap_row + 16'd1 == tap_rows;
    assign finishing = run && block_ends && last && walk_ends && outputs_end;

    assign a_address = a_base + a_tap + a_block + a_pixel;
    assign a_count = run && !ended ? rows : 8'd0;
    assign b_address = b_base + b_outputs + b_tap + b_row;
    assign b_count = run && loads_row ? columns : 8'd0;
    assign c_address = c_base + c_outputs + c_offset;
    assign c_count = run && !ended && (last || OUTPUT_STATIONARY == 0) ? columns : 8'd0;
    assign c_adds = accumulate || (!first && OUTPUT_STATIONARY == 0);

    always @(posedge clk) begin
        if (reset || finishing) begin
            {cycle, walk, origin, outputs_done, tap_row, tap_column, depth_done} <= 0;
            {b_outputs, c_outputs, a_tap_row, b_tap_row, a_tap, b_tap, a_block, b_row} <= 0;
        end else if (run) begin
            if (cycle != R[7:0]) cycle <= cycle + 8'd1;
            if (loads_row) b_row <= b_row + b_depth;
            walk <= next_walk;
            if (block_ends) begin
                cycle <= 0;
                walk <= origin;
                depth_done <= depth_done + R[15:0];
                a_block <= a_block + (a_step * R + 22'd1) * R;
                if (depth_ends) begin
                    {depth_done, a_block, b_row} <= 0;
                    {tap_column, a_tap, b_tap} <= {tap_column + 16'd1, a_tap + a_tap_x, b_tap + b_tap_x};
                end
                if (tap_row_ends) begin
                    {tap_row, tap_column} <= {tap_row + 16'd1, 16'd0};
                    {a_tap_row, a_tap} <= {2{a_tap_row + a_tap_y}};
                    {b_tap_row, b_tap} <= {2{b_tap_row + b_tap_y}};
                end
                if (last) begin
                    {tap_row, a_tap_row, a_tap, b_tap_row, b_tap} <= 0;
                    {walk, origin} <= walk_ends || OUTPUT_STATIONARY == 0 ? 198'd0 : {2{next_walk}};
                end
                if (last && walk_ends) begin
                    outputs_done <= outputs_done + C[15:0];
                    b_outputs <= b_outputs + (b_step * C + 22'd1) * C;
                    c_outputs <= c_outputs + (c_step * C + 22'd1) * C;
                end
            end
        end
    end
endmodule
