// A memory of LANES * DEPTH elements that writes and reads up to LANES of them a cycle, from any address.
// Element e lives in bank e % LANES. Read data comes a cycle later, with zeros beyond `read_count`, and holds.
module cotensor_banks #(
    parameter LANES = 16,
    parameter WIDTH = 8,
    parameter DEPTH = 256,
    parameter STRIDED_WRITE = 0,
    parameter STRIDED_READ = 0
) (
    input  wire                   clk,
    input  wire [21:0]            write_address,
    input  wire [21:0]            write_step,
    input  wire [7:0]             write_count,
    input  wire [LANES*WIDTH-1:0] write_data,
    input  wire [21:0]            read_address,
    input  wire [21:0]            read_step,
    input  wire [7:0]             read_count,
    output wire [LANES*WIDTH-1:0] read_data
);
    localparam ADDRESS = $clog2(DEPTH);
    localparam BITS = LANES * WIDTH;
    localparam TURN = $clog2(LANES);

    // verilator lint_off UNUSEDSIGNAL
    wire [7:0] write_first, read_first;
    // verilator lint_on UNUSEDSIGNAL
    wire [LANES-1:0] writes, reads;
    wire [LANES*ADDRESS-1:0] write_words, read_words;
    cotensor_router #(.LANES(LANES), .ADDRESS(ADDRESS), .STRIDED(STRIDED_WRITE)) write_router (
        .address(write_address), .step(write_step), .count(write_count),
        .first(write_first), .enable(writes), .words(write_words)
    );
    cotensor_router #(.LANES(LANES), .ADDRESS(ADDRESS), .STRIDED(STRIDED_READ)) read_router (
        .address(read_address), .step(read_step), .count(read_count),
        .first(read_first), .enable(reads), .words(read_words)
    );

    reg [TURN-1:0] turned;
    reg [LANES-1:0] was_read;
    always @(posedge clk) begin
        if (read_count != 0) begin
            turned <= read_first[TURN-1:0];
            was_read <= reads;
        end
    end

    wire [BITS-1:0] to_banks, by_bank;
    wire [TURN-1:0] turn_back = write_first == 0 ? {TURN{1'b0}} : LANES[TURN-1:0] - write_first[TURN-1:0];
    cotensor_rotator #(.LANES(LANES), .WIDTH(WIDTH), .TURN(TURN)) write_rotator (
        .in(write_data), .by(turn_back), .out(to_banks)
    );
    cotensor_rotator #(.LANES(LANES), .WIDTH(WIDTH), .TURN(TURN)) read_rotator (
        .in(by_bank), .by(turned), .out(read_data)
    );

    genvar b;
    generate
        for (b = 0; b < LANES; b = b + 1) begin : bank
            wire [WIDTH-1:0] word;
            cotensor_sram #(.WIDTH(WIDTH), .DEPTH(DEPTH), .ADDRESS(ADDRESS)) sram (
                .clk(clk),
                .write(writes[b]), .write_address(write_words[b*ADDRESS +: ADDRESS]),
                .write_data(to_banks[b*WIDTH +: WIDTH]),
                .read(reads[b]), .read_address(read_words[b*ADDRESS +: ADDRESS]), .read_data(word)
            );
            assign by_bank[b*WIDTH +: WIDTH] = was_read[b] ? word : {WIDTH{1'b0}};
        end
    endgenerate
endmodule
