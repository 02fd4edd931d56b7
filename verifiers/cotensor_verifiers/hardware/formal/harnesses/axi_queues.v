// Part of axi.v: the three queues.

(* hierconn *) wire \it.load_queue.request , \it.load_queue.granted , \it.load_queue.arrives ;
(* hierconn *) wire \it.load_queue.valid , \it.load_queue.finishing , \it.load_queue.retiring ;
(* hierconn *) wire [19:0] \it.load_queue.requested , \it.load_queue.tokens , \loads.unretired ;
(* hierconn *) wire [2:0] \it.load_queue.held , \it.load_queue.instructions.stored , \loads.awaited ;
account loads (
    clk, halt, running, it.load_queue.request, it.load_queue.granted, it.load_queue.arrives,
    it.load_queue.valid, it.load_queue.finishing, it.load_queue.retiring,
    load_count, it.load_queue.requested, it.load_queue.tokens,
    it.load_queue.held, it.load_queue.instructions.stored
);

(* hierconn *) wire \it.execute_queue.request , \it.execute_queue.granted , \it.execute_queue.arrives ;
(* hierconn *) wire \it.execute_queue.valid , \it.execute_queue.finishing , \it.execute_queue.retiring ;
(* hierconn *) wire [19:0] \it.execute_queue.requested , \it.execute_queue.tokens , \executes.unretired ;
(* hierconn *) wire [2:0] \it.execute_queue.held , \it.execute_queue.instructions.stored , \executes.awaited ;
account executes (
    clk, halt, running, it.execute_queue.request, it.execute_queue.granted, it.execute_queue.arrives,
    it.execute_queue.valid, it.execute_queue.finishing, it.execute_queue.retiring,
    execute_count, it.execute_queue.requested, it.execute_queue.tokens,
    it.execute_queue.held, it.execute_queue.instructions.stored
);

(* hierconn *) wire \it.store_queue.request , \it.store_queue.granted , \it.store_queue.arrives ;
(* hierconn *) wire \it.store_queue.valid , \it.store_queue.finishing , \it.store_queue.retiring ;
(* hierconn *) wire [19:0] \it.store_queue.requested , \it.store_queue.tokens , \stores.unretired ;
(* hierconn *) wire [2:0] \it.store_queue.held , \it.store_queue.instructions.stored , \stores.awaited ;
account stores (
    clk, halt, running, it.store_queue.request, it.store_queue.granted, it.store_queue.arrives,
    it.store_queue.valid, it.store_queue.finishing, it.store_queue.retiring,
    store_count, it.store_queue.requested, it.store_queue.tokens,
    it.store_queue.held, it.store_queue.instructions.stored
);

// The execute unit is left out. Its own proof shows these.
(* hierconn *) wire \it.execute_queue.run ;
(* assumption *) wire only_a_running_execute_finishes = it.execute_queue.run || !it.execute_queue.finishing;
(* assumption *) wire only_a_finished_execute_retires = executes.unretired != 0 || !it.execute_queue.retiring;
(* lemma *) wire a_store_retires_as_it_finishes = !running || stores.unretired == 0;
