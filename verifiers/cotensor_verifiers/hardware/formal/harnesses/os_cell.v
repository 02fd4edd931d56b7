// The cell passes on both operands, and keeps the sum of their products since it was last restarted.
module os_cell_rules (
    input wire                    clk,
    (* shown *) input wire        restart,
    (* shown *) input wire        drain,
    (* shown *) input wire [7:0]  a_in,
    (* shown *) input wire [7:0]  b_in,
    (* shown *) input wire [31:0] result_in
);
    (* shown *) wire [7:0] a_out, b_out;
    (* shown *) wire [31:0] result_out;
    cotensor_os_cell it (
        .clk(clk), .restart(restart), .drain(drain), .a_in(a_in), .a_out(a_out), .b_in(b_in), .b_out(b_out),
        .result_in(result_in), .result_out(result_out)
    );
    (* hierconn *) wire [31:0] \it.sum ;

    reg begun = 0, summing = 0;
    reg [7:0] a_due, b_due;
    (* shown *) reg [31:0] sum_due;
    wire [31:0] total;
    cotensor_mac #(.BITS(32)) proved (.a(a_in), .b(b_in), .sum(sum_due & {32{!restart}}), .total(total));
    always @(posedge clk) {begun, summing, a_due, b_due, sum_due} <= {1'b1, summing || restart, a_in, b_in, total};

    (* lemma *) wire the_sum_is_kept = !summing || it.sum == sum_due;
    (* rule *) wire the_operands_are_passed_on = !begun || {a_out, b_out} == {a_due, b_due};
    (* rule *) wire a_drain_gives_the_sum_since_the_restart = !(summing && drain) || result_out == sum_due;
    (* rule *) wire other_results_pass_through = drain || result_out == result_in;
    (* goal *) wire a_sum_drained = summing && drain && result_out != 0;
endmodule
