// A systolic array that keeps each query's DEPTH best ranks, best first.
//
// It takes a token on every clock and gives it back DEPTH clocks later. Tokens cannot overtake, so
// each one finds the array as if all before it had finished. An INSERT comes out with the rank that
// no longer fits, and a TAKE with the best that was left. A TAKE leaves a hole, so a query that has
// had one needs all DEPTH of them before its next INSERT.
//
// A cell talks only to its neighbours, so depth costs area but does not lengthen any path.
`timescale 1ns / 1ps

module sorter_array #(
    parameter int QUERIES = 6,
    parameter int DEPTH   = 128
) (
    input  wire                           clk_i,
    input  wire                           rst_i,

    input  wire [                    2:0] op_i,
    input  wire [    $clog2(QUERIES)-1:0] query_i,
    input  wire [rank_pkg::RANK_BITS-1:0] rank_i,

    output wire [                    2:0] op_o,
    output wire [    $clog2(QUERIES)-1:0] query_o,
    output wire [rank_pkg::RANK_BITS-1:0] rank_o
);

  wire [                    2:0] op   [0:DEPTH];
  wire [    $clog2(QUERIES)-1:0] query[0:DEPTH];
  wire [rank_pkg::RANK_BITS-1:0] rank [0:DEPTH];

  assign op[0]    = op_i;
  assign query[0] = query_i;
  assign rank[0]  = rank_i;

  for (genvar place = 0; place < DEPTH; place = place + 1) begin : g_place
    sorter_cell #(.QUERIES(QUERIES)) u_cell (
        .clk_i,
        .rst_i,
        .op_i   (op[place]),
        .query_i(query[place]),
        .rank_i (rank[place]),
        .op_o   (op[place+1]),
        .query_o(query[place+1]),
        .rank_o (rank[place+1])
    );
  end

  assign op_o    = op[DEPTH];
  assign query_o = query[DEPTH];
  assign rank_o  = rank[DEPTH];

endmodule
