// Part of axi.v: the write channels.

// Bit i of `lasts` says whether the beat i places from now ends a burst, going by the addresses offered so far.
localparam AHEAD = 22;
function [AHEAD-1:0] appended(input [AHEAD-1:0] earlier, input [7:0] length);
    integer i;
    reg [AHEAD-1:0] claimed;
    begin
        claimed = earlier;
        for (i = AHEAD - 2; i >= 0; i = i - 1) claimed[i] = claimed[i] | claimed[i+1];
        appended = earlier | (({claimed[AHEAD-2:0], 1'b1} & ~claimed) << length[3:0]);
    end
endfunction
(* hierconn *) wire \aw.waiting ;
reg [AHEAD-1:0] earlier_lasts;
wire [AHEAD-1:0] lasts = awvalid && !aw.waiting ? appended(earlier_lasts, awlen) : earlier_lasts;

// Bursts that have had no response: those whose address was accepted, and those whose last beat was.
reg [15:0] addressed, filled;
wire aw_taken = awvalid && awready, w_taken = wvalid && wready, b_taken = bvalid && bready;
always @(posedge clk) begin
    earlier_lasts <= reset ? 0 : lasts >> w_taken;
    addressed <= reset ? 16'd0 : addressed + aw_taken - b_taken;
    filled <= reset ? 16'd0 : filled + (w_taken && wlast) - b_taken;
end
(* assumption *) wire the_memory_responds_only_to_whole_writes = !bvalid || (addressed != 0 && filled != 0);
(* rule *) wire each_beat_belongs_to_an_offered_burst = !(live && wvalid) || lasts != 0;
(* rule *) wire wlast_marks_just_the_last_beat_of_each_burst = !(live && wvalid) || wlast == lasts[0];
(* rule *) wire no_write_is_unfinished_between_runs = !live || busy || (lasts == 0 && addressed == 0 && filled == 0);
(* rule *) wire responses_are_always_taken = bready;

localparam TAG = 2 * BEAT + 4;
(* hierconn *) wire \it.store.draining , \it.store.burst_starts ;
(* hierconn *) wire [21:0] \it.store.taken ;
(* hierconn *) wire [15:0] \it.store.unanswered ;
(* hierconn *) wire [3:0] \it.store.moving ;
(* hierconn *) wire [4*TAG-1:0] \it.store.tags ;
(* hierconn *) wire [23:0] \it.store.more_beats ;
(* hierconn *) wire [31:0] \it.store.memory_offset ;
(* hierconn *) wire [469:0] \it.store_queue.operands ;
wire [21:0] store_length = it.store_queue.operands[76:55];
wire wide = it.store_queue.operands[287];
wire [1:0] misalignment = it.store_queue.operands[2:1] + it.store.memory_offset[1:0];
(* assumption *) wire a_stored_run_is_not_empty = !it.store_queue.valid || store_length != 0;
(* assumption *) wire a_run_of_words_is_aligned = !(it.store_queue.valid && wide) || misalignment == 0;

// The beats of its burst that follow the one which the store unit is filling.
(* hierconn *) wire \it.store.issue ;
(* hierconn *) wire [TAG-1:0] \it.store.tag ;
reg [3:0] to_come;
wire [3:0] now_to_come = it.store.burst_starts ? it.store.more_beats[3:0] : to_come;
always @(posedge clk) if (it.store.issue) to_come <= now_to_come - it.store.tag[TAG-3];

// A memory may hold AWREADY until it sees WVALID. So only a waiting beat may stop the stages, or a burst that has begun.
(* hierconn *) wire \it.store.advance , \it.store.run ;
(* rule *) wire write_data_does_not_wait_for_awready =
    !running || wvalid || (it.store.advance && (it.store.issue || it.store.burst_starts || !it.store.run));

// The same bits as `lasts`, from what is yet to be sent: the rest of the burst, each stage, and the waiting beat.
reg [AHEAD-1:0] unsent;
reg [2:0] bursts_unsent;
reg [3:0] finals;
reg sound, final_chunk, ends_burst, ends_beat;
integer stage;
always @* begin
    unsent = it.store.burst_starts ? 0 : 22'd1 << to_come;
    {bursts_unsent, sound} = {2'd0, !it.store.burst_starts, 1'b1};
    for (stage = 0; stage < 4; stage = stage + 1) begin
        {final_chunk, ends_burst, ends_beat} = it.store.moving[stage] ? it.store.tags[stage*TAG + TAG-1 -: 3] : 3'd0;
        // A final chunk is the newest, and a beat that ends no burst has another after it.
        if (final_chunk && (it.store.moving & ((1 << stage) - 1)) != 0) sound = 0;
        if (ends_burst ? !ends_beat : it.store.moving[stage] && unsent == 0) sound = 0;
        if (ends_beat) unsent = {unsent[AHEAD-2:0], ends_burst};
        bursts_unsent = bursts_unsent + ends_burst;
        finals[stage] = final_chunk;
    end
    if (wvalid) unsent = {unsent[AHEAD-2:0], wlast};
    bursts_unsent = bursts_unsent + (wvalid && wlast);
end

(* lemma *) wire the_stages_are_sound = !running || (sound && it.store.draining == (finals != 0));
(* lemma *) wire a_draining_store_is_present = !(running && it.store.draining) || it.store_queue.valid;
(* lemma *) wire a_begun_run_has_outputs_left =
    !running || it.store.taken == 0 || (it.store_queue.valid && !it.store.draining && it.store.taken < store_length);
(* lemma *) wire a_begun_burst_keeps_its_length = !running || now_to_come == it.store.more_beats[3:0];
(* lemma *) wire the_unsent_beats_are_those_offered = !running || unsent == lasts;
(* lemma *) wire the_unanswered_bursts_add_up =
    !running || (it.store.unanswered == {1'b0, addressed} + awvalid && it.store.unanswered <= 32768
                 && it.store.unanswered == {1'b0, filled} + bursts_unsent);
(* goal *) wire a_burst_of_several_beats_ends = running && w_taken && wlast && awlen != 0 && !awvalid;
(* goal *) wire a_run_that_wrote_ends = live && !busy && !was_reset && it.store_queue.tokens != 0;
