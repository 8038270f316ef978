// The top-K sorter: keeps each query's DEPTH best (key, row) entries from up to three scan units.
//
//   keys ─► port ─► 3 filters ─┐
//   keys ─► port ─► 3 filters ─┼─► merge ─► control ─► array ─┬─► format ─► output ─► sorted
//   keys ─► port ─► 3 filters ─┘               ▲ cursor       │ evicted keys
//                        ▲ floor, ceiling      │              │
//                        └────────────────── limits ◄─────────┘
//                                              ▲ settings
//
// It runs freely, one job after another. docs/sorter.md gives the streams' formats.
// Vitis gets it inside a generated wrapper, facesieve_sort, which has only the ports in use.
`timescale 1ns / 1ps

module sorter #(
    parameter int UNITS   = 3,   // key streams in use; the others are never ready
    parameter int KEYS    = 10,  // lanes in a beat
    parameter int QUERIES = 6,   // in a job
    parameter int DEPTH   = 128  // entries kept for each query
) (
    input  wire         ap_clk,
    input  wire         ap_rst_n,  // synchronous; acts one clock late

    input  wire         settings_tvalid,
    output wire         settings_tready,
    input  wire         settings_tlast,
    input  wire [ 31:0] settings_tdata,

    input  wire         keys0_tvalid, keys1_tvalid, keys2_tvalid,
    output wire         keys0_tready, keys1_tready, keys2_tready,
    input  wire         keys0_tlast,  keys1_tlast,  keys2_tlast,
    input  wire [511:0] keys0_tdata,  keys1_tdata,  keys2_tdata,

    output wire         sorted_tvalid,
    input  wire         sorted_tready,
    output wire         sorted_tlast,
    output wire [ 63:0] sorted_tdata
);

`ifndef YOSYS
  initial begin
    if (UNITS < 1 || UNITS > 3) $fatal(1, "UNITS must be 1 to 3");
    if (KEYS < 1 || KEYS > 10) $fatal(1, "KEYS must be 1 to 10");
    if (QUERIES < 2 || QUERIES > 24) $fatal(1, "QUERIES must be 2 to 24");
    if (DEPTH < 2) $fatal(1, "DEPTH must be at least 2");
  end
