// An instruction queue with its FIFO. The proofs of the units and of the bus show that the assumptions are kept.
module queue_rules #(
    parameter OPERANDS = 470,
    parameter DEPTH = 4
) (
    input wire                    clk,
    input wire                    reset,
    input wire [31:0]             first_address,
    (* shown *) input wire [19:0] count,
    (* shown *) input wire        granted,
    input wire                    arrives,
    input wire [OPERANDS+39:0]    instruction,
    input wire [19:0]             first_tokens,
    input wire [19:0]             second_tokens,
    input wire                    finishing,
    input wire                    retiring
);
    localparam ADDRESS = $clog2(DEPTH);

    (* shown *) wire request, run;
    wire lacks_first, lacks_second;
    wire [31:0] request_address;
    wire [OPERANDS-1:0] operands;
    wire [19:0] tokens;
    cotensor_queue #(.OPERANDS(OPERANDS)) it (
        .clk(clk), .reset(reset), .first_address(first_address), .count(count),
        .request(request), .request_address(request_address), .granted(granted),
        .arrives(arrives), .instruction(instruction), .first_tokens(first_tokens), .second_tokens(second_tokens),
        .lacks_first(lacks_first), .lacks_second(lacks_second), .run(run), .operands(operands),
        .finishing(finishing), .retiring(retiring), .tokens(tokens)
    );
    (* hierconn *) wire \it.instructions.full , \it.valid ;
    (* hierconn *) wire [19:0] \it.requested , \it.first_needed , \it.second_needed ;
    (* hierconn *) wire [ADDRESS:0] \it.held , \it.instructions.pushed , \it.instructions.fetched , \fifo.entries ;
    (* hierconn *) wire [ADDRESS-1:0] \it.instructions.entries.watched , \it.instructions.entries.write_address ;
    (* hierconn *) wire [OPERANDS+39:0] \it.instructions.entries.word ;

    follower #(.WIDTH(OPERANDS + 40), .DEPTH(DEPTH)) fifo (
        .clk(clk), .reset(reset), .push(arrives), .entry(instruction), .full(it.instructions.full), .pop(finishing),
        .valid(it.valid), .head({operands, it.second_needed, it.first_needed}),
        .pushed(it.instructions.pushed), .fetched(it.instructions.fetched),
        .write_address(it.instructions.entries.write_address), .watched(it.instructions.entries.watched),
        .word(it.instructions.entries.word)
    );

    reg [ADDRESS:0] awaited;
    reg [19:0] asked, retired;
    always @(posedge clk) begin
        awaited <= reset ? 0 : awaited + granted - arrives;
        asked <= reset ? 0 : asked + granted;
        retired <= reset ? 0 : retired + retiring;
    end
    wire [ADDRESS+1:0] places = awaited + fifo.entries;
    wire first_given = first_tokens >= it.first_needed, second_given = second_tokens >= it.second_needed;

    (* assumption *) wire only_a_request_is_granted = reset || request || !granted;
    (* assumption *) wire only_an_awaited_instruction_arrives = reset || awaited != 0 || !arrives;
    (* assumption *) wire only_a_present_instruction_finishes = reset || it.valid || !finishing;
    (* lemma *) wire it_counts_its_requests = reset || (it.held == places && places <= DEPTH && it.requested == asked);

    (* rule *) wire no_push_while_full = reset || !(arrives && it.instructions.full);
    (* rule *) wire it_asks_just_when_it_has_room_and_need = reset || request == (places < DEPTH && asked != count);
    (* rule *) wire it_asks_for_the_next_instruction = reset || request_address == first_address + (asked << 6);
    (* rule *) wire an_instruction_runs_just_when_its_tokens_are_given =
        reset || (run == (it.valid && first_given && second_given)
                  && {lacks_first, lacks_second} == (it.valid ? {!first_given, !second_given} : 2'b00));
    (* rule *) wire each_retirement_gives_one_token = reset || tokens == retired;
    (* goal *) wire a_full_queue = !reset && fifo.entries == DEPTH;
endmodule
