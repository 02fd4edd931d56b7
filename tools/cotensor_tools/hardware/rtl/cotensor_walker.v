// Three nested loops over the runs of a transfer, the innermost first. Each is {chip stride, memory stride, count}.
// It returns to the start after the last run.
module cotensor_walker (
    input  wire         clk,
    input  wire         reset,
    input  wire [209:0] loops,
    input  wire         step,
    output wire         last,
    output reg  [15:0]  inner,
    output reg  [15:0]  middle,
    output reg  [15:0]  outer,
    output reg  [31:0]  memory_offset,
    output reg  [21:0]  chip_offset
);
    wire [15:0] inner_count, middle_count, outer_count;
    wire [31:0] inner_memory, middle_memory, outer_memory;
    wire [21:0] inner_chip, middle_chip, outer_chip;
    assign {outer_chip, outer_memory, outer_count, middle_chip, middle_memory, middle_count,
            inner_chip, inner_memory, inner_count} = loops;

    reg [31:0] memory_line, memory_plane;
    reg [21:0] chip_line, chip_plane;
    wire line_ends = inner + 16'd1 == inner_count;
    wire plane_ends = line_ends && middle + 16'd1 == middle_count;
    assign last = plane_ends && outer + 16'd1 == outer_count;

    always @(posedge clk) begin
        if (reset || (step && last)) begin
            {inner, middle, outer, memory_offset, memory_line, memory_plane, chip_offset, chip_line, chip_plane} <= 0;
        end else if (step && plane_ends) begin
            {inner, middle, outer} <= {32'd0, outer + 16'd1};
            {memory_offset, memory_line, memory_plane} <= {3{memory_plane + outer_memory}};
            {chip_offset, chip_line, chip_plane} <= {3{chip_plane + outer_chip}};
        end else if (step && line_ends) begin
            {inner, middle} <= {16'd0, middle + 16'd1};
            {memory_offset, memory_line} <= {2{memory_line + middle_memory}};
            {chip_offset, chip_line} <= {2{chip_line + middle_chip}};
        end else if (step) begin
            inner <= inner + 16'd1;
            memory_offset <= memory_offset + inner_memory;
            chip_offset <= chip_offset + inner_chip;
        end
    end
endmodule
