// The order of entries, and the tokens that carry them through the sorter's array.
// This file's name sorts first, so hls/rtl/*.sv is a valid compile order.
`timescale 1ns / 1ps

package rank_pkg;

  localparam int KEY_BITS  = 16;
  localparam int ROW_BITS  = 29;
  localparam int RANK_BITS = KEY_BITS + ROW_BITS;

  // An entry is {signed key, row}. The higher key wins, and then the lower row. XOR with this turns
  // an entry into its rank, and back. Ranks compare as unsigned numbers, and rank 0 is an empty place.
  localparam logic [RANK_BITS-1:0] FLIP = {1'b1, {KEY_BITS - 1{1'b0}}, {ROW_BITS{1'b1}}};

  // a > b, as the borrow out of one carry chain. Of `>`, synthesis may make a test for equality too.
  function automatic logic outranks(input logic [RANK_BITS-1:0] a, input logic [RANK_BITS-1:0] b);
    outranks = 1'(({1'b0, b} - {1'b0, a}) >> RANK_BITS);
  endfunction

  // A beat from a scan unit has room for the keys of this many lanes, for each of this many queries.
  localparam int BEAT_LANES   = 10;
  localparam int BEAT_QUERIES = 3;

  // What a token does at a cell, to the entry that the cell keeps for the token's query.
  localparam logic [2:0] IDLE   = 3'd0;  // nothing
  localparam logic [2:0] CLEAR  = 3'd1;  // overwrites it with the token's rank, which is 0
  localparam logic [2:0] INSERT = 3'd2;  // leaves the better of the two and carries the other on
  localparam logic [2:0] TAKE   = 3'd4;  // removes it, unless it is empty, and goes on as CARRY
  localparam logic [2:0] CARRY  = 3'd5;  // nothing: it is on its way to the output
  localparam logic [2:0] STATUS = 3'd6;  // nothing: it stands for a job's last beat but one
  localparam logic [2:0] COUNTS = 3'd7;  // and this for its last

  // The bit that the last four share. Each of them becomes one output beat.
  localparam int OUTPUT_BIT = 2;

endpackage
