// One place in the ranking, for every query. A token belongs to one query, so the queries share
// the comparator and differ only in an address: 32 queries cost no more LUTs than 6.
//
// A token takes one clock and never waits. The memory has no reset; CLEAR tokens empty it.
`timescale 1ns / 1ps

module sorter_cell #(
    parameter int QUERIES = 6
) (
    input  wire                            clk_i,
    input  wire                            rst_i,

    input  wire  [                    2:0] op_i,
    input  wire  [    $clog2(QUERIES)-1:0] query_i,
    input  wire  [rank_pkg::RANK_BITS-1:0] rank_i,

    output logic [                    2:0] op_o,
    output logic [    $clog2(QUERIES)-1:0] query_o,
    output logic [rank_pkg::RANK_BITS-1:0] rank_o
);

  (* ram_style = "distributed" *) logic [rank_pkg::RANK_BITS-1:0] kept_q[0:QUERIES-1];

  wire [rank_pkg::RANK_BITS-1:0] kept = kept_q[query_i];
  wire kept_wins = rank_pkg::outranks(kept, rank_i);

  // A TAKE carries rank 0, so any real entry beats it, and swapping leaves the place empty.
  wire take = op_i == rank_pkg::TAKE && kept_wins;
  wire swap = take || (op_i == rank_pkg::INSERT && !kept_wins);

  always_ff @(posedge clk_i) begin
    if (swap || op_i == rank_pkg::CLEAR) kept_q[query_i] <= rank_i;
  end

  always_ff @(posedge clk_i) begin
    op_o    <= take ? rank_pkg::CARRY : op_i;
    query_o <= query_i;
    rank_o  <= swap ? kept : rank_i;
    if (rst_i) op_o <= rank_pkg::IDLE;
  end

endmodule
