// Each query's floor and cursor: read from the settings, and copied to the filters.
//
// A key that falls off the array has DEPTH entries before it, so no lower key can be a result, and
// the floor rises to it. The filters' copies lag, which costs time but never a result.
`timescale 1ns / 1ps

module sorter_limits #(
    parameter int QUERIES = 6
) (
    input  wire                            clk_i,
    input  wire                            rst_i,

    // One job's settings are taken after each open_i. No INSERT may be in the array meanwhile.
    input  wire                            open_i,
    input  wire                            tvalid_i,
    output logic                           tready_o,
    input  wire                            tlast_i,
    input  wire  [                   31:0] tdata_i,
    output logic                           start_o,
    output logic [                   31:0] sequence_o,

    input  wire                            evicted_i,
    input  wire  [    $clog2(QUERIES)-1:0] evicted_query_i,
    input  wire  [ rank_pkg::KEY_BITS-1:0] evicted_key_i,

    output logic                           set_floor_o,
    output logic                           set_ceiling_o,
    output logic [    $clog2(QUERIES)-1:0] limit_query_o,
    output logic [ rank_pkg::KEY_BITS-1:0] limit_o,

    input  wire  [    $clog2(QUERIES)-1:0] cursor_query_i,
    output wire  [rank_pkg::RANK_BITS-1:0] cursor_o  // the best rank that is still wanted
);

  localparam int KEY_BITS = rank_pkg::KEY_BITS;
  localparam int ROW_BITS = rank_pkg::ROW_BITS;

  typedef enum logic [1:0] {SEQUENCE, FLOOR, CURSOR_KEY, CURSOR_ROW} field_e;

  field_e                     field_q;
  logic [$clog2(QUERIES)-1:0] query_q;

  (* ram_style = "distributed" *) logic [KEY_BITS-1:0] floor_q     [0:QUERIES-1];
  (* ram_style = "distributed" *) logic [KEY_BITS-1:0] cursor_key_q[0:QUERIES-1];
  (* ram_style = "distributed" *) logic [ROW_BITS-1:0] cursor_row_q[0:QUERIES-1];

  wire taken = tvalid_i && tready_o;

  always_ff @(posedge clk_i) begin
    if (taken) begin
      case (field_q)
        SEQUENCE:   field_q <= FLOOR;
        FLOOR:      field_q <= CURSOR_KEY;
        CURSOR_KEY: field_q <= CURSOR_ROW;
        CURSOR_ROW: field_q <= FLOOR;
        default:    field_q <= SEQUENCE;
      endcase
      if (field_q == SEQUENCE) sequence_o <= tdata_i;
      if (field_q == CURSOR_ROW) query_q <= query_q + 1'b1;
      if (tlast_i) tready_o <= 1'b0;
    end
    start_o <= taken && tlast_i;
    if (open_i) begin
      tready_o <= 1'b1;
      field_q  <= SEQUENCE;
      query_q  <= '0;
    end
    if (rst_i) begin
      tready_o <= 1'b0;
      start_o  <= 1'b0;
    end
  end

  always_ff @(posedge clk_i) begin
    if (taken && field_q == CURSOR_KEY) cursor_key_q[query_q] <= tdata_i[KEY_BITS-1:0];
    if (taken && field_q == CURSOR_ROW) cursor_row_q[query_q] <= tdata_i[ROW_BITS-1:0];
  end

  // Settings and evictions never coincide, so they share one register, and one port of the floors.
  logic [$clog2(QUERIES)-1:0] offer_query_q;
  logic [       KEY_BITS-1:0] offer_q;
  logic is_floor_q, is_ceiling_q, is_eviction_q;

  always_ff @(posedge clk_i) begin
    offer_query_q <= tready_o ? query_q : evicted_query_i;
    offer_q       <= tready_o ? tdata_i[KEY_BITS-1:0] : evicted_key_i;
    is_floor_q    <= taken && field_q == FLOOR;
    is_ceiling_q  <= taken && field_q == CURSOR_KEY;
    is_eviction_q <= evicted_i;
  end

  wire rises = is_eviction_q && $signed(offer_q) > $signed(floor_q[offer_query_q]);
  wire set_floor = rises || is_floor_q;

  always_ff @(posedge clk_i) begin
    if (set_floor) floor_q[offer_query_q] <= offer_q;
  end

  always_ff @(posedge clk_i) begin
    set_floor_o   <= set_floor;
    set_ceiling_o <= is_ceiling_q;
    limit_query_o <= offer_query_q;
    limit_o       <= offer_q;
  end

  assign cursor_o = {cursor_key_q[cursor_query_i], cursor_row_q[cursor_query_i]} ^ rank_pkg::FLIP;

endmodule
