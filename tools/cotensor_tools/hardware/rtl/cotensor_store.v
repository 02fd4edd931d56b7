// The store unit: a strided copy from the accumulator to memory, through the requantisers.
//
// Each cycle it takes a chunk: up to LANES outputs that lie in one aligned part of one beat. A chunk spends a cycle
// being read and three being requantised, and is then packed into its beat. All stages pause while a beat waits.
module cotensor_store #(
    parameter BUS_BYTES = 16,
    parameter LANES = 8  // a power of two, and at most half of BUS_BYTES
) (
    input  wire                   clk,
    input  wire                   reset,
    input  wire                   run,
    input  wire [469:0]           operands,
    output wire                   finishing,
    output wire                   idle,  // every write has been acknowledged
    output wire                   sum_half,
    output wire [21:0]            sum_address,
    output wire [7:0]             sum_count,
    input  wire [LANES*32-1:0]    sums,
    output wire [21:0]            table_address,
    output wire [7:0]             table_count,
    input  wire [LANES*32-1:0]    biases,
    input  wire [LANES*32-1:0]    scales,
    output reg                    awvalid,
    input  wire                   awready,
    output wire [31:0]            awaddr,
    output reg  [7:0]             awlen,
    output reg                    wvalid,
    input  wire                   wready,
    output reg  [BUS_BYTES*8-1:0] wdata,
    output reg  [BUS_BYTES-1:0]   wstrb,
    output reg                    wlast,
    input  wire                   bvalid
);
    localparam BEAT = $clog2(BUS_BYTES);
    localparam [23:0] BUS = BUS_BYTES[23:0];
    localparam [23:0] BURST = BUS << 4;
    localparam [23:0] NARROW_CHUNK = LANES[23:0];
    localparam [23:0] WIDE_CHUNK = LANES * 4 < BUS_BYTES ? NARROW_CHUNK << 2 : BUS;
    localparam TAG = 2 * BEAT + 4;

    wire wide, biased, scaled, relu;
    wire [1:0] channel_loop, ties;
    wire [8:0] table_base;
    wire [31:0] memory, multiplier, least, most;
    wire [21:0] chip, length;
    wire [209:0] loops;
    wire [63:0] offset;
    wire [5:0] shift;
    assign {most, least, shift, offset, multiplier, ties, relu, table_base, channel_loop, scaled, biased, wide,
            loops, length, chip, memory, sum_half} = operands;

    wire last_run, issue, run_ends;
    // verilator lint_off UNUSEDSIGNAL
    wire [15:0] inner, middle, outer;
    // verilator lint_on UNUSEDSIGNAL
    wire [31:0] memory_offset;
    wire [21:0] chip_offset;
    cotensor_walker walker (
        .clk(clk), .reset(reset), .loops(loops), .step(issue && run_ends), .last(last_run),
        .inner(inner), .middle(middle), .outer(outer), .memory_offset(memory_offset), .chip_offset(chip_offset)
    );

    reg [21:0] taken;  // outputs of this run
    reg draining;      // the last chunk has been taken
    reg [15:0] unanswered;
    reg [31-BEAT:0] first_beat;
    assign awaddr = {first_beat, {BEAT{1'b0}}};
    wire [23:0] passed = wide ? {taken, 2'd0} : {2'd0, taken};
    wire [23:0] left = (wide ? {length, 2'd0} : {2'd0, length}) - passed;
    wire [31:0] address = memory + memory_offset + {8'd0, passed};
    wire [23:0] chunk = wide ? WIDE_CHUNK : NARROW_CHUNK;
    wire [23:0] room = chunk - (address[23:0] & (chunk - 24'd1));
    wire [23:0] bytes = run_ends ? left : room;
    wire [23:0] in_beat = address[23:0] & (BUS - 24'd1);
    wire [23:0] in_burst = address[23:0] & (BURST - 24'd1);
    wire [23:0] burst_bytes = left < BURST - in_burst ? left : BURST - in_burst;
    // verilator lint_off UNUSEDSIGNAL
    wire [23:0] more_beats = (in_beat + burst_bytes - 24'd1) >> BEAT;
    // verilator lint_on UNUSEDSIGNAL
    wire [7:0] count = wide ? bytes[9:2] : bytes[7:0];
    wire burst_starts = taken == 0 || in_burst == 0;
    wire advance = !wvalid || wready;
    assign run_ends = left <= room;
    assign issue = run && !draining && advance && (!burst_starts || ((!awvalid || awready) && !unanswered[15]));

    wire [8:0] channel = channel_loop == 2'd0 ? taken[8:0] : channel_loop == 2'd1 ? inner[8:0]
                       : channel_loop == 2'd2 ? middle[8:0] : outer[8:0];
    assign sum_address = chip + chip_offset + taken;
    assign sum_count = issue ? count : 8'd0;
    assign table_address = {13'd0, table_base + channel};
    assign table_count = !issue || !(biased || scaled) ? 8'd0 : channel_loop == 2'd0 ? count : 8'd1;

    // What the packer must know of each chunk on its way.
    reg [3:0] moving;
    reg [4*TAG-1:0] tags;
    wire final_chunk, ends_burst, ends_beat;
    wire [BEAT-1:0] position;
    wire [BEAT:0] size;
    wire [TAG-1:0] tag = {run_ends && last_run, bytes == burst_bytes, run_ends || in_beat + bytes == BUS,
                          in_beat[BEAT-1:0], bytes[BEAT:0]};
    assign {final_chunk, ends_burst, ends_beat, position, size} = tags[3*TAG +: TAG];
    assign finishing = advance && moving[3] && final_chunk;
    assign idle = unanswered == 0;

    // verilator lint_off UNUSEDSIGNAL
    wire [LANES*32-1:0] results;  // a beat may hold fewer words than there are lanes
    // verilator lint_on UNUSEDSIGNAL
    wire [BUS_BYTES*8-1:0] as_bytes, as_words;
    wire [BUS_BYTES*8-1:0] placed = (wide ? as_words : as_bytes) << {position, 3'd0};
    wire [BUS_BYTES-1:0] strobes = ~({BUS_BYTES{1'b1}} << size) << position;

    genvar i;
    generate
        for (i = 0; i < LANES; i = i + 1) begin : lane
            wire [31:0] bias = channel_loop == 2'd0 ? biases[i*32 +: 32] : biases[31:0];
            wire [31:0] scale = channel_loop == 2'd0 ? scales[i*32 +: 32] : scales[31:0];
            cotensor_requantiser requantiser (
                .clk(clk), .advance(advance), .sum(sums[i*32 +: 32]), .bias(biased ? bias : 32'd0),
                .multiplier(scaled ? scale : multiplier), .relu(relu), .offset(offset), .shift(shift),
                .ties(ties), .least(least), .most(most), .result(results[i*32 +: 32])
            );
        end
        for (i = 0; i < BUS_BYTES; i = i + 1) begin : pack
            assign as_bytes[i*8 +: 8] = results[(i % LANES)*32 +: 8];
            assign as_words[i*8 +: 8] = results[(i % (LANES*4))*8 +: 8];
            always @(posedge clk) begin
                if (reset) wdata[i*8 +: 8] <= 8'd0;
                else if (advance && moving[3] && strobes[i]) wdata[i*8 +: 8] <= placed[i*8 +: 8];
            end
        end
    endgenerate

    always @(posedge clk) begin
        if (reset) begin
            {taken, draining, unanswered, moving, awvalid, wvalid, wstrb} <= 0;
        end else begin
            if (issue) taken <= run_ends ? 22'd0 : taken + {14'd0, count};
            draining <= (draining || (issue && run_ends && last_run)) && !finishing;
            unanswered <= unanswered + {15'd0, issue && burst_starts} - {15'd0, bvalid};
            awvalid <= (issue && burst_starts) || (awvalid && !awready);
            if (advance) begin
                moving <= {moving[2:0], issue};
                wvalid <= moving[3] && ends_beat;
                wstrb <= (wvalid ? {BUS_BYTES{1'b0}} : wstrb) | (moving[3] ? strobes : {BUS_BYTES{1'b0}});
            end
        end
        if (issue && burst_starts) {first_beat, awlen} <= {address[31:BEAT], more_beats[7:0]};
        if (advance) {tags, wlast} <= {tags[3*TAG-1:0], tag, ends_burst};
    end
endmodule
