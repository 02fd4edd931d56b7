// total = sum + a × b, in two parts: the product alone, and that any sum is added to it.
module mac_rules #(
    parameter BITS = 32
) (
    (* shown *) input wire [7:0]      a,
    (* shown *) input wire [7:0]      b,
    (* shown *) input wire [BITS-1:0] sum
);
    (* shown *) wire [BITS-1:0] product, total;
    cotensor_mac #(.BITS(BITS)) alone (.a(a), .b(b), .sum({BITS{1'b0}}), .total(product));
    cotensor_mac #(.BITS(BITS)) adding (.a(a), .b(b), .sum(sum), .total(total));

    // Long multiplication of the sizes, and then the sign.
    wire [7:0] a_size = a[7] ? -a : a, b_size = b[7] ? -b : b;
    reg [BITS-1:0] size;
    integer i;
    always @* begin
        size = 0;
        for (i = 7; i >= 0; i = i - 1) size = (size << 1) + (a_size[i] ? b_size : 8'd0);
    end

    (* rule *) wire the_product_is_exact = product == (a[7] != b[7] ? -size : size);
    (* rule *) wire the_product_is_added_to_the_sum = total - product == sum;
    (* goal *) wire a_negative_product = product[BITS-1];
endmodule
