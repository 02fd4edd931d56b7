// The AXI read channels. Instructions use id 0 and go first; the load unit's data uses id 1.
module cotensor_reader #(
    parameter BUS_BYTES = 16
) (
    input  wire                   clk,
    input  wire                   reset,
    input  wire [2:0]             fetch,
    input  wire [95:0]            fetch_addresses,
    output wire [2:0]             fetch_granted,
    output reg                    instruction_valid,
    output reg  [511:0]           instruction,
    input  wire                   load,
    input  wire [31:0]            load_address,
    input  wire [7:0]             load_length,
    output wire                   load_granted,
    output wire                   beat_valid,
    output reg  [BUS_BYTES*8-1:0] beat,
    input  wire                   beat_taken,
    output reg                    arvalid,
    input  wire                   arready,
    output reg                    arid,
    output reg  [31:0]            araddr,
    output reg  [7:0]             arlen,
    input  wire                   rvalid,
    output wire                   rready,
    input  wire                   rid,
    input  wire [BUS_BYTES*8-1:0] rdata,
    input  wire                   rlast
);
    localparam FETCH_LENGTH = 64 / BUS_BYTES - 1;

    wire free = !arvalid || arready;
    assign fetch_granted = !free ? 3'b000 : fetch[0] ? 3'b001 : fetch[1] ? 3'b010 : fetch;
    assign load_granted = free && load && fetch == 0;

    reg holding, is_data, is_last;
    // verilator lint_off UNUSEDSIGNAL
    wire [BUS_BYTES*8+511:0] assembled = {beat, instruction};
    // verilator lint_on UNUSEDSIGNAL
    assign beat_valid = holding && is_data;
    assign rready = !beat_valid || beat_taken;

    always @(posedge clk) begin
        if (free) begin
            arid <= fetch == 0;
            arlen <= fetch == 0 ? load_length : FETCH_LENGTH[7:0];
            araddr <= fetch[0] ? fetch_addresses[31:0] : fetch[1] ? fetch_addresses[63:32]
                    : fetch[2] ? fetch_addresses[95:64] : load_address;
        end
        if (rready) {beat, is_data, is_last} <= {rdata, rid, rlast};
        if (holding && !is_data) instruction <= assembled[BUS_BYTES*8 +: 512];
        if (reset) begin
            {arvalid, holding, instruction_valid} <= 0;
        end else begin
            if (free) arvalid <= load || fetch != 0;
            if (rready) holding <= rvalid;
            instruction_valid <= holding && !is_data && is_last;
        end
    end
endmodule
