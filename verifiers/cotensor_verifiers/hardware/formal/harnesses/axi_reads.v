// Part of axi.v: the read channels.

// What the memory has accepted and not yet answered: bursts of instructions, and beats of data.
reg [3:0] fetches_owed;
reg [9:0] beats_owed;
wire ar_taken = arvalid && arready, r_taken = rvalid && rready;
always @(posedge clk) begin
    fetches_owed <= reset ? 4'd0 : fetches_owed + (ar_taken && !arid) - (r_taken && !rid && rlast);
    beats_owed <= reset ? 10'd0 : beats_owed + (ar_taken && arid ? arlen + 10'd1 : 10'd0) - (r_taken && rid);
end
(* assumption *) wire the_memory_answers_only_accepted_reads = !rvalid || (rid ? beats_owed != 0 : fetches_owed != 0);
(* rule *) wire no_read_is_unanswered_between_runs = !live || busy || (fetches_owed == 0 && beats_owed == 0);
(* rule *) wire a_fetch_is_one_instruction = !(live && arvalid && !arid) || (arlen + 1) * BUS_BYTES == 64;

// A beat of data that the bus has given waits, unchanged, until the load unit takes it.
(* hierconn *) wire \it.load.beat_valid , \it.load.beat_taken ;
(* hierconn *) wire [BUS_BITS-1:0] \it.load.beat ;
reg beat_waits;
reg [BUS_BITS-1:0] beat_given;
always @(posedge clk) begin
    beat_waits <= !reset && ((r_taken && rid) || (beat_waits && !it.load.beat_taken));
    if (r_taken) beat_given <= rdata;
end
(* rule *) wire each_beat_reaches_the_load_unit_once_and_unchanged =
    !live || (it.load.beat_valid == beat_waits && (!beat_waits || it.load.beat == beat_given));
(* rule *) wire rready_is_low_just_while_a_beat_waits = !live || rready == (!beat_waits || it.load.beat_taken);

// Instructions.
(* hierconn *) wire \it.reader.holding , \it.reader.is_data , \it.reader.is_last , \it.reader.instruction_valid ;
(* hierconn *) wire [511:0] \it.reader.instruction ;
wire [1:0] opcode = it.reader.instruction[1:0];
wire [4:0] awaited = loads.awaited + executes.awaited + stores.awaited;
wire [4:0] on_their_way = (arvalid && !arid) + fetches_owed + it.reader.instruction_valid
                        + (it.reader.holding && !it.reader.is_data && it.reader.is_last);
(* assumption *) wire each_instruction_has_the_opcode_of_its_part_of_the_program =
    !(running && it.reader.instruction_valid && awaited != 0)
    || (opcode == 1 && loads.awaited != 0) || (opcode == 2 && executes.awaited != 0)
    || (opcode == 3 && stores.awaited != 0);
(* lemma *) wire each_awaited_instruction_is_on_its_way = !running || awaited == on_their_way;
(* lemma *) wire no_beat_waits_between_runs = !live || busy || !beat_waits;

// The load unit's front cuts a run into segments.
(* hierconn *) wire \it.load.reads , \it.load.granted , \it.load.request , \it.load.retiring ;
(* hierconn *) wire [21:0] \it.load.asked , \it.load.written ;
(* hierconn *) wire [9:0] \it.load.awaited ;
(* hierconn *) wire [7:0] \it.load.request_length ;
(* hierconn *) wire [395:0] \it.load_queue.operands ;
wire [21:0] lead, load_length, trail;
assign {trail, load_length, lead} = it.load_queue.operands[121:56];
wire [23:0] run_bytes = lead + load_length + trail;
(* assumption *) wire a_loaded_run_is_under_4_MiB = !it.load_queue.valid || run_bytes[23:22] == 0;
(* lemma *) wire a_begun_run_has_bytes_left =
    !running || it.load.asked == 0 || (it.load_queue.valid && it.load.reads && it.load.asked < load_length);
(* rule *) wire only_a_load_that_asks_is_granted = !running || it.load.request || !it.load.granted;

