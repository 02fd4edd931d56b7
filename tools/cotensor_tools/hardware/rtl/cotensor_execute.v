// The execute unit: it reads both operands from the scratchpad, passes them through the array, and tells the
// accumulator where each row of sums belongs.
module cotensor_execute #(
    parameter ROWS = 16,
    parameter COLS = 16,
    parameter OUTPUT_STATIONARY = 0
) (
    input  wire               clk,
    input  wire               reset,
    input  wire               run,
    input  wire [405:0]       operands,
    output wire               finishing,  // the instruction is no longer needed
    output wire               retiring,   // its last sums are being written
    output reg  [21:0]        a_address,
    output reg  [21:0]        a_step,
    output reg  [7:0]         a_count,
    input  wire [ROWS*8-1:0]  a_data,
    output reg  [21:0]        b_address,
    output reg  [21:0]        b_step,
    output reg  [7:0]         b_count,
    input  wire [COLS*8-1:0]  b_data,
    output wire               c_half,
    output wire [21:0]        c_address,
    output wire [21:0]        c_step,
    output wire [7:0]         c_count,
    output wire               c_adds,
    output wire [COLS*32-1:0] sums
);
    // From the sequencer to the accumulator's warning: an address register, the scratchpad and the array, less one.
    localparam LATENCY = ROWS + COLS + 3;

    wire start, first, last, half, adds;
    wire [21:0] a_at, a_by, b_at, b_by, c_at, c_by;
    wire [7:0] a_lanes, b_lanes, c_lanes, late_lanes;
    cotensor_sequencer #(.ROWS(ROWS), .COLS(COLS), .OUTPUT_STATIONARY(OUTPUT_STATIONARY)) sequencer (
        .clk(clk), .reset(reset), .run(run), .operands(operands), .finishing(finishing),
        .start(start), .first(first), .last(last),
        .a_address(a_at), .a_step(a_by), .a_count(a_lanes), .b_address(b_at), .b_step(b_by), .b_count(b_lanes),
        .c_half(half), .c_address(c_at), .c_step(c_by), .c_count(c_lanes), .c_adds(adds)
    );

    reg [LATENCY-1:0] updates;
    reg [LATENCY:0] finished;
    always @(posedge clk) begin
        {a_address, a_step, a_count, b_address, b_step, b_count} <= {a_at, a_by, a_lanes, b_at, b_by, b_lanes};
        if (reset) begin
            updates <= 0;
            finished <= 0;
        end else begin
            updates <= {updates[LATENCY-2:0], c_lanes != 0};
            finished <= {finished[LATENCY-1:0], finishing};
        end
    end
    cotensor_delay #(.WIDTH(54), .CYCLES(LATENCY)) destination (
        .clk(clk), .in({half, c_at, c_by, c_lanes, adds}), .out({c_half, c_address, c_step, late_lanes, c_adds})
    );
    assign c_count = updates[LATENCY-1] ? late_lanes : 8'd0;
    assign retiring = finished[LATENCY];

    // verilator lint_off UNUSEDSIGNAL
    wire block_starts, sum_starts, sum_ends;
    // verilator lint_on UNUSEDSIGNAL
    cotensor_delay #(.WIDTH(3), .CYCLES(2)) marks (
        .clk(clk), .in({run && start, first, last}), .out({block_starts, sum_starts, sum_ends})
    );

    generate
        if (OUTPUT_STATIONARY != 0) begin : output_stationary
            cotensor_os_array #(.ROWS(ROWS), .COLS(COLS)) array (
                .clk(clk), .reset(reset), .start(block_starts), .first(sum_starts), .last(sum_ends),
                .a(a_data), .b(b_data), .sums(sums)
            );
        end else begin : weight_stationary
            cotensor_ws_array #(.ROWS(ROWS), .COLS(COLS)) array (
                .clk(clk), .start(block_starts), .a(a_data), .b(b_data), .sums(sums)
            );
        end
    endgenerate
endmodule
