// Each cycle the cell passes on its activation, and the sum with that activation times its weight.
module ws_cell_rules #(
    parameter BITS = 20
) (
    input wire                        clk,
    (* shown *) input wire            load,
    (* shown *) input wire            swap,
    (* shown *) input wire [7:0]      next_weight,
    (* shown *) input wire [7:0]      a_in,
    (* shown *) input wire [BITS-1:0] sum_in
);
    (* shown *) wire [7:0] a_out;
    (* shown *) wire [BITS-1:0] sum_out;
    cotensor_ws_cell #(.BITS(BITS)) it (
        .clk(clk), .load(load), .swap(swap), .next_weight(next_weight),
        .a_in(a_in), .a_out(a_out), .sum_in(sum_in), .sum_out(sum_out)
    );
    (* hierconn *) wire [7:0] \it.shadow , \it.weight ;

    wire [BITS-1:0] total;
    cotensor_mac #(.BITS(BITS)) proved (.a(a_in), .b(it.weight), .sum(sum_in), .total(total));

    reg begun = 0, loaded = 0, swapped = 0;
    reg [7:0] last_loaded, last_swapped, a_due;
    reg [BITS-1:0] sum_due;
    always @(posedge clk) begin
        {begun, a_due, sum_due} <= {1'b1, a_in, total};
        if (load) {loaded, last_loaded} <= {1'b1, next_weight};
        if (swap) {swapped, last_swapped} <= {loaded, last_loaded};
    end

    (* lemma *) wire the_shadow_is_the_last_load = !loaded || it.shadow == last_loaded;
    (* rule *) wire the_weight_is_the_last_loaded_before_the_last_swap = !swapped || it.weight == last_swapped;
    (* rule *) wire the_activation_is_passed_on = !begun || a_out == a_due;
    (* rule *) wire the_sum_gains_one_product = !begun || sum_out == sum_due;
    (* goal *) wire a_weight_in_use_and_another_waiting = swapped && last_loaded != last_swapped;
endmodule
