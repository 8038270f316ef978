// Steps through a job, and chooses the token that enters the array on each clock.
`timescale 1ns / 1ps

module sorter_control #(
    parameter int QUERIES = 6,
    parameter int DEPTH   = 128
) (
    input  wire                            clk_i,
    input  wire                            rst_i,

    output logic                           open_o,      // asks for the next job's settings
    input  wire                            start_i,     // they are complete
    input  wire                            busy_i,      // a key may yet come
    input  wire                            finished_i,  // the job's last token has left the array

    input  wire                            valid_i,     // a key that passed its filter
    input  wire  [    $clog2(QUERIES)-1:0] query_i,
    input  wire  [rank_pkg::RANK_BITS-1:0] rank_i,
    input  wire  [rank_pkg::RANK_BITS-1:0] cursor_i,    // of query_i

    input  wire                            has_room_i,  // in the output, for one more beat
    output wire                            reserve_o,

    output logic [                    2:0] op_o,
    output logic [    $clog2(QUERIES)-1:0] query_o,
    output logic [rank_pkg::RANK_BITS-1:0] rank_o
);

  localparam int QUERY_BITS = $clog2(QUERIES);
  localparam int PLACE_BITS = $clog2(DEPTH);
  localparam int LAST_QUERY = QUERIES - 1;
  localparam int LAST_PLACE = DEPTH - 1;

  // Draining leaves the array empty, so only a reset has to be followed by CLEARING.
  typedef enum logic [2:0] {CLEARING, WAITING, SCANNING, DRAINING, REPORTING, ENDING} state_e;

  state_e                state_q;
  logic [QUERY_BITS-1:0] query_q;
  logic [PLACE_BITS-1:0] place_q;

  wire last_query = query_q == LAST_QUERY[QUERY_BITS-1:0];
  wire last_place = place_q == LAST_PLACE[PLACE_BITS-1:0];

  assign reserve_o = has_room_i && (state_q == DRAINING || state_q == REPORTING || state_q == ENDING);

  always_ff @(posedge clk_i) begin
    op_o    <= rank_pkg::IDLE;
    query_o <= query_q;
    rank_o  <= '0;
    open_o  <= finished_i;

    case (state_q)
      CLEARING: begin
        op_o    <= rank_pkg::CLEAR;
        query_q <= last_query ? '0 : query_q + 1'b1;
        open_o  <= last_query;
        if (last_query) state_q <= WAITING;
      end

      WAITING: if (start_i) state_q <= SCANNING;

      SCANNING: begin
        if (valid_i && !rank_pkg::outranks(rank_i, cursor_i)) op_o <= rank_pkg::INSERT;
        query_o <= query_i;
        rank_o  <= rank_i;
        if (!busy_i) state_q <= DRAINING;
      end

      DRAINING: if (reserve_o) begin
        op_o    <= rank_pkg::TAKE;
        place_q <= last_place ? '0 : place_q + 1'b1;
        if (last_place) query_q <= last_query ? '0 : query_q + 1'b1;
        if (last_place && last_query) state_q <= REPORTING;
      end

      // The last two beats ride through the array too, and so stay behind the entries.
      REPORTING: if (reserve_o) begin
        op_o    <= rank_pkg::STATUS;
        state_q <= ENDING;
      end

      ENDING: if (reserve_o) begin
        op_o    <= rank_pkg::COUNTS;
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

endmodule
