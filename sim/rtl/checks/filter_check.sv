// The filter sends each key within its limits exactly once and nothing else, however seldom it is granted.
//
// The solver picks a probe entry. `owed_q` counts its copies that have gone in and not yet come out.
module filter_check (
    input wire       clk,
    input wire       offer,
    input wire       query,
    input wire       row,
    input wire [3:0] keys,   // two of two bits, signed
    input wire       grant,
    input wire [1:0] limit,
    input wire [4:0] probe
);

  localparam int KEY_BITS = rank_pkg::KEY_BITS;
  localparam int ROW_BITS = rank_pkg::ROW_BITS;

  logic [2:0] step_q = '0;  // reset, two floors, two ceilings, run
  logic probe_query;
  logic [1:0] probe_row;
  logic signed [1:0] probe_key, floor_q, ceiling_q;
  logic [1:0] had_room_q = '0;  // one and two clocks ago
  logic [3:0] owed_q = '0;

  wire running = step_q == 5;
  wire set_floor = step_q == 1 || step_q == 2;
  wire set_ceiling = step_q == 3 || step_q == 4;

  wire has_room, busy, out_valid, out_query;
  wire [rank_pkg::RANK_BITS-1:0] out_rank;
  wire [KEY_BITS-1:0] key0 = $signed(keys[1:0]), key1 = $signed(keys[3:2]);
  wire [KEY_BITS-1:0] wide_limit = $signed(limit), wide_key = probe_key;
  wire [ROW_BITS-1:0] row0 = row, row1 = row0 + 1'b1, wide_row = probe_row;

  wire valid = running && offer && had_room_q[1];
  wire wanted = valid && query == probe_query && probe_key >= floor_q && probe_key <= ceiling_q;
  wire arrives = wanted && ({key0, row0} == {wide_key, wide_row} || {key1, row1} == {wide_key, wide_row});
  wire leaves = running && out_valid && out_query == probe_query
      && (out_rank ^ rank_pkg::FLIP) == {wide_key, wide_row};

  always_ff @(posedge clk) begin
    if (!running) step_q <= step_q + 1'b1;
    if (step_q == 0) {probe_query, probe_key, probe_row} <= probe;
    if (set_floor && step_q[0] == probe_query) floor_q <= limit;
    if (set_ceiling && step_q[0] == probe_query) ceiling_q <= limit;
    had_room_q <= {had_room_q[0], has_room};
    owed_q     <= owed_q + arrives - leaves;
  end

  sorter_filter #(.KEYS(2), .QUERIES(2), .SLOTS(8)) u_filter (
      .clk_i        (clk),
      .rst_i        (step_q == 0),
      .set_floor_i  (set_floor),
      .set_ceiling_i(set_ceiling),
      .limit_query_i(step_q[0]),
      .limit_i      (wide_limit),
      .has_room_o   (has_room),
      .valid_i      (valid),
      .query_i      (query),
      .row_i        (row0),
      .keys_i       ({key1, key0}),
      .grant_i      (grant),
      .valid_o      (out_valid),
      .query_o      (out_query),
      .rank_o       (out_rank),
      .busy_o       (busy)
  );

  always_comb begin
    if (leaves) assert (owed_q != 0);
    if (running && !busy) assert (owed_q == 0);
`ifdef WITNESS
    assert (owed_q != 7);  // reachable: a copy in every slot but the free one
`endif
  end

endmodule
