// An int8 matrix accelerator with one AXI4 master. Its load, execute and store units run at once.
//
//   memory --load--> scratchpad A, B --execute--> accumulator --store--> memory
//               \--> bias and scale tables ---------------------/
//
// A program is 64-byte instructions in memory: all the loads, then the executes, then the stores. Hold `reset` for
// four cycles. Then set `program_address` (a multiple of 64) and the three counts, raise `start` for a cycle, and keep
// them steady until `busy` falls. `error` says that the memory refused an access.
module cotensor_accelerator #(
    parameter ROWS = 16,
    parameter COLS = 16,
    parameter OUTPUT_STATIONARY = 0,
    parameter SCRATCHPAD_KIB = 256,   // half for each operand
    parameter ACCUMULATOR_KIB = 64,
    parameter BUS_BITS = 128,         // a power of two from 32 to 512
    parameter STORE_LANES = 8,        // requantisers: a power of two from 2, at most COLS and BUS_BITS / 16
    parameter IN_FLIGHT = 64          // read beats: a power of two up to 512, best above the memory's latency
) (
    input  wire                  clk,
    input  wire                  reset,
    input  wire                  start,
    input  wire [31:0]           program_address,
    input  wire [19:0]           load_count,
    input  wire [19:0]           execute_count,
    input  wire [19:0]           store_count,
    output reg                   busy,
    output reg                   error,
    input  wire [2:0]            counter_select,
    output wire [47:0]           counter_value,

    output wire                  arvalid,
    input  wire                  arready,
    output wire                  arid,
    output wire [31:0]           araddr,
    output wire [7:0]            arlen,
    output wire [2:0]            arsize,
    output wire [1:0]            arburst,
    input  wire                  rvalid,
    output wire                  rready,
    input  wire                  rid,
    input  wire [BUS_BITS-1:0]   rdata,
    input  wire [1:0]            rresp,
    input  wire                  rlast,
    output wire                  awvalid,
    input  wire                  awready,
    output wire [31:0]           awaddr,
    output wire [7:0]            awlen,
    output wire [2:0]            awsize,
    output wire [1:0]            awburst,
    output wire                  wvalid,
    input  wire                  wready,
    output wire [BUS_BITS-1:0]   wdata,
    output wire [BUS_BITS/8-1:0] wstrb,
    output wire                  wlast,
    input  wire                  bvalid,
    output wire                  bready,
    input  wire [1:0]            bresp
);
    localparam BUS_BYTES = BUS_BITS / 8;
    localparam BEAT = $clog2(BUS_BYTES);
    localparam TABLE_LANES = STORE_LANES * 4;
    localparam ARRAY_LANES = ROWS > COLS ? ROWS : COLS;
    localparam OTHER_LANES = TABLE_LANES > BUS_BYTES ? TABLE_LANES : BUS_BYTES;
    localparam LANES = ARRAY_LANES > OTHER_LANES ? ARRAY_LANES : OTHER_LANES;
    localparam [1:0] LOAD = 2'd1, EXECUTE = 2'd2, STORE = 2'd3, INCREMENTING = 2'd1;

    assign {arsize, awsize, arburst, awburst, bready} = {BEAT[2:0], BEAT[2:0], INCREMENTING, INCREMENTING, 1'b1};

    // Between runs every unit is held in reset.
    wire halt = reset || !busy;
    wire starting = start && !busy;
    wire written;
    wire [19:0] loaded, executed, stored;
    always @(posedge clk) begin
        if (reset) busy <= 1'b0;
        else if (starting) busy <= 1'b1;
        else if (loaded == load_count && executed == execute_count && stored == store_count && written) busy <= 1'b0;
        if (reset || starting) error <= 1'b0;
        else if ((rvalid && rresp != 0) || (bvalid && bresp != 0)) error <= 1'b1;
    end

    wire [2:0] fetch, fetch_granted;
    wire [95:0] fetch_addresses;
    wire [511:0] instruction;
    wire arrives, load_request, load_granted, beat_valid, beat_taken;
    wire [31:0] load_address;
    wire [7:0] load_length;
    wire [BUS_BITS-1:0] beat;
    cotensor_reader #(.BUS_BYTES(BUS_BYTES)) reader (
        .clk(clk), .reset(halt), .fetch(fetch), .fetch_addresses(fetch_addresses), .fetch_granted(fetch_granted),
        .instruction_valid(arrives), .instruction(instruction),
        .load(load_request), .load_address(load_address), .load_length(load_length), .load_granted(load_granted),
        .beat_valid(beat_valid), .beat(beat), .beat_taken(beat_taken),
        .arvalid(arvalid), .arready(arready), .arid(arid), .araddr(araddr), .arlen(arlen),
        .rvalid(rvalid), .rready(rready), .rid(rid), .rdata(rdata), .rlast(rlast)
    );

    wire [2:0] run, finishing, lacks_first, lacks_second;
    wire load_retiring, execute_retiring;
    wire [395:0] load_operands;
    wire [405:0] execute_operands;
    wire [469:0] store_operands;
    wire [31:0] executes_address = program_address + {6'd0, load_count, 6'd0};
    cotensor_queue #(.OPERANDS(396)) load_queue (
        .clk(clk), .reset(halt), .first_address(program_address), .count(load_count),
        .request(fetch[0]), .request_address(fetch_addresses[31:0]), .granted(fetch_granted[0]),
        .arrives(arrives && instruction[1:0] == LOAD), .instruction(instruction[437:2]),
        .first_tokens(executed), .second_tokens(stored), .lacks_first(lacks_first[0]), .lacks_second(lacks_second[0]),
        .run(run[0]), .operands(load_operands), .finishing(finishing[0]), .retiring(load_retiring), .tokens(loaded)
    );
    cotensor_queue #(.OPERANDS(406)) execute_queue (
        .clk(clk), .reset(halt), .first_address(executes_address), .count(execute_count),
        .request(fetch[1]), .request_address(fetch_addresses[63:32]), .granted(fetch_granted[1]),
        .arrives(arrives && instruction[1:0] == EXECUTE), .instruction(instruction[447:2]),
        .first_tokens(loaded), .second_tokens(stored), .lacks_first(lacks_first[1]), .lacks_second(lacks_second[1]),
        .run(run[1]), .operands(execute_operands), .finishing(finishing[1]), .retiring(execute_retiring),
        .tokens(executed)
    );
    cotensor_queue #(.OPERANDS(470)) store_queue (
        .clk(clk), .reset(halt), .first_address(executes_address + {6'd0, execute_count, 6'd0}), .count(store_count),
        .request(fetch[2]), .request_address(fetch_addresses[95:64]), .granted(fetch_granted[2]),
        .arrives(arrives && instruction[1:0] == STORE), .instruction(instruction[511:2]),
        .first_tokens(loaded), .second_tokens(executed), .lacks_first(lacks_first[2]), .lacks_second(lacks_second[2]),
        .run(run[2]), .operands(store_operands), .finishing(finishing[2]), .retiring(finishing[2]), .tokens(stored)
    );

    wire [1:0] buffer;
    wire [21:0] write_address;
    wire [7:0] write_count;
    // verilator lint_off UNUSEDSIGNAL
    wire [LANES*8-1:0] write_data;
    // verilator lint_on UNUSEDSIGNAL
    cotensor_load #(
        .BUS_BYTES(BUS_BYTES), .IN_FLIGHT(IN_FLIGHT),
        .A_LANES(ROWS), .B_LANES(COLS), .TABLE_LANES(TABLE_LANES), .LANES(LANES)
    ) load (
        .clk(clk), .reset(halt), .run(run[0]), .operands(load_operands),
        .finishing(finishing[0]), .retiring(load_retiring),
        .request(load_request), .request_address(load_address), .request_length(load_length), .granted(load_granted),
        .beat_valid(beat_valid), .beat(beat), .beat_taken(beat_taken),
        .write_buffer(buffer), .write_address(write_address), .write_count(write_count), .write_data(write_data)
    );

    wire [21:0] a_address, a_step, b_address, b_step, table_address;
    wire [7:0] a_count, b_count, table_count;
    wire [ROWS*8-1:0] a_data;
    wire [COLS*8-1:0] b_data;
    wire [STORE_LANES*32-1:0] biases, scales;
    cotensor_banks #(.LANES(ROWS), .WIDTH(8), .DEPTH(SCRATCHPAD_KIB * 512 / ROWS), .STRIDED_READ(1)) scratchpad_a (
        .clk(clk), .write_address(write_address), .write_step(22'd0), .write_count(buffer == 2'd0 ? write_count : 8'd0),
        .write_data(write_data[ROWS*8-1:0]),
        .read_address(a_address), .read_step(a_step), .read_count(a_count), .read_data(a_data)
    );
    cotensor_banks #(.LANES(COLS), .WIDTH(8), .DEPTH(SCRATCHPAD_KIB * 512 / COLS), .STRIDED_READ(1)) scratchpad_b (
        .clk(clk), .write_address(write_address), .write_step(22'd0), .write_count(buffer == 2'd1 ? write_count : 8'd0),
        .write_data(write_data[COLS*8-1:0]),
        .read_address(b_address), .read_step(b_step), .read_count(b_count), .read_data(b_data)
    );
    // The load unit counts bytes, and the tables hold whole words.
    cotensor_banks #(.LANES(STORE_LANES), .WIDTH(32), .DEPTH(512 / STORE_LANES)) bias_table (
        .clk(clk), .write_address(write_address >> 2), .write_step(22'd0),
        .write_count(buffer == 2'd2 ? write_count >> 2 : 8'd0), .write_data(write_data[TABLE_LANES*8-1:0]),
        .read_address(table_address), .read_step(22'd0), .read_count(table_count), .read_data(biases)
    );
    cotensor_banks #(.LANES(STORE_LANES), .WIDTH(32), .DEPTH(512 / STORE_LANES)) scale_table (
        .clk(clk), .write_address(write_address >> 2), .write_step(22'd0),
        .write_count(buffer == 2'd3 ? write_count >> 2 : 8'd0), .write_data(write_data[TABLE_LANES*8-1:0]),
        .read_address(table_address), .read_step(22'd0), .read_count(table_count), .read_data(scales)
    );

    wire c_half, c_adds, sum_half;
    wire [21:0] c_address, c_step, sum_address;
    wire [7:0] c_count, sum_count;
    wire [COLS*32-1:0] sums;
    // verilator lint_off UNUSEDSIGNAL
    wire [COLS*32-1:0] totals;
    // verilator lint_on UNUSEDSIGNAL
    cotensor_execute #(.ROWS(ROWS), .COLS(COLS), .OUTPUT_STATIONARY(OUTPUT_STATIONARY)) execute (
        .clk(clk), .reset(halt), .run(run[1]), .operands(execute_operands),
        .finishing(finishing[1]), .retiring(execute_retiring),
        .a_address(a_address), .a_step(a_step), .a_count(a_count), .a_data(a_data),
        .b_address(b_address), .b_step(b_step), .b_count(b_count), .b_data(b_data),
        .c_half(c_half), .c_address(c_address), .c_step(c_step), .c_count(c_count), .c_adds(c_adds), .sums(sums)
    );
    cotensor_accumulator #(.COLS(COLS), .DEPTH(ACCUMULATOR_KIB * 128 / COLS)) accumulator (
        .clk(clk), .update_half(c_half), .update_address(c_address), .update_step(c_step), .update_count(c_count),
        .update_adds(c_adds), .sums(sums),
        .read_half(sum_half), .read_address(sum_address), .read_count(sum_count), .read_data(totals)
    );
    cotensor_store #(.BUS_BYTES(BUS_BYTES), .LANES(STORE_LANES)) store (
        .clk(clk), .reset(halt), .run(run[2]), .operands(store_operands), .finishing(finishing[2]), .idle(written),
        .sum_half(sum_half), .sum_address(sum_address), .sum_count(sum_count), .sums(totals[STORE_LANES*32-1:0]),
        .table_address(table_address), .table_count(table_count), .biases(biases), .scales(scales),
        .awvalid(awvalid), .awready(awready), .awaddr(awaddr), .awlen(awlen),
        .wvalid(wvalid), .wready(wready), .wdata(wdata), .wstrb(wstrb), .wlast(wlast), .bvalid(bvalid)
    );

    cotensor_counters #(.BUS_BYTES(BUS_BYTES)) counters (
        .clk(clk), .clear(reset || starting), .select(counter_select), .value(counter_value),
        .events({wvalid && wready, rvalid && rready,
                 lacks_first[2] || lacks_second[2], lacks_first[0] || lacks_second[0],
                 lacks_second[1] && !lacks_first[1], lacks_first[1], run[1], busy})
    );
endmodule
