// The top module's AXI4 ports. Everything that only carries data is left out, so its outputs may be anything.
module axi_rules #(
    parameter ROWS = 16,
    parameter COLS = 16,
    parameter OUTPUT_STATIONARY = 0,
    parameter SCRATCHPAD_KIB = 256,
    parameter ACCUMULATOR_KIB = 64,
    parameter BUS_BITS = 128,
    parameter STORE_LANES = 8,
    parameter IN_FLIGHT = 64
) (
    input wire                clk,
    (* shown *) input wire    reset,
    input wire                start,
    input wire [31:0]         program_address,
    input wire [19:0]         load_count, execute_count, store_count,
    (* shown *) input wire    arready, awready, wready,
    input wire                rvalid, rid, rlast, bvalid,
    input wire [BUS_BITS-1:0] rdata,
    input wire [1:0]          rresp, bresp
);
    localparam BUS_BYTES = BUS_BITS / 8;
    localparam BEAT = $clog2(BUS_BYTES);

    (* shown *) wire busy, arvalid, awvalid, wvalid, wlast;
    (* shown *) wire [31:0] araddr, awaddr;
    (* shown *) wire [7:0] arlen, awlen;
    wire error, arid, rready, bready;
    wire [2:0] arsize, awsize;
    wire [1:0] arburst, awburst;
    wire [BUS_BITS-1:0] wdata;
    wire [BUS_BYTES-1:0] wstrb;
    cotensor_accelerator #(
        .ROWS(ROWS), .COLS(COLS), .OUTPUT_STATIONARY(OUTPUT_STATIONARY), .SCRATCHPAD_KIB(SCRATCHPAD_KIB),
        .ACCUMULATOR_KIB(ACCUMULATOR_KIB), .BUS_BITS(BUS_BITS), .STORE_LANES(STORE_LANES), .IN_FLIGHT(IN_FLIGHT)
    ) it (
        .clk(clk), .reset(reset), .start(start), .program_address(program_address), .load_count(load_count),
        .execute_count(execute_count), .store_count(store_count), .busy(busy), .error(error),
        .arvalid(arvalid), .arready(arready), .arid(arid), .araddr(araddr), .arlen(arlen), .arsize(arsize),
        .arburst(arburst), .rvalid(rvalid), .rready(rready), .rid(rid), .rdata(rdata), .rresp(rresp), .rlast(rlast),
        .awvalid(awvalid), .awready(awready), .awaddr(awaddr), .awlen(awlen), .awsize(awsize), .awburst(awburst),
        .wvalid(wvalid), .wready(wready), .wdata(wdata), .wstrb(wstrb), .wlast(wlast),
        .bvalid(bvalid), .bready(bready), .bresp(bresp)
    );

    // `live` is false in the first cycle, when the registers hold anything.
    reg live = 0, was_reset, refused;
    reg [91:0] was_asked;
    wire [91:0] asked = {program_address, load_count, execute_count, store_count};
    wire running = live && busy;
    always @(posedge clk) begin
        {live, was_reset, was_asked} <= {1'b1, reset, asked};
        if (reset || (start && !busy)) refused <= 0;
        else if ((rvalid && rready && rresp != 0) || (bvalid && bready && bresp != 0)) refused <= 1;
    end
    (* assumption *) wire it_starts_in_reset = live || reset;
    (* assumption *) wire the_program_is_aligned = program_address[5:0] == 0;
    (* assumption *) wire the_host_holds_its_settings = !running || asked == was_asked;

    (* rule *) wire nothing_is_valid_in_reset = !(live && was_reset) || !(arvalid || awvalid || wvalid || busy);
    (* rule *) wire nothing_is_valid_between_runs = !live || busy || !(arvalid || awvalid || wvalid);
    (* rule *) wire a_refusal_is_reported = !live || error || !refused;

    sender #(.WIDTH(46)) ar (clk, live, reset, arvalid, arready, {arid, araddr, arlen, arsize, arburst});
    sender #(.WIDTH(45)) aw (clk, live, reset, awvalid, awready, {awaddr, awlen, awsize, awburst});
    sender #(.WIDTH(BUS_BITS + BUS_BYTES + 1)) w (clk, live, reset, wvalid, wready, {wdata, wstrb, wlast});
    burst #(.BUS_BYTES(BUS_BYTES)) read (live && arvalid, araddr, arlen, arsize, arburst);
    burst #(.BUS_BYTES(BUS_BYTES)) write (live && awvalid, awaddr, awlen, awsize, awburst);

    // No transfer is cut short by the end of a run. To show that takes an account of every instruction.
    wire halt = reset || !busy;
    `include "axi_queues.v"
    `include "axi_reads.v"
    `include "axi_writes.v"
endmodule

module sender #(parameter WIDTH = 1) (input wire clk, live, reset, valid, ready, input wire [WIDTH-1:0] payload);
    reg stalled;
    reg [WIDTH-1:0] offered;
    always @(posedge clk) {stalled, offered} <= {!reset && valid && !ready, payload};
    wire waiting = live && stalled;

    (* rule *) wire valid_stays_until_ready = !waiting || valid;
    (* rule *) wire the_payload_is_stable_until_ready = !waiting || payload == offered;
    (* goal *) wire a_transfer_after_a_wait = waiting && ready;
endmodule

module burst #(parameter BUS_BYTES = 16) (
    input wire valid, input wire [31:0] address, input wire [7:0] length, input wire [2:0] size, input wire [1:0] kind
);
    (* rule *) wire bursts_are_incrementing_and_of_up_to_16_full_aligned_beats =
        !valid || (kind == 1 && length < 16 && (1 << size) == BUS_BYTES && (address & (BUS_BYTES - 1)) == 0);
    (* rule *) wire no_burst_crosses_4_KiB = !valid || address[11:0] + (length + 1) * BUS_BYTES <= 4096;
endmodule

// What one queue has asked for, received, finished and retired in this run.
module account (
    input wire        clk, halt, running, request, granted, arrives, valid, finishing, retiring,
    input wire [19:0] count, requested, tokens,
    input wire [2:0]  held, stored
);
    reg [2:0] awaited;
    reg [19:0] unretired;
    always @(posedge clk) begin
        awaited <= halt ? 3'd0 : awaited + granted - arrives;
        unretired <= halt ? 20'd0 : unretired + finishing - retiring;
    end
    wire [4:0] places = awaited + stored + valid;
    wire [20:0] open = unretired + held;

    (* lemma *) wire its_places_add_up = !running || (held == places && held <= 4);
    (* lemma *) wire its_instructions_add_up = !running || (tokens + open == {2'd0, requested} && requested <= count);
    (* rule *) wire only_a_request_is_granted = !running || request || !granted;
    (* rule *) wire only_an_awaited_instruction_arrives = !running || awaited != 0 || !arrives;
    (* rule *) wire only_a_present_instruction_finishes = !running || valid || !finishing;
endmodule

// A sum over the entries of a FIFO, each worth up to MOST. The assumption says only that the head is the oldest entry
// not yet popped, which the FIFO's own proof shows.
module tally #(parameter MOST = 1, parameter BITS = 10) (
    input wire            clk, halt, running, push, pop, valid,
    input wire [9:0]      entries,
    input wire [BITS-1:0] entry, head
);
    reg [BITS-1:0] total, newest;
    always @(posedge clk) begin
        total <= halt ? 0 : total + (push ? entry : 0) - (pop ? head : 0);
        if (push) newest <= entry;
    end
    wire [BITS-1:0] rest = total - head;

    (* assumption *) wire the_head_is_the_oldest_entry =
        !(running && valid) || (head <= total && rest <= (entries - 1) * MOST && (entries == 1 || rest >= newest));
    (* lemma *) wire an_empty_fifo_holds_nothing = !running || entries != 0 || total == 0;
endmodule
