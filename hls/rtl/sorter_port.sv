// The end of one scan unit's stream. It takes beats from start_i up to and including the next one
// with TLAST, and deals each beat's keys to a filter for each of its queries.
//
// TDATA goes straight to flip-flops and TREADY comes straight from one, since the unit may be in another SLR.
`timescale 1ns / 1ps

module sorter_port #(
    parameter int KEYS    = 10,
    parameter int QUERIES = 6,
    parameter int FILTERS = 3   // BEAT_QUERIES, unless there are fewer queries than that
) (
    input  wire                                    clk_i,
    input  wire                                    rst_i,

    input  wire                                    start_i,
    input  wire  [                           31:0] sequence_i,
    output logic                                   open_o,      // the job's end beat has yet to arrive
    output logic                                   busy_o,      // open, or still holding a key
    output logic                                   mismatch_o,  // the end beat was another job's

    input  wire                                    set_floor_i,
    input  wire                                    set_ceiling_i,
    input  wire  [            $clog2(QUERIES)-1:0] limit_query_i,
    input  wire  [         rank_pkg::KEY_BITS-1:0] limit_i,

    input  wire                                    tvalid_i,
    output logic                                   tready_o,
    input  wire                                    tlast_i,
    input  wire  [                          511:0] tdata_i,

    // The filters' own ports, side by side.
    output wire  [                    FILTERS-1:0] request_o,
    input  wire  [                    FILTERS-1:0] grant_i,
    output wire  [                    FILTERS-1:0] valid_o,
    output wire  [    FILTERS*$clog2(QUERIES)-1:0] queries_o,
    output wire  [FILTERS*rank_pkg::RANK_BITS-1:0] ranks_o
);

  localparam int KEY_BITS   = rank_pkg::KEY_BITS;
  localparam int ROW_BITS   = rank_pkg::ROW_BITS;
  localparam int RANK_BITS  = rank_pkg::RANK_BITS;
  localparam int QUERY_BITS = $clog2(QUERIES);

  /* verilator lint_off UNUSED */  // a beat may have room for more lanes and queries than there are
  logic [511:0] beat_q;
  /* verilator lint_on UNUSED */
  logic has_keys_q, has_end_q;

  wire [FILTERS-1:0] has_room, filter_busy;
  wire taken = tvalid_i && tready_o;
  wire stays_open = start_i || (open_o && !(taken && tlast_i));

  always_ff @(posedge clk_i) begin
    beat_q     <= tdata_i;
    has_keys_q <= taken && !tlast_i;
    has_end_q  <= taken && tlast_i;
    open_o     <= stays_open;
    tready_o   <= stays_open && &has_room;
    busy_o     <= start_i || open_o || filter_busy != '0;
    if (has_end_q) mismatch_o <= beat_q[31:0] != sequence_i;
    if (rst_i) begin
      has_keys_q <= 1'b0;
      open_o     <= 1'b0;
      tready_o   <= 1'b0;
    end
  end

  // {whether there is one, query} at a place in a group. The last group may be short. This is a table,
  // and so one LUT a bit, where a product might become a DSP.
  function automatic logic [QUERY_BITS:0] query_at(input logic [31-ROW_BITS:0] group, input int place);
    query_at = '0;
    for (int query = 0; query < QUERIES; query = query + 1)
      if (query / rank_pkg::BEAT_QUERIES == $signed(32'(group)) && query % rank_pkg::BEAT_QUERIES == place)
        query_at = {1'b1, query[QUERY_BITS-1:0]};
  endfunction

  for (genvar n = 0; n < FILTERS; n = n + 1) begin : g_filter
    wire                  has_query;
    wire [QUERY_BITS-1:0] query;

    assign {has_query, query} = query_at(beat_q[31:ROW_BITS], n);

    sorter_filter #(.KEYS(KEYS), .QUERIES(QUERIES)) u_filter (
        .clk_i,
        .rst_i,
        .set_floor_i,
        .set_ceiling_i,
        .limit_query_i,
        .limit_i,
        .has_room_o(has_room[n]),
        .valid_i   (has_keys_q && has_query),
        .query_i   (query),
        .row_i     (beat_q[ROW_BITS-1:0]),
        .keys_i    (beat_q[32+KEY_BITS*rank_pkg::BEAT_LANES*n+:KEY_BITS*KEYS]),
        .request_o (request_o[n]),
        .grant_i   (grant_i[n]),
        .valid_o   (valid_o[n]),
        .query_o   (queries_o[QUERY_BITS*n+:QUERY_BITS]),
        .rank_o    (ranks_o[RANK_BITS*n+:RANK_BITS]),
        .busy_o    (filter_busy[n])
    );
  end

endmodule
