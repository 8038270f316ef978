// Joins several streams into one that never waits, serving them in turn.
`timescale 1ns / 1ps

module sorter_merge #(
    parameter int INPUTS = 3,
    parameter int WIDTH  = 67
) (
    input  wire                     clk_i,
    input  wire                     rst_i,

    input  wire  [      INPUTS-1:0] valid_i,
    output wire  [      INPUTS-1:0] ready_o,
    input  wire  [INPUTS*WIDTH-1:0] data_i,

    output logic                    valid_o,
    output logic [       WIDTH-1:0] data_o
);

  logic [INPUTS-1:0] due_q;  // the inputs above the one served last

  wire [INPUTS-1:0] asking = (valid_i & due_q) != 0 ? valid_i & due_q : valid_i;

  assign ready_o = asking & -asking;  // its lowest bit

  always_ff @(posedge clk_i) begin
    for (int n = 0; n < INPUTS; n = n + 1) if (ready_o[n]) data_o <= data_i[n*WIDTH+:WIDTH];
    valid_o <= valid_i != 0;
    due_q   <= -ready_o ^ ready_o;
    if (rst_i) begin
      valid_o <= 1'b0;
      due_q   <= '0;
    end
  end

endmodule
