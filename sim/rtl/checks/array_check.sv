// The array keeps each query's best and gives them back in order, however the queries' tokens mingle
// and whatever it held at power-on.
//
// The solver picks a probe, which is a query and a rank. `held_q` counts that query's entries at or
// above the probe. Being right about every probe fixes what each token must carry out.
module array_check (
    input wire       clk,
    input wire       want_insert,
    input wire       take,
    input wire       query,
    input wire [2:0] value,
    input wire       probe_query_i,
    input wire [2:0] probe_value_i
);

  localparam int DEPTH = 3;

  // Three free bits: both ends of the comparator, and its middle.
  function automatic logic [rank_pkg::RANK_BITS-1:0] spread(input logic [2:0] bits);
    spread = {bits[2], 21'd0, bits[1], 21'd0, bits[0]};
  endfunction

  logic [1:0] step_q = '0;  // reset, clear query 1, clear query 0, run
  logic probe_query;
  logic [2:0] probe_value;
  logic [2:0] held_q = '0, taken_q = '0;
  logic [DEPTH-1:0] watched_q = '0, high_q = '0;  // for each token in flight: the probe's query? at or above it?

  wire running = step_q == 3;
  wire insert = want_insert && (query != probe_query || taken_q == 0);  // a drain runs to its end
  wire [2:0] op = !running ? rank_pkg::CLEAR : insert ? rank_pkg::INSERT : take ? rank_pkg::TAKE : rank_pkg::IDLE;
  wire watched = running && query == probe_query && (insert || take);
  wire adds = insert && value >= probe_value;
  wire high = insert ? adds && held_q == DEPTH : held_q != 0;

  always_ff @(posedge clk) begin
    if (!running) step_q <= step_q + 1'b1;
    if (!running) {probe_query, probe_value} <= {probe_query_i, probe_value_i};
    if (watched) held_q <= held_q + adds - high;
    if (watched && !insert) taken_q <= taken_q == DEPTH - 1 ? '0 : taken_q + 1'b1;
    watched_q <= {watched_q, watched};
    high_q    <= {high_q, high};
  end

  wire [rank_pkg::RANK_BITS-1:0] rank_out;
  wire query_out;

  sorter_array #(.QUERIES(2), .DEPTH(DEPTH)) u_array (
      .clk_i  (clk),
      .rst_i  (step_q == 0),
      .op_i   (op),
      .query_i(running ? query : step_q[0]),
      .rank_i (op == rank_pkg::INSERT ? spread(value) : '0),
      .query_o(query_out),
      .rank_o (rank_out)
  );

  always_comb begin
    if (watched_q[DEPTH-1] && probe_value != 0) begin
      assert (query_out == probe_query);
      assert ((rank_out >= spread(probe_value)) == high_q[DEPTH-1]);
`ifdef WITNESS
      assert (!(high_q == '1 && held_q == 0 && taken_q == 0));  // reachable: a full list, drained
`endif
    end
  end

endmodule
