// The filter sends each live key within its limits exactly once and nothing else, under any stalls.
//
// The solver picks a probe entry. `owed_q` counts its copies that have gone in and not yet come out.
module filter_check (
    input wire       clk,
    input wire       start,
    input wire       valid,
    input wire       last,
    input wire       query,
    input wire       row,
    input wire [1:0] live,
    input wire [3:0] keys,   // two of two bits, signed
    input wire       ready,
    input wire [1:0] limit,
    input wire [4:0] probe
);

  logic [2:0] step_q = '0;  // reset, two floors, two ceilings, run
  logic probe_query;
  logic [1:0] probe_row;
  logic signed [1:0] probe_key, floor_q, ceiling_q;
  logic [2:0] owed_q = '0;

  wire running = step_q == 5;
  wire set_floor = step_q == 1 || step_q == 2;
  wire set_ceiling = step_q == 3 || step_q == 4;

  wire accepting, busy, out_valid, out_query;
  wire [63:0] out_rank;
  wire [31:0] key0 = $signed(keys[1:0]), key1 = $signed(keys[3:2]), wide_limit = $signed(limit);
  wire [63:0] probe_entry = {{30{probe_key[1]}}, probe_key, 30'd0, probe_row};

  wire wanted = running && valid && accepting && query == probe_query
      && probe_key >= floor_q && probe_key <= ceiling_q;
  wire arrives = wanted && (live[0] && {key0, 32'd0 + row} == probe_entry
                         || live[1] && {key1, 32'd1 + row} == probe_entry);
  wire offered = running && out_valid && out_query == probe_query && (out_rank ^ rank_pkg::FLIP) == probe_entry;

  always_ff @(posedge clk) begin
    if (!running) step_q <= step_q + 1'b1;
    if (step_q == 0) {probe_query, probe_key, probe_row} <= probe;
    if (set_floor && step_q[0] == probe_query) floor_q <= limit;
    if (set_ceiling && step_q[0] == probe_query) ceiling_q <= limit;
    owed_q <= owed_q + arrives - (offered && ready);
  end

  sorter_filter #(.KEYS(2), .QUERIES(2)) u_filter (
      .clk_i        (clk),
      .rst_i        (step_q == 0),
      .start_i      (running && start),
      .sequence_i   ('0),
      .busy_o       (busy),
      .set_floor_i  (set_floor),
      .set_ceiling_i(set_ceiling),
      .limit_query_i(step_q[0]),
      .limit_i      (wide_limit),
      .tvalid_i     (valid),
      .tready_o     (accepting),
      .tlast_i      (last),
      .tdata_i      ({384'd0, key1, key0, 15'd0, query, 14'd0, live, 31'd0, row}),
      .valid_o      (out_valid),
      .ready_i      (ready),
      .query_o      (out_query),
      .rank_o       (out_rank)
  );

  always_comb begin
    if (offered) assert (owed_q != 0);
    if (running && !busy) assert (owed_q == 0);
`ifdef WITNESS
    assert (owed_q != 5);  // reachable: a copy in every register
`endif
  end

endmodule
