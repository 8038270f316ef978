// Steps through a job, and chooses the token that enters the array on each clock.
`timescale 1ns / 1ps

module sorter_control #(
    parameter int UNITS   = 3,
    parameter int QUERIES = 6,
    parameter int DEPTH   = 128
) (
    input  wire                        clk_i,
    input  wire                        rst_i,

    output logic                       open_o,       // asks for the next job's settings
    input  wire                        start_i,      // they are complete
    input  wire  [               31:0] sequence_i,

    input  wire  [          UNITS-1:0] unit_open_i,
    input  wire  [          UNITS-1:0] unit_busy_i,
    input  wire  [          UNITS-1:0] unit_refused_i,
    input  wire  [          UNITS-1:0] unit_mismatch_i,

    input  wire                        valid_i,      // a key that passed its filter
    input  wire  [$clog2(QUERIES)-1:0] query_i,
    input  wire  [               63:0] rank_i,
    input  wire  [               63:0] cursor_i,     // of query_i

    input  wire                        has_room_i,   // in the output, for one more beat
    output wire                        reserve_o,

    output logic [                2:0] op_o,
    output logic [$clog2(QUERIES)-1:0] query_o,
    output logic [               63:0] rank_o
);

  localparam int QUERY_BITS = $clog2(QUERIES);
  localparam int PLACE_BITS = $clog2(DEPTH);
  localparam int LAST_QUERY = QUERIES - 1;
  localparam int LAST_PLACE = DEPTH - 1;

  // Draining leaves the array empty, so only a reset has to be followed by CLEARING.
  typedef enum logic [2:0] {CLEARING, WAITING, SCANNING, DRAINING, STATUS, COUNTS} state_e;

  state_e                state_q;
  logic [QUERY_BITS-1:0] query_q;
  logic [PLACE_BITS-1:0] place_q;
  logic [          31:0] clocks_q, stalls_q;

  wire last_query = query_q == LAST_QUERY[QUERY_BITS-1:0];
  wire last_place = place_q == LAST_PLACE[PLACE_BITS-1:0];
  wire [31:0] status = {{32 - UNITS{1'b0}}, unit_mismatch_i};

  assign reserve_o = has_room_i && (state_q == DRAINING || state_q == STATUS || state_q == COUNTS);

  always_ff @(posedge clk_i) begin
    op_o    <= rank_pkg::IDLE;
    query_o <= query_q;
    rank_o  <= '0;
    open_o  <= 1'b0;

    case (state_q)
      CLEARING: begin
        op_o    <= rank_pkg::CLEAR;
        query_q <= last_query ? '0 : query_q + 1'b1;
        open_o  <= last_query;
        if (last_query) state_q <= WAITING;
      end

      WAITING: if (start_i) state_q <= SCANNING;

      SCANNING: begin
        if (valid_i && rank_i <= cursor_i) op_o <= rank_pkg::INSERT;
        query_o <= query_i;
        rank_o  <= rank_i;
        if (unit_busy_i == 0) state_q <= DRAINING;
      end

      DRAINING: if (reserve_o) begin
        op_o    <= rank_pkg::TAKE;
        place_q <= last_place ? '0 : place_q + 1'b1;
        if (last_place) query_q <= last_query ? '0 : query_q + 1'b1;
        if (last_place && last_query) state_q <= STATUS;
      end

      // The trailer rides through the array too, and so stays behind the entries.
      STATUS: if (reserve_o) begin
        op_o    <= rank_pkg::CARRY;
        rank_o  <= {status, sequence_i} ^ rank_pkg::FLIP;
        state_q <= COUNTS;
      end

      COUNTS: if (reserve_o) begin
        op_o    <= rank_pkg::LAST;
        rank_o  <= {stalls_q, clocks_q} ^ rank_pkg::FLIP;
        open_o  <= 1'b1;  // over DEPTH tokens have followed the last INSERT, so it has left the array
        state_q <= WAITING;
      end

      default: state_q <= CLEARING;
    endcase

    if (rst_i) begin
      state_q <= CLEARING;
      op_o    <= rank_pkg::IDLE;
      open_o  <= 1'b0;
      query_q <= '0;
      place_q <= '0;
    end
  end

  // 32 bits last 17 s at 250 MHz. The slowest pass, inserting all of a full U55C, takes under 3 s.
  always_ff @(posedge clk_i) begin
    if (unit_open_i != 0) clocks_q <= clocks_q + 1'b1;
    if (unit_refused_i != 0) stalls_q <= stalls_q + 1'b1;
    if (start_i) begin
      clocks_q <= '0;
      stalls_q <= '0;
    end
  end

endmodule
