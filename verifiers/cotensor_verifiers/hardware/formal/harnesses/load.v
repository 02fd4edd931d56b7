// The load unit uses its FIFO of segments, and its queue, as their proofs assume.
module load_rules #(
    parameter BUS_BYTES = 16,
    parameter IN_FLIGHT = 64,
    parameter A_LANES = 16,
    parameter B_LANES = 16,
    parameter TABLE_LANES = 32,
    parameter LANES = 32
) (
    input wire                   clk,
    (* shown *) input wire       reset,
    (* shown *) input wire       run,
    input wire [395:0]           operands,
    (* shown *) input wire       granted,
    (* shown *) input wire       beat_valid,
    input wire [BUS_BYTES*8-1:0] beat
);
    (* shown *) wire request, finishing, beat_taken;
    cotensor_load #(
        .BUS_BYTES(BUS_BYTES), .IN_FLIGHT(IN_FLIGHT),
        .A_LANES(A_LANES), .B_LANES(B_LANES), .TABLE_LANES(TABLE_LANES), .LANES(LANES)
    ) it (
        .clk(clk), .reset(reset), .run(run), .operands(operands), .finishing(finishing), .request(request),
        .granted(granted), .beat_valid(beat_valid), .beat(beat), .beat_taken(beat_taken)
    );
    (* hierconn *) wire \it.segments.push , \it.segments.full , \it.segments.pop , \it.segments.valid ;

    (* assumption *) wire only_a_request_is_granted = request || !granted;
    (* rule *) wire no_push_while_full = !(it.segments.push && it.segments.full);
    (* rule *) wire no_pop_while_empty = it.segments.valid || !it.segments.pop;
    (* rule *) wire only_a_running_instruction_finishes = run || !finishing;
    (* rule *) wire only_a_present_beat_is_taken = beat_valid || !beat_taken;
    (* goal *) wire a_push_and_a_pop = it.segments.push && it.segments.pop;
endmodule
