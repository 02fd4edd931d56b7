// result = clamp((relu(sum + bias) × multiplier + offset) >> shift, least, most), in 64 bits, three advances later.
// Each step is held to the one before it, with the settings of the cycle in which it advanced.
module requantiser_rules (
    input wire                           clk,
    input wire                           advance,
    (* shown *) input wire signed [31:0] sum,
    (* shown *) input wire signed [31:0] bias,
    (* shown *) input wire signed [31:0] multiplier,
    (* shown *) input wire               relu,
    (* shown *) input wire signed [63:0] offset,
    (* shown *) input wire [5:0]         shift,
    (* shown *) input wire [1:0]         ties,
    (* shown *) input wire signed [31:0] least,
    (* shown *) input wire signed [31:0] most
);
    (* shown *) wire signed [31:0] result;
    cotensor_requantiser it (
        .clk(clk), .advance(advance), .sum(sum), .bias(bias), .multiplier(multiplier), .relu(relu), .offset(offset),
        .shift(shift), .ties(ties), .least(least), .most(most), .result(result)
    );
    (* hierconn *) wire signed [32:0] \it.biased ;
    (* hierconn *) wire signed [31:0] \it.factor ;
    (* hierconn *) wire signed [63:0] \it.scaled ;
    (* shown *) wire signed [63:0] scaled = it.scaled;

    wire signed [63:0] with_bias = sum + bias;
    wire signed [63:0] product = it.biased * it.factor;

    // The quotient, rounded down, is the bits from `shift` up. A tie, with its offset of half a step, leaves no
    // remainder: it lay halfway between the quotient and the number below.
    wire [127:0] extended = {{64{scaled[63]}}, scaled};
    wire signed [63:0] quotient = extended[shift +: 64];
    reg signed [63:0] chosen;
    reg remainder;
    integer i;
    always @* begin
        remainder = 0;
        for (i = 0; i < 63; i = i + 1) remainder = remainder | (scaled[i] && i < shift);
        chosen = quotient;
        if (!remainder && ties == 2) chosen = {quotient[63:1], 1'b0};
        if (!remainder && ties == 3) chosen = (quotient - 1) | 1;
        if (chosen >= most) chosen = most;
        if (chosen <= least) chosen = least;
    end

    reg [2:0] filled = 0;
    reg signed [63:0] biased_due, scaled_due;
    reg signed [31:0] factor_due;
    (* shown *) reg signed [31:0] result_due;
    always @(posedge clk) begin
        if (advance) begin
            filled <= {filled[1:0], 1'b1};
            biased_due <= relu && with_bias < 0 ? 0 : with_bias;
            factor_due <= multiplier;
            scaled_due <= product + offset;
            result_due <= chosen[31:0];
        end
    end

    (* assumption *) wire least_is_at_most_most = least <= most;
    (* rule *) wire the_bias_and_relu_are_exact = !filled[0] || it.biased == biased_due;
    (* rule *) wire the_multiplier_goes_with_its_sum = !filled[0] || it.factor == factor_due;
    (* rule *) wire the_product_gains_the_offset = !filled[1] || scaled == scaled_due;
    (* rule *) wire the_result_is_shifted_rounded_and_clamped = !filled[2] || result == result_due;
    (* goal *) wire a_tie_sent_down = filled[2] && chosen == quotient - 1 && least < chosen && chosen < most;
endmodule
