// The execute unit uses its queue as that one's proof assumes, and as the bus's does.
module execute_rules #(
    parameter ROWS = 16,
    parameter COLS = 16,
    parameter OUTPUT_STATIONARY = 0
) (
    input wire             clk,
    (* shown *) input wire reset,
    (* shown *) input wire run,
    input wire [405:0]     operands
);
    // An address register, the scratchpad, the array's ROWS + COLS + 2, and so to the accumulator's write.
    localparam WAIT = ROWS + COLS + 4;

    (* shown *) wire finishing, retiring;
    cotensor_execute #(.ROWS(ROWS), .COLS(COLS), .OUTPUT_STATIONARY(OUTPUT_STATIONARY)) it (
        .clk(clk), .reset(reset), .run(run), .operands(operands), .finishing(finishing), .retiring(retiring)
    );
    (* hierconn *) wire [WAIT-1:0] \it.finished ;

    reg begun = 0;
    reg [WAIT-1:0] earlier;
    always @(posedge clk) {begun, earlier} <= {1'b1, reset ? {WAIT{1'b0}} : {earlier[WAIT-2:0], finishing}};

    (* assumption *) wire it_starts_in_reset = begun || reset;
    (* lemma *) wire it_remembers_each_finish = !begun || it.finished == earlier;
    (* rule *) wire only_a_running_instruction_finishes = run || !finishing;
    (* rule *) wire each_instruction_retires_once_as_its_last_sums_are_written = !begun || retiring == earlier[WAIT-1];
    (* goal *) wire an_instruction_runs = begun && !reset && run;
endmodule
