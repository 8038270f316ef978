// A register slice at full rate. Every output comes straight from a flip-flop, ready included.
`timescale 1ns / 1ps

module sorter_skid #(
    parameter int WIDTH = 64
) (
    input  wire              clk_i,
    input  wire              rst_i,

    input  wire              valid_i,
    output logic             ready_o,
    input  wire  [WIDTH-1:0] data_i,

    output logic             valid_o,
    input  wire              ready_i,
    output logic [WIDTH-1:0] data_o
);

  logic [WIDTH-1:0] spare_q;  // holds a beat while ready_o is low

  wire advance = !valid_o || ready_i;

  always_ff @(posedge clk_i) begin
    if (ready_o) spare_q <= data_i;
    if (advance) data_o <= ready_o ? data_i : spare_q;
    if (advance) valid_o <= valid_i || !ready_o;
    ready_o <= advance || (ready_o && !valid_i);
    if (rst_i) begin
      valid_o <= 1'b0;
      ready_o <= 1'b1;
    end
  end

endmodule
