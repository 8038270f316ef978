// Turns each token that leaves the array for the output into its beat, and counts the job's clocks.
`timescale 1ns / 1ps

module sorter_format #(
    parameter int UNITS = 3
) (
    input  wire                            clk_i,
    input  wire                            rst_i,

    // What these say of a job must hold until its COUNTS token has come.
    input  wire                            start_i,
    input  wire  [                   31:0] sequence_i,
    input  wire  [              UNITS-1:0] unit_open_i,
    input  wire  [              UNITS-1:0] unit_refused_i,
    input  wire  [              UNITS-1:0] unit_mismatch_i,

    input  wire  [                    2:0] op_i,
    input  wire  [rank_pkg::RANK_BITS-1:0] rank_i,

    output logic                           valid_o,
    output logic                           last_o,
    output logic [                   63:0] data_o
);

  localparam int KEY_BITS = rank_pkg::KEY_BITS;
  localparam int ROW_BITS = rank_pkg::ROW_BITS;

  // 32 bits last 17 s at 250 MHz. The slowest pass, inserting all of a full U55C, takes about 5 s.
  logic [31:0] clocks_q, stalls_q;
  logic scanning_q, stalled_q;

  always_ff @(posedge clk_i) begin
    scanning_q <= unit_open_i != '0;
    stalled_q  <= unit_refused_i != '0;
    if (scanning_q) clocks_q <= clocks_q + 1'b1;
    if (stalled_q) stalls_q <= stalls_q + 1'b1;
    if (start_i) begin
      clocks_q <= '0;
      stalls_q <= '0;
    end
  end

  wire [KEY_BITS-1:0] key;
  wire [ROW_BITS-1:0] row;

  assign {key, row} = rank_i ^ rank_pkg::FLIP;

  wire [31:0] wide_key = {{32 - KEY_BITS{key[KEY_BITS-1]}}, key};
  wire [31:0] wide_row = {{32 - ROW_BITS{rank_i == '0}}, row};  // all ones for an empty place

  always_ff @(posedge clk_i) begin
    valid_o <= op_i[rank_pkg::OUTPUT_BIT] && !rst_i;
    last_o  <= op_i == rank_pkg::COUNTS;
    case (op_i)
      rank_pkg::STATUS: data_o <= {{32 - UNITS{1'b0}}, unit_mismatch_i, sequence_i};
      rank_pkg::COUNTS: data_o <= {stalls_q, clocks_q};
      default:          data_o <= {wide_key, wide_row};
    endcase
  end

endmodule
