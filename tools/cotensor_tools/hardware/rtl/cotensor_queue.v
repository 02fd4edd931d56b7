// One unit's instructions: it asks for them ahead of time, and holds each back until its tokens have been given.
//
// A unit gives a token as each of its instructions retires. An instruction names how many it needs, since the start,
// from each of the other two units.
module cotensor_queue #(
    parameter OPERANDS = 470
) (
    input  wire                clk,
    input  wire                reset,
    input  wire [31:0]         first_address,
    input  wire [19:0]         count,
    output wire                request,
    output wire [31:0]         request_address,
    input  wire                granted,
    input  wire                arrives,
    input  wire [OPERANDS+39:0] instruction,  // without its opcode
    input  wire [19:0]         first_tokens,
    input  wire [19:0]         second_tokens,
    output wire                lacks_first,
    output wire                lacks_second,
    output wire                run,
    output wire [OPERANDS-1:0] operands,
    input  wire                finishing,
    input  wire                retiring,
    output reg  [19:0]         tokens
);
    localparam DEPTH = 4;

    reg [19:0] requested;
    reg [2:0] held;  // requested, and not yet finished
    assign request = requested != count && held != DEPTH[2:0];
    assign request_address = first_address + {6'd0, requested, 6'd0};

    wire valid;
    wire [19:0] first_needed, second_needed;
    // verilator lint_off UNUSEDSIGNAL
    wire full;
    // verilator lint_on UNUSEDSIGNAL
    cotensor_fifo #(.WIDTH(OPERANDS + 40), .DEPTH(DEPTH)) instructions (
        .clk(clk), .reset(reset), .push(arrives), .entry(instruction), .full(full),
        .pop(finishing), .valid(valid), .head({operands, second_needed, first_needed})
    );
    assign lacks_first = valid && first_tokens < first_needed;
    assign lacks_second = valid && second_tokens < second_needed;
    assign run = valid && !lacks_first && !lacks_second;

    always @(posedge clk) begin
        if (reset) begin
            {requested, held, tokens} <= 0;
        end else begin
            if (granted) requested <= requested + 20'd1;
            held <= held + {2'd0, granted} - {2'd0, finishing};
            if (retiring) tokens <= tokens + 20'd1;
        end
    end
endmodule
