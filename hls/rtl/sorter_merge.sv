// Joins the filters' survivors into one stream that never waits.
//
// One filter a clock has the grant, and all answer after the same delay, so their answers never collide.
// The grant is a register, since the filters lie far apart. Its holder may have just sent its last key,
// so it moves whenever another filter asks, and no clock is lost while one waits.
`timescale 1ns / 1ps

module sorter_merge #(
    parameter int INPUTS  = 9,
    parameter int QUERIES = 6
) (
    input  wire                                   clk_i,
    input  wire                                   rst_i,

    input  wire  [                    INPUTS-1:0] request_i,
    output logic [                    INPUTS-1:0] grant_o,

    input  wire  [                    INPUTS-1:0] valid_i,
    input  wire  [    INPUTS*$clog2(QUERIES)-1:0] queries_i,
    input  wire  [INPUTS*rank_pkg::RANK_BITS-1:0] ranks_i,

    output logic                                  valid_o,
    output logic [           $clog2(QUERIES)-1:0] query_o,
    output logic [       rank_pkg::RANK_BITS-1:0] rank_o
);

  localparam int QUERY_BITS = $clog2(QUERIES);
  localparam int RANK_BITS  = rank_pkg::RANK_BITS;

  wire [INPUTS-1:0] waiting = request_i & ~grant_o;
  wire [INPUTS-1:0] lowest_waiting;

  for (genvar n = 0; n < INPUTS; n = n + 1) begin : g_input
    assign lowest_waiting[n] = waiting[n] && (waiting & ~({INPUTS{1'b1}} << n)) == '0;
  end

  always_ff @(posedge clk_i) begin
    if (waiting != '0) grant_o <= lowest_waiting;
    if (rst_i) grant_o <= '0;
  end

  // At most one input is valid, so an OR is a multiplexer.
  function automatic logic [QUERY_BITS+RANK_BITS-1:0] selected(
      input logic [INPUTS-1:0] valid,
      input logic [INPUTS*QUERY_BITS-1:0] queries,
      input logic [INPUTS*RANK_BITS-1:0] ranks
  );
    selected = '0;
    for (int n = 0; n < INPUTS; n = n + 1)
      selected = selected | (valid[n] ? {queries[QUERY_BITS*n+:QUERY_BITS], ranks[RANK_BITS*n+:RANK_BITS]} : '0);
  endfunction

  always_ff @(posedge clk_i) begin
    valid_o <= valid_i != '0;
    {query_o, rank_o} <= selected(valid_i, queries_i, ranks_i);
  end

endmodule