// Its back takes just the beats that each segment asked for.
localparam SEGMENT = 91 + BEAT, SEGMENTS = $clog2(IN_FLIGHT);
(* hierconn *) wire \it.load.segments.push , \it.load.segments.pop , \it.load.segments.valid ;
(* hierconn *) wire [SEGMENTS:0] \it.load.segments.stored ;
(* hierconn *) wire [SEGMENT-1:0] \it.load.segments.entry , \it.load.segments.head ;
wire [SEGMENT-1:0] entry = it.load.segments.entry, head = it.load.segments.head;
wire pushes = it.load.segments.push, pops = it.load.segments.pop, has_head = it.load.segments.valid;
wire [9:0] segments = it.load.segments.stored + has_head;

// From the lowest bit, a segment is where it stops, where its data stops and starts, its base, and its first byte.
function in_order(input [SEGMENT-1:0] s);
    in_order = s[65:44] <= s[43:22] && s[43:22] <= s[21:0] && s[43:22] - s[65:44] + s[88 +: BEAT] <= 16 * BUS_BYTES;
endfunction
function [4:0] beats_before(input [SEGMENT-1:0] s, input [21:0] position, input partly);
    reg [BEAT+4:0] reach;
    begin
        reach = position - s[65:44] + s[88 +: BEAT];
        beats_before = position <= s[65:44] ? 5'd0 : reach[BEAT +: 5] + (partly && reach[BEAT-1:0] != 0);
    end
endfunction
wire [4:0] entry_beats = beats_before(entry, entry[43:22], 1), head_beats = beats_before(head, head[43:22], 1);
wire [4:0] passed =
    !has_head ? 5'd0 : it.load.written >= head[43:22] ? head_beats : beats_before(head, it.load.written, 0);
reg [4:0] used;
wire [4:0] now_used = used + it.load.beat_taken;
always @(posedge clk) used <= halt || pops ? 5'd0 : now_used;

tally #(.MOST(16), .BITS(14)) beats (clk, halt, running, pushes, pops, has_head, segments, entry_beats, head_beats);
tally ends (clk, halt, running, pushes, pops, has_head, segments, entry[SEGMENT-1], head[SEGMENT-1]);
(* hierconn *) wire [13:0] \beats.total ;
(* hierconn *) wire [9:0] \ends.total , \ends.newest ;
wire [10:0] coming = (arvalid && arid ? arlen + 11'd1 : 11'd0) + beats_owed + beat_waits;

(* lemma *) wire each_pushed_segment_is_in_order = !(running && pushes) || in_order(entry);
(* assumption *) wire so_the_head_is_in_order = !(running && has_head) || in_order(head);
(* lemma *) wire a_segment_names_the_beats_asked_for =
    !(running && pushes) || entry_beats == (it.load.granted ? it.load.request_length + 1 : 0);
(* lemma *) wire the_segments_fit = !running || it.load.segments.stored <= IN_FLIGHT;
(* lemma *) wire the_back_is_within_its_segment =
    !running || it.load.written == 0 || (has_head && it.load.written < head[21:0]);
(* lemma *) wire the_back_has_taken_the_beats_it_has_passed = !running || used == passed;
(* lemma *) wire the_back_takes_each_beat_of_a_segment = !(running && pops) || now_used == head_beats;
(* lemma *) wire the_segments_need_the_awaited_beats = !running || beats.total == it.load.awaited + used;
(* lemma *) wire the_awaited_beats_are_coming = !running || (it.load.awaited == coming && coming < IN_FLIGHT + 16);
(* lemma *) wire each_unretired_load_has_a_last_segment =
    !running || (loads.unretired == ends.total + it.load.retiring && ends.total <= segments);
(* lemma *) wire the_newest_segment_ends_a_load_or_that_load_is_present =
    !running || segments == 0 || (ends.newest == 0 ? it.load_queue.valid : ends.total != 0);
(* goal *) wire a_beat_of_data_is_taken = running && it.load.beat_taken;
