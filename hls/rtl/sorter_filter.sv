// Drops the keys of one scan unit that lie outside their query's limits, and sends on the rest, one
// a clock. A beat with at most one survivor takes one clock.
//
// It compares keys only, and keeps those equal to a limit: ties are settled later, by row.
// It takes beats from start_i up to and including the next one with TLAST.
`timescale 1ns / 1ps

module sorter_filter #(
    parameter int KEYS    = 10,
    parameter int QUERIES = 6
) (
    input  wire                        clk_i,
    input  wire                        rst_i,

    input  wire                        start_i,
    input  wire  [               31:0] sequence_i,
    output logic                       open_o,        // the job's end beat has yet to arrive
    output wire                        busy_o,        // open, or still holding a key
    output logic                       mismatch_o,    // the end beat was another job's

    input  wire                        set_floor_i,
    input  wire                        set_ceiling_i,
    input  wire  [$clog2(QUERIES)-1:0] limit_query_i,
    input  wire  [               31:0] limit_i,

    input  wire                        tvalid_i,
    output wire                        tready_o,
    input  wire                        tlast_i,
    /* verilator lint_off UNUSED */  // a beat has room for 14 keys and 256 queries
    input  wire  [              511:0] tdata_i,
    /* verilator lint_on UNUSED */

    output wire                        valid_o,
    input  wire                        ready_i,
    output wire  [$clog2(QUERIES)-1:0] query_o,
    output wire  [               63:0] rank_o
);

  localparam int QUERY_BITS = $clog2(QUERIES);

  // Stage 1: take a beat.

  wire                  has_room, advance;
  wire                  beat_valid, beat_last;
  wire [          31:0] beat_row;  // of slot 0; in the end beat, the job's sequence number
  wire [      KEYS-1:0] beat_live;
  wire [QUERY_BITS-1:0] beat_query;
  wire [   32*KEYS-1:0] beat_keys;

  sorter_skid #(.WIDTH(1 + 32 * KEYS + QUERY_BITS + KEYS + 32)) u_in (
      .clk_i,
      .rst_i,
      .valid_i(tvalid_i && open_o),
      .ready_o(has_room),
      .data_i ({tlast_i, tdata_i[64+:32*KEYS], tdata_i[48+:QUERY_BITS], tdata_i[32+:KEYS], tdata_i[31:0]}),
      .valid_o(beat_valid),
      .ready_i(advance),
      .data_o ({beat_last, beat_keys, beat_query, beat_live, beat_row})
  );

  assign tready_o = has_room && open_o;

  always_ff @(posedge clk_i) begin
    if (start_i) open_o <= 1'b1;
    if (rst_i || (tvalid_i && tready_o && tlast_i)) open_o <= 1'b0;
    if (beat_valid && beat_last) mismatch_o <= beat_row != sequence_i;
  end

  // Stage 2: compare all its keys with the limits.

  (* ram_style = "distributed" *) logic [31:0] floor_q  [0:QUERIES-1];
  (* ram_style = "distributed" *) logic [31:0] ceiling_q[0:QUERIES-1];

  always_ff @(posedge clk_i) begin
    if (set_floor_i) floor_q[limit_query_i] <= limit_i;
    if (set_ceiling_i) ceiling_q[limit_query_i] <= limit_i;
  end

  wire signed [31:0] floor = floor_q[beat_query];
  wire signed [31:0] ceiling = ceiling_q[beat_query];
  wire [KEYS-1:0] survivors;

  for (genvar slot = 0; slot < KEYS; slot = slot + 1) begin : g_slot
    wire signed [31:0] key = beat_keys[32*slot+:32];
    assign survivors[slot] = beat_valid && beat_live[slot] && key >= floor && key <= ceiling;
  end

  // Stage 3: hold the beat until its survivors have left, lowest slot first.

  logic [      KEYS-1:0] pending_q;
  logic [          31:0] row_q;
  logic [QUERY_BITS-1:0] query_q;
  logic [   32*KEYS-1:0] keys_q;

  function automatic logic [3:0] lowest(input logic [KEYS-1:0] bits);
    lowest = 4'd0;
    for (int slot = KEYS - 1; slot >= 0; slot = slot - 1) if (bits[slot]) lowest = slot[3:0];
  endfunction

  wire            can_send;
  wire [     3:0] next = lowest(pending_q);
  wire [KEYS-1:0] rest = pending_q & (pending_q - 1'b1);
  wire [    63:0] entry = {keys_q[32*next+:32], row_q + {28'd0, next}};

  assign advance = pending_q == 0 || (can_send && rest == 0);

  always_ff @(posedge clk_i) begin
    if (advance) begin
      pending_q <= survivors;
      row_q     <= beat_row;
      query_q   <= beat_query;
      keys_q    <= beat_keys;
    end else if (can_send) begin
      pending_q <= rest;
    end
    if (rst_i) pending_q <= '0;
  end

  sorter_skid #(.WIDTH(QUERY_BITS + 64)) u_out (
      .clk_i,
      .rst_i,
      .valid_i(pending_q != 0),
      .ready_o(can_send),
      .data_i ({query_q, entry ^ rank_pkg::FLIP}),
      .valid_o,
      .ready_i,
      .data_o ({query_o, rank_o})
  );

  assign busy_o = open_o || beat_valid || pending_q != 0 || valid_o;

endmodule
