// The load unit: a strided copy from memory to a buffer, with zero fill.
//
// Its front cuts each run into bursts and asks for them. Its back takes their beats and writes the buffer, so that it
// works on one instruction while the front is already asking for the next.
module cotensor_load #(
    parameter BUS_BYTES = 16,
    parameter IN_FLIGHT = 64,   // no more is asked for while this many beats are awaited
    parameter A_LANES = 16,
    parameter B_LANES = 16,
    parameter TABLE_LANES = 32,
    parameter LANES = 32        // at least each of those, and BUS_BYTES
) (
    input  wire                   clk,
    input  wire                   reset,
    input  wire                   run,
    input  wire [395:0]           operands,
    output wire                   finishing,
    output reg                    retiring,
    output wire                   request,
    output wire [31:0]            request_address,
    output wire [7:0]             request_length,  // beats, less one
    input  wire                   granted,
    input  wire                   beat_valid,
    input  wire [BUS_BYTES*8-1:0] beat,
    output wire                   beat_taken,
    output reg  [1:0]             write_buffer,
    output reg  [21:0]            write_address,
    output reg  [7:0]             write_count,
    output reg  [LANES*8-1:0]     write_data
);
    localparam BEAT = $clog2(BUS_BYTES);
    localparam [21:0] BUS = BUS_BYTES[21:0];
    localparam [21:0] BURST = BUS << 4;  // bursts end on multiples of this, so none crosses 4 KiB

    wire [1:0] buffer;
    wire [31:0] memory;
    wire [21:0] chip, lead, length, trail;
    wire [15:0] inner_first, inner_stop, middle_first, middle_stop;
    wire [209:0] loops;
    assign {middle_stop, middle_first, inner_stop, inner_first, loops, trail, length, lead, chip, memory, buffer} =
        operands;

    wire last_run, issue, run_ends;
    wire [15:0] inner, middle;
    // verilator lint_off UNUSEDSIGNAL
    wire [15:0] outer;
    // verilator lint_on UNUSEDSIGNAL
    wire [31:0] memory_offset;
    wire [21:0] chip_offset;
    cotensor_walker walker (
        .clk(clk), .reset(reset), .loops(loops), .step(issue && run_ends), .last(last_run),
        .inner(inner), .middle(middle), .outer(outer), .memory_offset(memory_offset), .chip_offset(chip_offset)
    );

    // The front. A segment is zeros, the bytes of one burst, then zeros.
    reg [21:0] asked;
    reg [9:0] awaited;
    wire full;
    wire reads = length != 0 && inner >= inner_first && inner < inner_stop
              && middle >= middle_first && middle < middle_stop;
    wire [31:0] address = memory + memory_offset + {10'd0, asked};
    wire [21:0] room = BURST - (address[21:0] & (BURST - 22'd1));
    wire [21:0] left = length - asked;
    wire [21:0] bytes = !reads ? 22'd0 : left < room ? left : room;
    wire [21:0] skew = address[21:0] & (BUS - 22'd1);
    // verilator lint_off UNUSEDSIGNAL
    wire [21:0] more_beats = (skew + bytes - 22'd1) >> BEAT;
    // verilator lint_on UNUSEDSIGNAL
    wire [21:0] leading = !reads ? lead + length : asked == 0 ? lead : 22'd0;
    wire [21:0] destination = chip + chip_offset + (asked == 0 ? 22'd0 : lead + asked);
    assign run_ends = !reads || left <= room;
    assign request = run && !full && reads && awaited < IN_FLIGHT[9:0];
    assign request_address = {address[31:BEAT], {BEAT{1'b0}}};
    assign request_length = more_beats[7:0];
    assign issue = reads ? granted : run && !full;
    assign finishing = issue && run_ends && last_run;

    always @(posedge clk) begin
        if (reset) begin
            asked <= 0;
            awaited <= 0;
        end else begin
            if (issue) asked <= run_ends ? 22'd0 : asked + bytes;
            awaited <= awaited + (granted ? more_beats[9:0] + 10'd1 : 10'd0) - {9'd0, beat_taken};
        end
    end

    wire valid, retires, segment_ends;
    wire [1:0] target;
    wire [BEAT-1:0] first_byte;
    wire [21:0] base, data_starts, data_stops, stops;
    cotensor_fifo #(.WIDTH(91 + BEAT), .DEPTH(IN_FLIGHT)) segments (
        .clk(clk), .reset(reset), .push(issue), .full(full),
        .entry({finishing, buffer, skew[BEAT-1:0], destination, leading, leading + bytes,
                leading + bytes + (run_ends ? trail : 22'd0)}),
        .pop(segment_ends), .valid(valid), .head({retires, target, first_byte, base, data_starts, data_stops, stops})
    );

    // The back. Each cycle it writes zeros, or bytes of one beat.
    reg [21:0] written;
    wire copying = written >= data_starts && written < data_stops;
    wire [21:0] lanes = target == 2'd0 ? A_LANES[21:0] : target == 2'd1 ? B_LANES[21:0] : TABLE_LANES[21:0];
    wire [21:0] offset = ({{(22-BEAT){1'b0}}, first_byte} + written - data_starts) & (BUS - 22'd1);
    wire [21:0] widest = copying && BUS - offset < lanes ? BUS - offset : lanes;
    wire [21:0] zone = (written < data_starts ? data_starts : copying ? data_stops : stops) - written;
    wire [21:0] count = zone < widest ? zone : widest;
    wire writes = valid && (beat_valid || !copying);
    assign segment_ends = writes && written + count == stops;
    assign beat_taken = writes && copying && (count == zone || offset + count == BUS);

    always @(posedge clk) begin
        if (reset || segment_ends) written <= 0;
        else if (writes) written <= written + count;
        retiring <= !reset && segment_ends && retires;
        write_buffer <= target;
        write_address <= base + written;
        write_count <= writes ? count[7:0] : 8'd0;
        write_data <= 0;
        if (copying) write_data[BUS_BYTES*8-1:0] <= beat >> {offset[BEAT-1:0], 3'd0};
    end
endmodule
