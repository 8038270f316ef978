// Takes one query's keys from a row of lanes on every clock, drops those outside the query's limits,
// and sends on the rest, one a clock while it has the grant.
//
// No stage ever stalls, so no enable reaches a wide register. Keys that survive wait in a small FIFO,
// and has_room_o asks for a pause early enough for all that is still on its way there.
//
// It compares keys only, and keeps those equal to a limit: ties are settled later, by row.
`timescale 1ns / 1ps

module sorter_filter #(
    parameter int KEYS    = 10,
    parameter int QUERIES = 6,
    parameter int SLOTS   = 16  // of the FIFO: a power of two, from 8 up
) (
    input  wire                                clk_i,
    input  wire                                rst_i,

    input  wire                                set_floor_i,
    input  wire                                set_ceiling_i,
    input  wire  [        $clog2(QUERIES)-1:0] limit_query_i,
    input  wire  [     rank_pkg::KEY_BITS-1:0] limit_i,

    output wire                                has_room_o,  // valid_i may follow two clocks later
    input  wire                                valid_i,
    input  wire  [        $clog2(QUERIES)-1:0] query_i,
    input  wire  [     rank_pkg::ROW_BITS-1:0] row_i,       // of lane 0
    input  wire  [KEYS*rank_pkg::KEY_BITS-1:0] keys_i,

    output logic                               request_o,
    input  wire                                grant_i,     // counts only with request_o
    output logic                               valid_o,     // two clocks after both
    output logic [        $clog2(QUERIES)-1:0] query_o,
    output logic [    rank_pkg::RANK_BITS-1:0] rank_o,

    output wire                                busy_o       // a key is still inside
);

  localparam int KEY_BITS   = rank_pkg::KEY_BITS;
  localparam int ROW_BITS   = rank_pkg::ROW_BITS;
  localparam int QUERY_BITS = $clog2(QUERIES);
  localparam int LANE_BITS  = $clog2(rank_pkg::BEAT_LANES);
  localparam int SLOT_BITS  = $clog2(SLOTS);
  localparam int BEAT_BITS  = QUERY_BITS + ROW_BITS + KEYS * KEY_BITS;

  // Stage 1: look up the limits.

  (* ram_style = "distributed" *) logic [KEY_BITS-1:0] floors_q  [0:QUERIES-1];
  (* ram_style = "distributed" *) logic [KEY_BITS-1:0] ceilings_q[0:QUERIES-1];

  logic signed [KEY_BITS-1:0] floor_q, ceiling_q;
  logic [BEAT_BITS-1:0] arrived_q;
  logic arrived_valid_q;

  always_ff @(posedge clk_i) begin
    if (set_floor_i) floors_q[limit_query_i] <= limit_i;
    if (set_ceiling_i) ceilings_q[limit_query_i] <= limit_i;
  end

  always_ff @(posedge clk_i) begin
    floor_q         <= $signed(floors_q[query_i]);
    ceiling_q       <= $signed(ceilings_q[query_i]);
    arrived_q       <= {query_i, row_i, keys_i};
    arrived_valid_q <= valid_i && !rst_i;
  end

  // Stage 2: compare every key with them.

  wire  [     KEYS-1:0] within_limits;
  logic [     KEYS-1:0] survivors_q;
  logic [BEAT_BITS-1:0] compared_q;

  for (genvar lane = 0; lane < KEYS; lane = lane + 1) begin : g_compare
    wire signed [KEY_BITS-1:0] lane_key = $signed(arrived_q[KEY_BITS*lane+:KEY_BITS]);
    assign within_limits[lane] = lane_key >= floor_q && lane_key <= ceiling_q;
  end

  always_ff @(posedge clk_i) begin
    survivors_q <= arrived_valid_q && !rst_i ? within_limits : '0;
    compared_q  <= arrived_q;
  end

  // Stage 3: queue the beat. Every beat is written to the free slot, and only one with a survivor keeps it.

  // Four more beats can arrive after has_room_o falls. One slot is being read, and one is the free one.
  localparam int PAUSE_LEVEL = SLOTS - 6;

  (* ram_style = "distributed" *) logic [     KEYS-1:0] masks_q [0:SLOTS-1];
  (* ram_style = "distributed" *) logic [LANE_BITS-1:0] counts_q[0:SLOTS-1];
  (* ram_style = "distributed" *) logic [BEAT_BITS-1:0] beats_q [0:SLOTS-1];

  function automatic logic [LANE_BITS-1:0] count(input logic [KEYS-1:0] bits);
    count = '0;
    for (int lane = 0; lane < KEYS; lane = lane + 1) count = count + LANE_BITS'(bits[lane]);
  endfunction

  logic [SLOT_BITS-1:0] written_q, read_q;
  wire  [SLOT_BITS-1:0] level = written_q - read_q;
  wire queued = written_q != read_q;

  assign has_room_o = level < PAUSE_LEVEL[SLOT_BITS-1:0];

  always_ff @(posedge clk_i) begin
    masks_q[written_q]  <= survivors_q;
    counts_q[written_q] <= count(survivors_q);
    beats_q[written_q]  <= compared_q;
  end

  always_ff @(posedge clk_i) begin
    if (survivors_q != '0) written_q <= written_q + 1'b1;
    if (rst_i) written_q <= '0;
  end

  // Stage 4: strike off the oldest beat's survivors, lowest lane first. Counting them beforehand keeps
  // the search for the next one out of the decision to fetch another beat.

  logic [     KEYS-1:0] pending_q;
  logic [LANE_BITS-1:0] left_q;
  logic [SLOT_BITS-1:0] slot_q;

  // These are loops and not arithmetic, so that they become a few levels of LUTs and no carry chain.
  function automatic logic [LANE_BITS-1:0] lowest(input logic [KEYS-1:0] bits);
    lowest = '0;
    for (int lane = KEYS - 1; lane >= 0; lane = lane - 1) if (bits[lane]) lowest = lane[LANE_BITS-1:0];
  endfunction

  function automatic logic [KEYS-1:0] without_lowest(input logic [KEYS-1:0] bits);
    for (int lane = 0; lane < KEYS; lane = lane + 1)
      without_lowest[lane] = bits[lane] && (bits & ~({KEYS{1'b1}} << lane)) != '0;
  endfunction

  wire next_beat = !request_o || (grant_i && left_q == LANE_BITS'(1'b1));

  always_ff @(posedge clk_i) begin
    if (next_beat) begin
      request_o <= queued;
      pending_q <= masks_q[read_q];
      left_q    <= counts_q[read_q];
      slot_q    <= read_q;
      if (queued) read_q <= read_q + 1'b1;
    end else if (grant_i) begin
      pending_q <= without_lowest(pending_q);
      left_q    <= left_q - 1'b1;
    end
    if (rst_i) begin
      request_o <= 1'b0;
      read_q    <= '0;
    end
  end

  // Stage 5: fetch the survivor that was granted, and make its rank.

  logic                 granted_q;
  logic [SLOT_BITS-1:0] granted_slot_q;
  logic [LANE_BITS-1:0] granted_lane_q;

  wire [   QUERY_BITS-1:0] query;
  wire [     ROW_BITS-1:0] first_row;
  wire [KEYS*KEY_BITS-1:0] keys;

  assign {query, first_row, keys} = beats_q[granted_slot_q];

  wire [KEY_BITS-1:0] key = keys[$unsigned(KEY_BITS)*32'(granted_lane_q)+:KEY_BITS];
  wire [ROW_BITS-1:0] row = first_row + ROW_BITS'(granted_lane_q);

  always_ff @(posedge clk_i) begin
    granted_q      <= request_o && grant_i && !rst_i;
    granted_slot_q <= slot_q;
    granted_lane_q <= lowest(pending_q);

    valid_o <= granted_q && !rst_i;
    query_o <= query;
    rank_o  <= {key, row} ^ rank_pkg::FLIP;
  end

  assign busy_o = arrived_valid_q || survivors_q != '0 || queued || request_o || granted_q || valid_o;

endmodule
