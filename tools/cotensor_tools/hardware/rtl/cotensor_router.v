// Spreads one vector access over the banks of a cotensor_banks.
//
// Element j of the access is at `address + j * (step * LANES + 1)`. Every such stride leaves a remainder of 1, so the
// elements fall in consecutive banks and never collide: step 0 gives a run, and other steps a column of a padded matrix.
module cotensor_router #(
    parameter LANES = 16,
    parameter ADDRESS = 8,  // bits of a word's address within a bank
    parameter STRIDED = 1   // else `step` is taken to be 0
) (
    input  wire [21:0]              address,
    input  wire [21:0]              step,
    input  wire [7:0]               count,   // elements; 0 for no access
    output wire [7:0]               first,   // the bank of element 0
    output wire [LANES-1:0]         enable,
    output wire [LANES*ADDRESS-1:0] words
);
    localparam [21:0] BANKS = LANES[21:0];

    // verilator lint_off UNUSEDSIGNAL
    wire [21:0] word = address / BANKS;
    wire [21:0] remainder = address % BANKS;
    wire [21:0] stride = STRIDED != 0 ? step : 22'd0;
    // verilator lint_on UNUSEDSIGNAL
    assign first = remainder[7:0];

    genvar b;
    generate
        for (b = 0; b < LANES; b = b + 1) begin : bank
            localparam [7:0] HERE = b;
            wire wrapped = HERE < first;
            wire [7:0] element = (wrapped ? HERE + BANKS[7:0] : HERE) - first;
            // verilator lint_off UNUSEDSIGNAL
            wire [21:0] at = word + stride * {14'd0, element} + {21'd0, wrapped};
            // verilator lint_on UNUSEDSIGNAL
            assign enable[b] = element < count;
            assign words[b*ADDRESS +: ADDRESS] = at[ADDRESS-1:0];
        end
    endgenerate
endmodule
