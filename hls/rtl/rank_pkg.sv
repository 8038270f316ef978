// The order of entries, and the tokens that carry them through the sorter's array.
// This file's name sorts first, so hls/rtl/*.sv is a valid compile order.
`timescale 1ns / 1ps

package rank_pkg;

  // An entry is {signed key, row}. The higher key wins, and then the lower row. XOR with this turns
  // an entry into its rank, and back. Ranks compare as unsigned numbers, and rank 0 is an empty place.
  localparam logic [63:0] FLIP = {32'h8000_0000, 32'hFFFF_FFFF};

  // What a token does at a cell, to the entry that the cell keeps for the token's query.
  localparam logic [2:0] IDLE   = 3'd0;  // nothing
  localparam logic [2:0] CLEAR  = 3'd1;  // overwrites it with the token's rank, which is 0
  localparam logic [2:0] INSERT = 3'd2;  // leaves the better of the two and carries the other on
  localparam logic [2:0] TAKE   = 3'd4;  // removes it, unless it is empty, and goes on as CARRY
  localparam logic [2:0] CARRY  = 3'd5;  // nothing: it is on its way to the output
  localparam logic [2:0] LAST   = 3'd6;  // the same, for a job's final beat

  // The bit that TAKE, CARRY and LAST share. Each of them becomes one output beat.
  localparam int OUTPUT_BIT = 2;

endpackage