`endif

  localparam int QUERY_BITS = $clog2(QUERIES);
  localparam int KEY_BITS   = rank_pkg::KEY_BITS;
  localparam int RANK_BITS  = rank_pkg::RANK_BITS;
  localparam int FILTERS    = QUERIES < rank_pkg::BEAT_QUERIES ? QUERIES : rank_pkg::BEAT_QUERIES;  // a port

  wire  clk_i = ap_clk;
  logic rst_i;  // a register, so that the tools can copy it along the array

  always_ff @(posedge ap_clk) rst_i <= !ap_rst_n;

  /* verilator lint_off UNUSED */  // those past UNITS
  wire [    2:0] keys_tvalid = {keys2_tvalid, keys1_tvalid, keys0_tvalid};
  wire [    2:0] keys_tlast = {keys2_tlast, keys1_tlast, keys0_tlast};
  wire [ 1535:0] keys_tdata = {keys2_tdata, keys1_tdata, keys0_tdata};
  /* verilator lint_on UNUSED */
  wire [    2:0] keys_tready;

  assign {keys2_tready, keys1_tready, keys0_tready} = keys_tready;

  // The job, and the limits on their way to the filters.
  wire                  open, start, set_floor, set_ceiling;
  wire [          31:0] job_sequence;
  wire [QUERY_BITS-1:0] limit_query;
  wire [  KEY_BITS-1:0] limit;
  wire [     UNITS-1:0] unit_open, unit_busy, unit_mismatch;

  // Survivors, from the filters and then merged.
  wire [           UNITS*FILTERS-1:0] request, grant, survivor_valid;
  wire [UNITS*FILTERS*QUERY_BITS-1:0] survivor_queries;
  wire [ UNITS*FILTERS*RANK_BITS-1:0] survivor_ranks;
  wire                                merged_valid;
  wire [              QUERY_BITS-1:0] merged_query;
  wire [               RANK_BITS-1:0] merged_rank, cursor;

  // Tokens, into the array and out of it.
  wire [           2:0] head_op, tail_op;
  wire [QUERY_BITS-1:0] head_query, tail_query;
  wire [ RANK_BITS-1:0] head_rank, tail_rank;
  wire [  KEY_BITS-1:0] tail_key = tail_rank[RANK_BITS-1-:KEY_BITS] ^ rank_pkg::FLIP[RANK_BITS-1-:KEY_BITS];

  // Beats, and the credit for them.
  wire        has_room, reserve, beat_valid, beat_last;
  wire [63:0] beat;

  sorter_limits #(.QUERIES(QUERIES)) u_limits (
      .clk_i,
      .rst_i,
      .open_i         (open),
      .tvalid_i       (settings_tvalid),
      .tready_o       (settings_tready),
      .tlast_i        (settings_tlast),
      .tdata_i        (settings_tdata),
      .start_o        (start),
      .sequence_o     (job_sequence),
      .evicted_i      (tail_op == rank_pkg::INSERT),
      .evicted_query_i(tail_query),
      .evicted_key_i  (tail_key),
      .set_floor_o    (set_floor),
      .set_ceiling_o  (set_ceiling),
      .limit_query_o  (limit_query),
      .limit_o        (limit),
      .cursor_query_i (merged_query),
      .cursor_o       (cursor)
  );

  for (genvar n = 0; n < 3; n = n + 1) begin : g_unit
    if (n < UNITS) begin : g_used
      sorter_port #(.KEYS(KEYS), .QUERIES(QUERIES), .FILTERS(FILTERS)) u_port (
          .clk_i,
          .rst_i,
          .start_i      (start),
          .sequence_i   (job_sequence),
          .open_o       (unit_open[n]),
          .busy_o       (unit_busy[n]),
          .mismatch_o   (unit_mismatch[n]),
          .set_floor_i  (set_floor),
          .set_ceiling_i(set_ceiling),
          .limit_query_i(limit_query),
          .limit_i      (limit),
          .tvalid_i     (keys_tvalid[n]),
          .tready_o     (keys_tready[n]),
          .tlast_i      (keys_tlast[n]),
          .tdata_i      (keys_tdata[512*n+:512]),
          .request_o    (request[FILTERS*n+:FILTERS]),
          .grant_i      (grant[FILTERS*n+:FILTERS]),
          .valid_o      (survivor_valid[FILTERS*n+:FILTERS]),
          .queries_o    (survivor_queries[FILTERS*QUERY_BITS*n+:FILTERS*QUERY_BITS]),
          .ranks_o      (survivor_ranks[FILTERS*RANK_BITS*n+:FILTERS*RANK_BITS])
      );
    end else begin : g_unused
      assign keys_tready[n] = 1'b0;
    end
  end

  sorter_merge #(.INPUTS(UNITS * FILTERS), .QUERIES(QUERIES)) u_merge (
      .clk_i,
      .rst_i,
      .request_i(request),
      .grant_o  (grant),
      .valid_i  (survivor_valid),
      .queries_i(survivor_queries),
      .ranks_i  (survivor_ranks),
      .valid_o  (merged_valid),
      .query_o  (merged_query),
      .rank_o   (merged_rank)
  );

  sorter_control #(.QUERIES(QUERIES), .DEPTH(DEPTH)) u_control (
      .clk_i,
      .rst_i,
      .open_o    (open),
      .start_i   (start),
      .busy_i    (unit_busy != '0),
      .finished_i(tail_op == rank_pkg::COUNTS),
      .valid_i   (merged_valid),
      .query_i   (merged_query),
      .rank_i    (merged_rank),
      .cursor_i  (cursor),
      .has_room_i(has_room),
      .reserve_o (reserve),
      .op_o      (head_op),
      .query_o   (head_query),
      .rank_o    (head_rank)
  );

  sorter_array #(.QUERIES(QUERIES), .DEPTH(DEPTH)) u_array (
      .clk_i,
      .rst_i,
      .op_i   (head_op),
      .query_i(head_query),
      .rank_i (head_rank),
      .op_o   (tail_op),
      .query_o(tail_query),
      .rank_o (tail_rank)
  );

  sorter_format #(.UNITS(UNITS)) u_format (
      .clk_i,
      .rst_i,
      .start_i        (start),
      .sequence_i     (job_sequence),
      .unit_open_i    (unit_open),
      .unit_refused_i (unit_open & keys_tvalid[UNITS-1:0] & ~keys_tready[UNITS-1:0]),
      .unit_mismatch_i(unit_mismatch),
      .op_i           (tail_op),
      .rank_i         (tail_rank),
      .valid_o        (beat_valid),
      .last_o         (beat_last),
      .data_o         (beat)
  );

  sorter_output #(.WIDTH(65), .LATENCY(DEPTH + 2)) u_output (
      .clk_i,
      .rst_i,
      .has_room_o(has_room),
      .reserve_i (reserve),
      .valid_i   (beat_valid),
      .data_i    ({beat_last, beat}),
      .valid_o   (sorted_tvalid),
      .ready_i   (sorted_tready),
      .data_o    ({sorted_tlast, sorted_tdata})
  );

endmodule
